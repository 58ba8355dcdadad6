apiVersion: helmflow/v1
name: checks
vars: {http: null, prometheus: null}
checks:
  errors: {prometheus: {url: $(vars.prometheus), query: vector(0)}, pass: result < 0.01, every: 1s}
  smoke: {http: {url: $(vars.http)}, pass: status == 200, every: 1s, auth: {tokenEnv: GREETING}}
  journey: {job: job-succeed.yaml}
releases:
  - name: app
    chart: ./small
    helmVersion: 4
    forceConflicts: true
    postRenderHooks: false
    requiredValues: [message]
    values: [{message: checked}]
    soak: {for: 1s, checks: [errors, smoke], failures: 2, unknowns: 9}
environments:
  production:
    rollout: {soak: {for: 2s, checks: [journey]}}
    clusters: [{name: eu}]
