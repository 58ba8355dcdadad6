apiVersion: helmflow/v1
name: shop

repositories:
  - name: operator
    url: oci://registry.example.com/charts/operator
    plainHttp: true

  - name: corp
    url: https://charts.example.com
    auth:
      secret: flux-system/login
    passCredentials: true

defaults:
  takeOwnership: true

releases:
  - name: operator
    namespace: ops
    chart: oci://registry.example.com/charts/operator
    version: 1.2.3+build
    waitForJobs: true
    crds: update
    maxHistory: 5
    health:
      - target:
          kind: Pool
          group: example.com
        ready: "!(status.busy) && (status.ready)"
    patches:
      - target:
          name: .*
        patch: |
          apiVersion: v1
          kind: Any
          metadata:
            name: any
            labels:
              team: ops

  - name: postgres
    namespace: apps
    state: ignored
    chart: corp/postgres
    version: 16.x
    wait: false
    crds: skip
    patches:
      - target:
          kind: Service
        patch: |
          - op: remove
            path: /spec/clusterIP

  - name: shop-api
    namespace: shop
    storageNamespace: apps
    chart: corp/api
    version: "1.10"
    needs:
      - postgres
      - operator
    createNamespace: true
    timeout: 10m
    waitForJobs: true
    test: true
    onInstallFailure: uninstall
    onUpgradeFailure: rollback
    retries: 3
    maxHistory: 5
    cleanupOnFail: true
    drift:
      mode: correct
      ignore:
        - target:
            kind: Deployment
          paths:
            - /spec/replicas
    valuesFrom:
      - secret: apps/base
        optional: true
      - secret: apps/db
        key: password
        targetPath: db.password
    values:
      - # Sized for the sale.
        replicas: 6
      - base:
          debug: no
        worker:
          <<:
            debug: no
          motd: |
            two
            lines
          unset: null
    patches:
      - patch: "{apiVersion: v1, kind: Service, metadata: {name: api}, spec: {type: NodePort}}"
    images:
      - name: api
        newTag: "1.10"
