image:
  repository: registry.example.com/shop/database
  tag: "" # defaults to the chart's appVersion

resources:
  requests: {cpu: 100m, memory: 128Mi}

storage: 1Gi

backup:
  schedule: "0 3 * * *"
  keep: 7
