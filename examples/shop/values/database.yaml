storage: 20Gi
backup:
  schedule: "30 2 * * *"
  keep: 14
