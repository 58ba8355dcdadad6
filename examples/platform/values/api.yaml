image:
  tag: $(vars.tag)
database:
  host: database
  secret: database
migration:
  simulatedRunTime: 100ms
