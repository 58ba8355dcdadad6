package plan_test

import (
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

func TestALockShipsWhatWasReviewed(t *testing.T) {
	t.Parallel()
	for name, serve := range map[string]func(testing.TB, testrepo.Options) *testrepo.Repo{"repository": testrepo.HTTP, "registry": testrepo.OCI} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, repo := harness.New(t), serve(t, testrepo.Options{})
			repo.Publish(testrepo.Files("db", "1.0.0"))
			e.Stack(`repositories: [{name: corp, url: "` + repo.URL + `", plainHttp: true}]
releases: [{name: db, chart: corp/db, version: 1.x}, {name: web, chart: ./app}, {name: old, chart: corp/gone, state: absent}]`)
			e.Must("plan", "--write-lock", "helmflow.lock").Says("db-1.0.0")

			repo.Publish(testrepo.Files("db", "1.1.0"))
			e.Must("plan", "--lock", "helmflow.lock").Says("db-1.0.0")
			if got := e.Must("deploy", "--lock", "helmflow.lock", "-o", "json").Release("db").Chart; got != "db-1.0.0" {
				t.Errorf("the lock shipped %s", got)
			}
			e.Must("plan").Says("db-1.0.0 → db-1.1.0")
			e.Must("deploy", "--write-lock", "helmflow.lock").Says("db-1.1.0")

			replaced := testrepo.Files("db", "1.1.0")
			replaced["values.yaml"] = "slipped: in\n"
			repo.Publish(replaced)
			e.NewMachine().Run("deploy", "--lock", "helmflow.lock").Exits(1).Says("digest")
			e.WantHistory("db", "1:superseded 2:deployed")

			e.Write("app/templates/more.yaml", "# unreviewed")
			e.Run("deploy", "--lock", "helmflow.lock").Exits(2).Says("web", "has changed since")
			e.WantHistory("web", "1:deployed")

			// On a registry, a range passes over a tag with a v unless that is deployed.
			repo.Publish(testrepo.Files("db", "v1.3.0"))
			for _, version := range []string{"v1.3.0", "1.x", "~1.3"} {
				e.Stack(`repositories: [{name: corp, url: "` + repo.URL + `", plainHttp: true}]
releases: [{name: db, chart: corp/db, version: "` + version + `"}]`)
				e.Must("deploy")
				e.Must("plan", "--write-lock", "helmflow.lock", "--exit-code")
			}
			e.WantHistory("db", "1:superseded 2:superseded 3:deployed")
		})
	}
}

func TestGraphDrawsAStackAndARunsCriticalPath(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Stack(`releases: [{name: db, chart: ./app}, {name: web, chart: ./app, needs: [db]}]`)
	offline := e.With("KUBECONFIG=" + e.Dir + "/none")
	offline.Must("graph").Says("NEEDS", e.Namespace+"/db").NeverSays("critical path")
	offline.Must("graph", "-o", "mermaid").Says("flowchart", "n0 --> n1")
	offline.Must("graph", "-o", "dot").Says("digraph", "n0 -> n1;")
	run := e.Must("deploy", "-o", "json").Status().ID
	e.Must("graph", run).Says("deployed", "critical path", e.Namespace+"/db -> "+e.Namespace+"/web")
	e.Must("graph", run, "-o", "mermaid").Says("n0 ==> n1")
	e.Run("graph", "no-such-run").Exits(2)
}
