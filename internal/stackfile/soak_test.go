package stackfile

import (
	"fmt"
	"testing"
)

func TestFaultsOfChecksAndSoaksSayTheWayOut(t *testing.T) {
	stack, want := header+"checks:\n", []string{}
	for i, c := range [][2]string{
		{`{}`, "exactly one of"},
		{`{http: {url: "http://a"}, job: job.yaml}`, "exactly one of"},
		{`{http: {url: a.example.com}}`, "is not a URL"},
		{`{http: {url: "http://me:hunter2@a"}}`, "move them to auth"},
		{`{http: {url: "http://a"}, pass: "result < 1"}`, "status, body and json"},
		{`{http: {url: "http://a"}, pass: status}`, "true or false"},
		{`{http: {url: "http://a"}, every: 10ms}`, "1s or more"},
		{`{prometheus: {url: "http://a", query: up}}`, "needs pass"},
		{`{prometheus: {query: up}, pass: result > 0}`, "either url or service"},
		{`{prometheus: {service: prometheus, query: up}, pass: result > 0}`, "NAMESPACE/NAME:PORT"},
		{`{prometheus: {url: "http://a", query: up}, pass: "result >"}`, "not valid CEL"},
		{`{http: {url: "http://a/$(helmflow.cluster)"}}`, "add vars: {}"},
		{`{http: {}}`, "either url or service"},
		{`{http: {service: "a/b:80/../../../secrets"}}`, `without ".."`},
		{`{http: {service: "a/b:80/%2e%2e/x"}}`, `without ".."`},
		{`{http: {service: "a/b:80"}, auth: {tokenEnv: HOME}}`, "through the apiserver"},
		{`{http: {url: "http://a", headers: {authorization: x}}}`, "move Authorization to auth"},
		{`{http: {service: "a/b:80", headers: {Impersonate-User: x}}}`, "remove it"},
		{`{http: {url: "http://a", headers: {"a b": x}}}`, "not a header's name"},
		{`{http: {url: "http://a", headers: {a: "x\ny"}}}`, "on one line"},
		{`{job: job.yaml, every: 1m}`, "runs once"},
	} {
		stack, want = stack+fmt.Sprintf("  c%d: %s\n", i, c[0]), append(want, fmt.Sprintf("%d: ...%s", 4+i, c[1]))
	}
	files{"helmflow.yaml": stack + "releases: [{name: a, chart: ./app}]\n"}.enter(t)
	expectFaults(t, Options{}, want...)

	files{"job.yaml": configMap("a"), "helmflow.yaml": header + `checks:
  smoke: {http: {url: "http://a"}}
  journey: {job: job.yaml}
defaults: {chart: ./app}
releases:
  - {name: a, soak: {for: 1m, checks: [smok, journey]}}
  - {name: b, soak: {checks: [smoke]}}
  - {name: c, soak: {for: 1m, unknowns: 0}}
environments:
  production:
    clusters: [{name: eu}]
    rollout:
      maxParallel: 0%
      onFailure: undo
`}.enter(t)
	expectFaults(t, Options{Environment: "production"},
		"5: ...one batch/v1 Job", `8: ...did you mean "smoke"?`, `9: ..."for" is missing`, "10: ...1 or more", "15: ...percentage", "16: ...rollback-wave")
}

func TestAChecksVariablesAreThoseOfItsReleaseAndCluster(t *testing.T) {
	files{"helmflow.yaml": header + `vars: {limit: "0.1"}
checks:
  errors: {prometheus: {url: "http://a", query: "$(helmflow.cluster)"}, pass: result < $(vars.limit)}
  smoke: {http: {url: "http://$(helmflow.release).$(helmflow.cluster)"}}
releases: [{name: api, chart: ./app, soak: {for: 1m, checks: [smoke]}}]
environments:
  production:
    rollout: {soak: {for: 1h, checks: [errors]}, maxParallel: 50%}
    clusters: [{name: eu}, {name: us, vars: {limit: "0.2"}}]
`}.enter(t)
	resolved := mustLoad(t, Options{Environment: "production"})
	var got []string
	for _, cluster := range resolved.Clusters {
		errors := cluster.Stack.Soak.Checks[0]
		got = append(got, errors.Prometheus.Query, errors.Pass, cluster.Stack.Releases[0].Soak.Checks[0].HTTP.URL)
	}
	equal(t, "the checks", got, []string{"eu", "result < 0.1", "http://api.eu", "us", "result < 0.2", "http://api.us"})
	equal(t, "the clusters at once", []int{resolved.Budget.Parallel(1), resolved.Budget.Parallel(5)}, []int{1, 2})
}
