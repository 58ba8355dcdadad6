backup:
  keep: 1
