{{- with .Values.policy -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-policy
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "worker.labels" $ | nindent 4 }}
data:
  policy.yaml: {{ merge (dict "apiVersion" "helmflow/v1" "kind" "Policy") . | toYaml | quote }}
{{- end }}
