# The stack of docs/recipes.md. Run it on the simulated cluster of "make cluster".
apiVersion: helmflow/v1
name: store

vars: {pr: none}

defaults:
  chart: ./chart
  namespace: store-$(helmflow.cluster)
  createNamespace: true

releases:
  - name: orders
    values: [{claim: uploads}]
  - name: web

environments:
  production:
    clusters:
      - {name: eu, kubeContext: production}
      - {name: us, kubeContext: staging, wave: 2}
  preview:
    defaults: {namespace: store-pr-$(vars.pr)}
    clusters: [{name: staging}]
