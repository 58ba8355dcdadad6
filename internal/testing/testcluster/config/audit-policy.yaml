apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    users: ["system:apiserver", "[[ .User ]]"]
  # One event a request: a watch when it opens, anything else when it ends.
  - level: Metadata
    verbs: [watch]
    omitStages: [ResponseComplete]
  # A delete says in its body whether it is a dry run. That body holds no object.
  - level: Request
    verbs: [delete, deletecollection]
  - level: Metadata
    omitStages: [ResponseStarted]
