apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata: {name: web, namespace: kube-system}
spec:
  chart: nginx
  repo: https://charts.example.com
  version: 1.10.0
  targetNamespace: web
  createNamespace: true
  timeout: 90s
  authSecret: {name: login}
  set: {replicas: 1000000, tag: "7", debug: "true", hosts: "a,b"}
  valuesContent: |
    service: {type: ClusterIP}
---
apiVersion: helm.cattle.io/v1
kind: HelmChartConfig
metadata: {name: web, namespace: kube-system}
spec:
  failurePolicy: abort
  valuesContent: "service: {type: NodePort}"
  valuesSecrets: [{name: tls, keys: [a, b], ignoreUpdates: true}]
---
apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata: {name: packed, namespace: kube-system}
spec: {chart: overridden, chartContent: H4sIAAAAAAAAAwMAAAAAAAAAAAA=}
---
apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata: {name: cache, namespace: kube-system}
spec: {chart: redis, repo: "https://charts.example.org", valuesSecrets: [{name: cache, keys: [values]}]}
