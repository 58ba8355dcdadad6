apiVersion: helmflow/v1
name: incident
notify: [{events: [failed], slack: {urlEnv: SLACK}}]
releases: [{name: app, chart: ./small}]
