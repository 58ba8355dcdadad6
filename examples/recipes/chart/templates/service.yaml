apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}, tier: {{ .Values.tier }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}, tier: {{ .Values.tier }}}
    spec:
      containers:
        - {name: app, image: "registry.example.com/store/app:{{ .Values.tag }}"}
{{- with .Values.claim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ . }}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
{{- end }}
{{- if .Values.migration.enabled }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  annotations: {helm.sh/hook: pre-upgrade}
spec:
  backoffLimit: 0
  template:
    metadata:
      annotations: {sim.helmflow.io/outcome: {{ .Values.migration.outcome }}}
    spec:
      restartPolicy: Never
      containers:
        - {name: migrate, image: "registry.example.com/store/app:{{ .Values.tag }}"}
{{- end }}
