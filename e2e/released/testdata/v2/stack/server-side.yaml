apiVersion: helmflow/v1
name: server-side
defaults: {chart: ./small}
releases:
  - {name: helm3, serverSideApply: true}
  - {name: helm4, helmVersion: 4}
