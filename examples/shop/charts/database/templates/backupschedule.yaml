apiVersion: shop.example.com/v1
kind: BackupSchedule
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "database.labels" . | nindent 4 }}
spec:
  statefulSet: {{ .Release.Name }}
  schedule: {{ .Values.backup.schedule | quote }}
  keep: {{ .Values.backup.keep }}
