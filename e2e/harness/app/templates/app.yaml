apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  message: {{ .Values.message | quote }}
{{- if .Values.extra }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-extra
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name | quote }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name | quote }}}
      annotations:
        checksum: {{ .Values.message | toString | sha256sum | quote }}
        {{- with .Values.outcome }}
        sim.helmflow.io/outcome: {{ . }}
        {{- end }}
        {{- with .Values.readyAfter }}
        sim.helmflow.io/ready-after: {{ . }}
        {{- end }}
    spec:
      containers:
        - name: app
          image: {{ .Values.image }}
