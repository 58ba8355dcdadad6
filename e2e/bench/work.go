package main

import (
	"fmt"
	"strings"
)

// workload is one piece of work. Its templates use only the release's name and
// namespace and the value "version", so that the floor can fill them in too.
type workload struct {
	name     string
	releases []release
	// charts holds each chart's files by their paths.
	charts map[string]string
	tools  []tool
	// deployments and jobs are how many a finished run has left.
	deployments, jobs int
}

type release struct {
	name, chart string
	// needs is the release before it in its chain, if any.
	needs string
}

type phase struct {
	name    string
	version int
}

var phases = []phase{{"install", 1}, {"template", 2}, {"plan", 2}, {"upgrade", 2}, {"unchanged", 2}}

func workloads() []workload {
	small := map[string]string{
		"app/Chart.yaml": chartFile("app"), "app/templates/app.yaml": service("{{ .Release.Name }}"),
		"hooked/Chart.yaml": chartFile("hooked"), "hooked/templates/app.yaml": service("{{ .Release.Name }}"),
		"hooked/templates/hook.yaml": job("{{ .Release.Name }}-hook", "pre-install,pre-upgrade", "4s"),
	}
	wide := workload{name: "50 independent releases", charts: small, deployments: 50, tools: []tool{floor, helmflow, helmflow4, helmfile}}
	for i := range 50 {
		wide.releases = append(wide.releases, release{name: fmt.Sprint("r", i), chart: "app"})
	}
	chains := workload{name: "4 chains of 10", charts: small, deployments: 40, jobs: 4, tools: wide.tools}
	for chain := range 4 {
		for depth := range 10 {
			r := release{name: fmt.Sprintf("c%d-%d", chain, depth), chart: "app"}
			if depth > 0 {
				r.needs = fmt.Sprintf("c%d-%d", chain, depth-1)
			}
			if depth == 1+2*chain {
				r.chart = "hooked"
			}
			chains.releases = append(chains.releases, r)
		}
	}
	one := workload{name: "one release", charts: small, deployments: 1, releases: wide.releases[:1], tools: []tool{floor, helmflow, helmflow4, helm3, helm4}}
	return []workload{wide, chains, one, large()}
}

// large is shaped like a monitoring stack: 130 objects, ten CRDs of 250 KB, and a hook before and after.
func large() workload {
	files := map[string]string{
		"large/Chart.yaml":           chartFile("large"),
		"large/templates/hooks.yaml": job("prepare", "pre-install,pre-upgrade", "0s") + job("finish", "post-install,post-upgrade", "0s"),
	}
	for i := range 10 {
		files[fmt.Sprintf("large/templates/service-%d.yaml", i)] = service(fmt.Sprint("part-", i))
		files[fmt.Sprintf("large/crds/kind-%d.yaml", i)] = crd(i)
	}
	for i := range 45 {
		files[fmt.Sprintf("large/templates/dashboard-%d.yaml", i)] = fmt.Sprintf(
			"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: dashboard-%d}\ndata:\n  version: \"{{ .Values.version }}\"\n  panels: %q\n", i, strings.Repeat("a panel, ", 1000))
		files[fmt.Sprintf("large/templates/rule-%d.yaml", i)] = fmt.Sprintf(
			"apiVersion: %s/v1\nkind: Kind%d\nmetadata: {name: rule-%d}\nspec:\n  part0: {field0: \"{{ .Values.version }}\"}\n", group, i%3, i)
	}
	return workload{name: "one large chart", charts: files, deployments: 10, jobs: 2, releases: []release{{name: "large", chart: "large"}}, tools: []tool{helmflow, helmflow4, helm3, helm4}}
}

// group stands for an API group that is new in each round, so that each installs its CRDs.
const group = "ROUND.example.com"

func chartFile(name string) string { return "apiVersion: v2\nname: " + name + "\nversion: 1.0.0\n" }

func service(name string) string {
	return strings.ReplaceAll(`apiVersion: v1
kind: ServiceAccount
metadata:
  name: NAME
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: NAME
data:
  version: "{{ .Values.version }}"
---
apiVersion: v1
kind: Service
metadata:
  name: NAME
spec:
  selector:
    app: NAME
  ports: [{port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: NAME
spec:
  selector:
    matchLabels:
      app: NAME
  template:
    metadata:
      labels:
        app: NAME
    spec:
      serviceAccountName: NAME
      containers:
        - name: app
          image: "registry.example.com/app:{{ .Values.version }}"
`, "NAME", name)
}

func job(name, events, runFor string) string {
	return fmt.Sprintf(`---
apiVersion: batch/v1
kind: Job
metadata:
  name: %s
  annotations: {helm.sh/hook: %q}
spec:
  template:
    metadata:
      annotations: {sim.helmflow.io/run-for: %s}
    spec:
      restartPolicy: Never
      containers:
        - name: hook
          image: "registry.example.com/hook:{{ .Values.version }}"
`, name, events, runFor)
}

func crd(n int) string {
	var out strings.Builder
	fmt.Fprintf(&out, `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: kind%[1]ds.%[2]s}
spec:
  group: %[2]s
  scope: Namespaced
  names: {kind: Kind%[1]d, plural: kind%[1]ds}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
`, n, group)
	for part := range 30 {
		fmt.Fprintf(&out, "                part%d:\n                  type: object\n                  properties:\n", part)
		for field := range 30 {
			fmt.Fprintf(&out, "                    field%d: {type: string, description: %q}\n", field, strings.Repeat("What this field is for. ", 9))
		}
	}
	return out.String()
}
