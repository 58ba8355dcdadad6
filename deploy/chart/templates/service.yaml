apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | replace "." "-" }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "worker.labels" . | nindent 4 }}
spec:
  # Each worker is scraped by itself, and also while it cannot reach Temporal.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "worker.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.port }}
      targetPort: metrics
