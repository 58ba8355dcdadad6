apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {message: {{ quote .Values.message }}, size: {{ quote .Values.size }}, revision: {{ quote .Release.Revision }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata: {labels: {app: {{ .Release.Name }}}}
    spec: {containers: [{name: app, image: "registry.example.com/app:1"}]}
{{- range $name, $events := dict "migrate" "pre-install,pre-upgrade" "test" "test" }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels: {hook: {{ $.Release.Name }}-{{ $name }}}
  annotations: {helm.sh/hook: {{ quote $events }}, sim.helmflow.io/outcome: {{ $.Values.outcome }}}
spec: {restartPolicy: Never, containers: [{name: hook, image: "registry.example.com/hook:1"}]}
{{- end }}
