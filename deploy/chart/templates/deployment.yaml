{{- $tls := .Values.temporal.tls -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "worker.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels: {{- include "worker.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "worker.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      # A Service whose name starts with helmflow or temporal would set variables that read as settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      {{- with .Values.podSecurityContext }}
      securityContext: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "worker.selector" . | nindent 14 }}
      containers:
        - name: worker
          image: {{ include "worker.image" .Values.image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - worker
            - {{ print "--cluster=" .Values.cluster | quote }}
            - --namespace={{ .Release.Namespace }}
            {{- with .Values.rbac.namespaces }}
            - --allowed-namespaces={{ join "," . }}
            {{- end }}
            {{- if .Values.policy }}
            - --policy=/etc/helmflow/policy/policy.yaml
            {{- end }}
            - --listen=:{{ .Values.port }}
            - --cache-dir=/var/cache/helmflow
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
          env:
            - name: HOME
              value: /tmp
            - name: HELM_DRIVER
              value: {{ .Values.storageDriver }}
            {{- include "worker.temporalEnv" .Values.temporal | nindent 12 }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.port }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 5
          {{- with .Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: cache, mountPath: /var/cache/helmflow}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.policy }}
            - {name: policy, mountPath: /etc/helmflow/policy, readOnly: true}
            {{- end }}
            {{- if or $tls.ca.secret $tls.clientSecret }}
            - {name: temporal, mountPath: /etc/helmflow/temporal, readOnly: true}
            {{- end }}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- if .Values.policy }}
        - {name: policy, configMap: {name: {{ .Release.Name }}-policy}}
        {{- end }}
        {{- if or $tls.ca.secret $tls.clientSecret }}
        - name: temporal
          projected:
            sources:
              {{- with $tls.ca.secret }}
              - secret:
                  name: {{ . | quote }}
                  items:
                    - {key: {{ $tls.ca.key | quote }}, path: ca.crt}
              {{- end }}
              {{- with $tls.clientSecret }}
              - secret:
                  name: {{ . | quote }}
                  items:
                    - {key: tls.crt, path: tls.crt}
                    - {key: tls.key, path: tls.key}
              {{- end }}
        {{- end }}
