{{- if eq .Values.message "broken" }}{{ fail "the chart is broken" }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data:
  message: {{ quote .Values.message }}
  {{- if .Values.extra }}
  extra: here
  {{- end }}
