apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: "[[ .Kubeconfig ]]"}
mode: nftables
clusterCIDR: "[[ .Pods ]]"
# A user namespace gives no right to set these.
oomScoreAdj: 0
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
