apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: "[[ .Kubeconfig ]]"
  qps: 5000
  burst: 10000
leaderElection:
  leaderElect: false
profiles:
  - plugins:
      multiPoint:
        # Claims have no volumes behind them, and replicas have only one node to share.
        disabled:
          - name: VolumeBinding
          - name: VolumeRestrictions
          - name: VolumeZone
          - name: NodeVolumeLimits
          - name: InterPodAffinity
          - name: PodTopologySpread
          - name: NodePorts
