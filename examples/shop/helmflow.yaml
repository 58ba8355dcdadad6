# A small web shop. The images do not exist, so run it on the demo's simulated cluster.
apiVersion: helmflow/v1
name: shop

defaults:
  helmVersion: 4
  namespace: shop
  createNamespace: true

releases:
  - name: operator
    namespace: shop-system
    chart: ./charts/operator
    labels: {tier: platform}

  - name: database
    chart: ./charts/database
    needs: [operator] # its chart holds a BackupSchedule, a kind that the operator brings
    labels: {tier: backend}
    timeout: 10m
    values:
      - values/database.yaml

  - name: api
    chart: ./charts/api
    needs: [database]
    labels: {tier: backend}
    timeout: 20m # migrations can be slow
    test: true
    onUpgradeFailure: rollback
    values:
      - values/api.yaml

  - name: frontend
    chart: ./charts/frontend
    needs: [api]
    labels: {tier: frontend}
    values:
      - values/frontend.yaml
      - {replicas: 3}
