apiVersion: batch/v1
kind: Job
metadata: {name: succeed}
spec:
  backoffLimit: 0
  template:
    metadata: {labels: {check: succeed}, annotations: {sim.helmflow.io/outcome: succeed}}
    spec: {restartPolicy: Never, containers: [{name: check, image: "registry.example.com/check:1"}]}
