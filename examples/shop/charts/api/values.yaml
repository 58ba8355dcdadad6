image:
  repository: registry.example.com/shop/api
  tag: "" # defaults to the chart's appVersion

resources:
  requests: {cpu: 100m, memory: 128Mi}

replicas: 1

database:
  host: "" # required
  secret: "" # required: a Secret with the key "password"

migration:
  # How long the migration runs on the simulated cluster. A real one ignores this.
  simulatedRunTime: 2s
