apiVersion: batch/v1
kind: Job
metadata: {name: fail}
spec:
  backoffLimit: 0
  template:
    metadata: {labels: {check: fail}, annotations: {sim.helmflow.io/outcome: fail}}
    spec: {restartPolicy: Never, containers: [{name: check, image: "registry.example.com/check:1"}]}
