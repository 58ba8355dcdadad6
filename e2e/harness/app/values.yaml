message: hello
image: registry.example.com/app:1
# Annotations of the simulated pods: see package testcluster.
outcome: ""
readyAfter: ""
# Whether the release has a second ConfigMap.
extra: false
migration:
  enabled: false
  events: pre-install,pre-upgrade
  outcome: ""
  runFor: ""
  deletePolicy: ""
  # "0" sets ttlSecondsAfterFinished.
  ttl: ""
  generateName: false
test:
  enabled: false
  outcome: ""
