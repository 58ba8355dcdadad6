{{- with .Values.migration }}{{ if .enabled }}
apiVersion: batch/v1
kind: Job
metadata:
  {{ if .generateName }}generateName: {{ $.Release.Name }}-migrate-{{ else }}name: {{ $.Release.Name }}-migrate{{ end }}
  annotations:
    helm.sh/hook: {{ .events }}
    {{- with .deletePolicy }}
    helm.sh/hook-delete-policy: {{ . }}
    {{- end }}
spec:
  backoffLimit: 0
  {{- with .ttl }}
  ttlSecondsAfterFinished: {{ . }}
  {{- end }}
  template:
    metadata:
      labels: {hook: {{ $.Release.Name }}-migrate}
      annotations:
        {{- with .outcome }}
        sim.helmflow.io/outcome: {{ . }}
        {{- end }}
        {{- with .runFor }}
        sim.helmflow.io/run-for: {{ . }}
        {{- end }}
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: registry.example.com/migrate:1
{{- end }}{{ end }}
{{- with .Values.test }}{{ if .enabled }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $.Release.Name }}-test
  labels: {hook: {{ $.Release.Name }}-test}
  annotations:
    helm.sh/hook: test
    {{- with .outcome }}
    sim.helmflow.io/outcome: {{ . }}
    {{- end }}
spec:
  restartPolicy: Never
  containers:
    - name: test
      image: registry.example.com/test:1
{{- end }}{{ end }}
