apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "frontend.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "frontend.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
