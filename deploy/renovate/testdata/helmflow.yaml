apiVersion: helmflow/v1
name: sample
vars: {registry: registry.example.com, version: 1.0.0}
repositories:
  - name: web
    url: https://charts.example.com/stable/
  - {name: corp, url: "oci://registry.example.com:5000/charts"}
releases:
  - name: block
    version: 1.0.0 # before its chart
    values:
      - {version: 9.9.9, chart: web/decoy}
    repo: https://charts.example.com
    chart: block
  - {name: flow, chart: flow, repo: "https://charts.example.com", version: "1.0.0"}
  - name: alias
    chart: web/alias
    version: 1.x
  - {name: oci, chart: oci://registry.example.com/charts/oci, version: 1.0.0}
  - {name: oci-alias, chart: corp/team/oci-alias, version: ^1.0.0}
  - {name: oci-repo, chart: oci-repo, repo: oci://registry.example.com/charts, version: 1.0.0}
  - {name: oci-tag, chart: "oci://registry.example.com/charts/oci-tag:1.0.0"}

  - {name: local, chart: ./charts/local, version: 1.0.0}
  - {name: archive, chart: "https://charts.example.com/archive-1.0.0.tgz", version: 1.0.0}
  - {name: newest, chart: web/newest}
  - {name: number, chart: web/number, version: 1.10}
  - {name: pinned, chart: web/pinned, version: 1.0.0, digest: "sha256:0000000000000000000000000000000000000000000000000000000000000000"}
  - {name: undeclared, chart: elsewhere/undeclared, version: 1.0.0}
  - {name: variable-url, chart: oci://$(vars.registry)/charts/variable-url, version: 1.0.0}
  - {name: variable-version, chart: web/variable-version, version: $(vars.version)}
  - {name: objects, manifests: [k8s]}
environments:
  staging:
    clusters: [{name: staging}]
  production:
    releases:
      alias: {version: 1.1.0}
      flow: {timeout: 10m}
    clusters:
      - {name: eu, releases: {default/oci: {version: 1.2.0}}}
