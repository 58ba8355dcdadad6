tag: "1"
# tier is a part of the selector, which Kubernetes does not let change.
tier: web
# claim names one that the release has, if it is to have one.
claim: ""
migration:
  enabled: false
  # How it ends on the simulated cluster: succeed, fail or hold. A real one ignores this.
  outcome: succeed
