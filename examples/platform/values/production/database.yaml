storage: 20Gi
backup:
  keep: 30
