# As a release of a stack:
#
#   - name: workers
#     namespace: helmflow
#     chart: ./deploy/chart
#     helmVersion: 4
#     values: [workers.yaml]

# Required. The name that stack files know this cluster by.
cluster: ""

# Repository and either tag or digest are required: build deploy/Dockerfile and push it to your registry.
image:
  repository: ""
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# The Secrets named here must exist in the release's namespace. Workers read them once, at their start.
temporal:
  # Required, as HOST:PORT.
  address: ""
  namespace: default
  # An API key turns TLS on.
  apiKey:
    secret: ""
    key: api-key
  # Each of these settings turns TLS on.
  tls:
    enabled: false
    serverName: ""
    # The authority of the server's certificate, in place of the public ones.
    ca:
      secret: ""
      key: ca.crt
    # A Secret with tls.crt and tls.key, for mutual TLS.
    clientSecret: ""

# Who may do what: the identities and approvals of a policy, as in docs/teams.md. Quote a claim that is a number.
# Without one, whoever can write to the Temporal namespace has all of the workers' rights.
policy: {}

# The workers' own rights. Set either clusterWide or namespaces, unless each of the policy's identities acts as a service account.
rbac:
  clusterWide: false
  # Namespaces that exist. The workers refuse all others, and cluster-scoped objects such as CRDs.
  # Listing the workers' own namespace lets runs read the key that protects every run's values.
  namespaces: []
  # The ClusterRole to bind, in the whole cluster or in each namespace. A narrower one must cover
  # your charts' objects, Helm's records, Leases, Events, Pods and their logs.
  clusterRole: cluster-admin

serviceAccount:
  annotations: {}

replicas: 2
# Where Helm's release records are kept: secret or configmap.
storageDriver: secret
# The port of /healthz, /readyz and /metrics.
port: 9090
log:
  format: json
  level: info

# Charts render in child processes of up to 1 GiB each. Two CPUs allow five at once, and the memory
# limit holds them and the worker. A higher CPU limit, or none, allows more.
resources:
  requests:
    cpu: 250m
    memory: 2Gi
  limits:
    cpu: "2"
    memory: 6Gi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

# More variables for the container, such as HTTPS_PROXY.
extraEnv: []
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
