apiVersion: helmflow/v1
name: waves
vars: {api: good, web: good, outcome: succeed}
checks:
  journey: {job: job-$(vars.outcome).yaml}
releases:
  - {name: api, chart: ./small, values: [{message: $(vars.api)}]}
  - {name: web, chart: ./small, values: [{message: $(vars.web)}]}
environments:
  production:
    rollout: {soak: {for: 1s, checks: [journey]}, onFailure: rollback}
    clusters: [{name: eu, kubeContext: test}]
