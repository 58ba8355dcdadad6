{{- $accounts := dict }}
{{- $actsAsItself := not .Values.policy }}
{{- range .Values.policy.identities }}
{{- $account := dig "as" "serviceAccount" "" . }}
{{- if $account }}
{{- $_ := set $accounts (dir $account) (append (get $accounts (dir $account) | default list) (base $account)) }}
{{- else }}
{{- $actsAsItself = true }}
{{- end }}
{{- end }}
{{- $both := and .Values.rbac.clusterWide .Values.rbac.namespaces }}
{{- $either := or .Values.rbac.clusterWide .Values.rbac.namespaces }}
{{- if or $both (and $actsAsItself (not $either)) }}
{{- fail "set either rbac.clusterWide=true or rbac.namespaces, to say where the workers may deploy" }}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "worker.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
# The workers keep their key and the sealed bundles in Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}-bundles
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "worker.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}-bundles
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "worker.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .Release.Name }}-bundles
{{ include "worker.subjects" . }}
{{- range $namespace, $names := $accounts }}
{{- $name := list $.Release.Namespace $.Release.Name "impersonates" | join ":" | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "worker.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
    resourceNames: {{ $names | uniq | sortAlpha | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "worker.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
{{ include "worker.subjects" $ }}
{{- end }}
{{- range ternary (.Values.rbac.namespaces | default (list "")) list $actsAsItself }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if . }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  # A binding cannot change its role, so another role needs another name.
  name: {{ list $.Release.Namespace $.Release.Name $.Values.rbac.clusterRole | join ":" | quote }}
  {{- with . }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "worker.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $.Values.rbac.clusterRole | quote }}
{{ include "worker.subjects" $ }}
{{- end }}
