replicas: 2
image:
  tag: "1.4.0"
database:
  host: database
  secret: database
