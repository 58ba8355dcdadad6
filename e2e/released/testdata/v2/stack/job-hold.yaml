apiVersion: batch/v1
kind: Job
metadata: {name: hold}
spec:
  backoffLimit: 0
  template:
    metadata: {labels: {check: hold}, annotations: {sim.helmflow.io/outcome: hold}}
    spec: {restartPolicy: Never, containers: [{name: check, image: "registry.example.com/check:1"}]}
