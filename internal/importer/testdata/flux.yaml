apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata: {name: corp, namespace: flux-system}
spec: {url: "https://charts.example.com", interval: 1h, secretRef: {name: login}, passCredentials: true}
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata: {name: operator, namespace: ops}
spec: {url: "oci://registry.example.com/charts/operator", insecure: true, ref: {tag: 1.2.3_build}}
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmChart
metadata: {name: db, namespace: flux-system}
spec: {chart: postgres, version: 16.x, sourceRef: {kind: HelmRepository, name: corp}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: tuning, namespace: apps}
data:
  values.yaml: |
    # Sized for the sale.
    replicas: 6
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: operator, namespace: ops}
spec:
  interval: 1h
  chartRef: {kind: OCIRepository, name: operator}
  upgrade: {crds: CreateReplace}
  commonMetadata: {labels: {team: ops}}
  healthCheckExprs:
    - {apiVersion: example.com/v1, kind: Pool, inProgress: status.busy, current: status.ready}
---
apiVersion: helm.toolkit.fluxcd.io/v2beta1
kind: HelmRelease
metadata: {name: db, namespace: apps}
spec:
  suspend: true
  releaseName: postgres
  chartRef: {kind: HelmChart, name: db, namespace: flux-system}
  install: {skipCRDs: true, disableWait: true}
  upgrade: {disableWait: true}
  postRenderers:
    - kustomize:
        patchesJson6902:
          - target: {kind: Service}
            patch: [{op: remove, path: /spec/clusterIP}]
---
apiVersion: helm.toolkit.fluxcd.io/v2beta2
kind: HelmRelease
metadata: {name: api, namespace: apps}
spec:
  targetNamespace: shop
  timeout: 10m
  chart:
    spec: {chart: api, version: 1.10, sourceRef: {kind: HelmRepository, name: corp, namespace: flux-system}}
  dependsOn: [{name: db}, {name: operator, namespace: ops}]
  install: {createNamespace: true, remediation: {retries: 3, remediateLastFailure: true}}
  upgrade: {cleanupOnFail: true, remediation: {retries: 3}}
  test: {enable: true}
  driftDetection:
    mode: enabled
    ignore: [{paths: [/spec/replicas], target: {kind: Deployment}}]
  valuesFrom:
    - {kind: Secret, name: base, optional: true}
    - {kind: ConfigMap, name: tuning}
    - {kind: Secret, name: db, valuesKey: password, targetPath: db.password}
  values:
    base: &base {debug: no}
    worker: {<<: *base, motd: "two\nlines\n", unset: }
  postRenderers:
    - kustomize:
        images: [{name: api, newTag: "1.10"}]
        patches:
          - patch: "{apiVersion: v1, kind: Service, metadata: {name: api}, spec: {type: NodePort}}"
