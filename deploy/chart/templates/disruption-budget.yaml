apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "worker.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # No worker is ready while Temporal is down, and that must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "worker.selector" . | nindent 6 }}
