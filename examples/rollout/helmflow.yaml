# A rollout that proves itself, and undoes itself. "make demo" runs it on its simulated cluster.
apiVersion: helmflow/v1
name: storefront

vars:
  tag: null
  probe: null # where the service answers; the demo plays that part

checks:
  smoke:
    http:
      url: $(vars.probe)/$(helmflow.cluster)/healthz
    pass: status == 200
    every: 1s

defaults:
  helmVersion: 4
  namespace: storefront-$(helmflow.cluster)
  createNamespace: true
  chart: ../shop/charts/$(helmflow.release)
  values:
    - image:
        tag: $(vars.tag)

releases:
  - name: api
    values:
      - database: {host: database, secret: database}
        migration: {simulatedRunTime: 0s}
  - name: frontend
    needs: [api]
    values:
      - apiURL: http://api

environments:
  production:
    rollout:
      soak: {for: 3s, checks: [smoke]}
      onFailure: rollback
    clusters:
      - {name: eu, wave: 1}
      - {name: us, wave: 2}
