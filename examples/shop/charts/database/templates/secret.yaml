{{- /* The password is made once. Upgrades read it back from the cluster. */ -}}
{{- $existing := lookup "v1" "Secret" .Release.Namespace .Release.Name -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "database.labels" . | nindent 4 }}
  annotations:
    # The volume outlives an uninstall, so its password must too.
    helm.sh/resource-policy: keep
data:
  password: {{ dig "data" "password" (randAlphaNum 32 | b64enc) $existing | quote }}
