# The shop in two environments; docs/tutorial.md walks through it.
# The images do not exist, so run it on the simulated cluster of "make cluster".
apiVersion: helmflow/v1
name: platform

vars:
  registry: registry.example.com/shop
  tag: null # CI gives it: --var tag=1.4.0

defaults:
  helmVersion: 4
  namespace: shop-$(helmflow.environment)
  createNamespace: true
  chart: ../shop/charts/$(helmflow.release)
  values:
    - image:
        repository: $(vars.registry)/$(helmflow.release)
  valuesFrom:
    - {file: values/$(helmflow.release).yaml, optional: true, afterValues: true}
    - {file: values/$(helmflow.environment)/$(helmflow.release).yaml, optional: true, afterValues: true}

releases:
  - name: operator
  - name: database
    needs: [operator]
  - name: api
    needs: [database]
    test: true
    onUpgradeFailure: rollback
  - name: frontend
    needs: [api]

environments:
  staging:
    vars: {domain: staging.example.com}
    clusters: [{name: staging}]
  production:
    vars: {domain: example.com}
    clusters: [{name: production}]
