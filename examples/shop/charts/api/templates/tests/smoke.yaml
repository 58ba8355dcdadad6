apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-smoke-test
  labels:
    app.kubernetes.io/name: {{ .Chart.Name }}-smoke-test
    app.kubernetes.io/instance: {{ .Release.Name }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  containers:
    - name: smoke-test
      image: {{ include "api.image" . | quote }}
      args: [smoke-test, "http://{{ .Release.Name }}"]
