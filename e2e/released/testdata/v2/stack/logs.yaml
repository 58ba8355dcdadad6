apiVersion: helmflow/v1
name: logs
releases: [{name: app, chart: ./chart, test: true}]
