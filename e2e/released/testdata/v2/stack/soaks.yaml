apiVersion: helmflow/v1
name: soaks
vars: {tag: good, outcome: succeed}
checks:
  journey: {job: job-$(vars.outcome).yaml}
defaults:
  chart: ./small
  values: [{message: $(vars.tag)}]
  soak: {for: 1s, checks: [journey]}
releases: [{name: verified}, {name: due}, {name: rejected}]
