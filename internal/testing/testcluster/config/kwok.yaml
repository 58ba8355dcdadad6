apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokConfiguration
options:
  manageSingleNode: "[[ .Node ]]"
  nodeIP: 127.0.0.1
  cidr: 127.2.0.0/16
  podPlayStageParallelism: 16
  nodePlayStageParallelism: 1
  nodeLeaseParallelism: 1
  podsOnNodeSyncParallelism: 1
  enablePodsOnNodeSyncListPager: true
  enableDebuggingHandlers: true
  enableProfilingHandler: false
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: ClusterLogs
metadata: {name: every-pod}
spec:
  logs:
    - logsFile: [[ printf "%q" .PodLog ]]
      previousLogsFile: [[ printf "%q" .PodLog ]]
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: node-ready}
spec:
  resourceRef: {apiGroup: v1, kind: Node}
  selector:
    matchExpressions:
      - jq: {key: .status.conditions, operator: DoesNotExist}
  steps:
    - patch:
        subresource: status
        root: status
        template: |
          conditions:
            - {type: Ready, status: "True", reason: KubeletReady, lastTransitionTime: {{ Now | Quote }} }
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: claim-bound}
spec:
  resourceRef: {apiGroup: v1, kind: PersistentVolumeClaim}
  selector:
    matchExpressions:
      - jq: {key: .status.phase, operator: In, values: [Pending]}
      - jq: {key: '.metadata.annotations["sim.helmflow.io/outcome"]', operator: DoesNotExist}
  steps:
    - patch: {subresource: status, root: status, template: "phase: Bound"}
[[- range .PodStates ]]
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: "pod-[[ . ]]"}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - jq:
          key: [[ file "pod-next-state.jq" | printf "%q" ]]
          operator: In
          values: ["[[ . ]]"]
  [[- if eq . "deleted" ]]
  steps:
    - delete: true
  [[- else ]]
  delay:
    durationFrom:
      jq:
        expression: '.status.conditions[]? | select(.type == "sim.helmflow.io/Due") | .message'
  steps:
    [[- if eq . "unpullable" ]]
    - apply:
        template: [[ file "pod-pull-event.tmpl" | printf "%q" ]]
    [[- end ]]
    - patch:
        subresource: status
        root: status
        type: merge
        template: [[ print "{{ $state := `" . "` }}" (file "pod-status.tmpl") | printf "%q" ]]
  [[- end ]]
[[- end ]]
