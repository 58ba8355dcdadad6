apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
tlsCertFile: "[[ .Dir ]]/server.crt"
tlsPrivateKeyFile: "[[ .Dir ]]/server.key"
authentication: {x509: {clientCAFile: "[[ .Dir ]]/ca.crt"}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
volumePluginDir: /var/lib/kubelet/volume-plugins
# The node has no cgroups of its own, so no limit is enforced, and no DNS.
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
clusterDNS: [10.90.0.10]
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
volumeStatsAggPeriod: 2s
# Many tests start pods at once.
registryPullQPS: 0
serializeImagePulls: false
eventRecordQPS: 0
kubeAPIQPS: 500
kubeAPIBurst: 1000
maxPods: 250
