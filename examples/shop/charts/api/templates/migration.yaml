apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  labels:
    {{- include "api.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 0
  template:
    metadata:
      # Not the API's own labels, or its Service would send requests here.
      labels:
        app.kubernetes.io/name: {{ .Chart.Name }}-migrate
        app.kubernetes.io/instance: {{ .Release.Name }}
      annotations:
        sim.helmflow.io/run-for: {{ .Values.migration.simulatedRunTime | quote }}
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: {{ include "api.image" . | quote }}
          args: [migrate]
          env:
            {{- include "api.databaseEnv" . | nindent 12 }}
