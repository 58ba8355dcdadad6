# Workers for two teams on one cluster; docs/teams.md explains it. An administrator deploys this in local mode:
#   helmflow deploy -f deploy/teams/helmflow.yaml --var version=1.0.0
apiVersion: helmflow/v1
name: workers

vars:
  cluster: production
  image: registry.example.com/helmflow
  temporal: temporal.example.com:7233
  version: null

defaults:
  helmVersion: 4
  chart: ../chart
  # Each team's workers keep their key in a namespace of their own.
  namespace: helmflow-$(helmflow.release)
  values:
    - cluster: $(vars.cluster)
      image: {repository: $(vars.image), tag: $(vars.version)}
      temporal:
        address: $(vars.temporal)
        namespace: team-$(helmflow.release)
        apiKey: {secret: temporal}

releases:
  - name: platform
    values:
      - rbac: {clusterWide: true}
  - name: shop
    values:
      - rbac: {namespaces: [shop, shop-data], clusterRole: admin}
