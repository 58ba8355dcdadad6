package shared

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/run/outcome"
)

// page asks for a workflow's details as the Web UI does when it opens the link.
func page(e *harness.Env, link string) string {
	e.T.Helper()
	base, rest, _ := strings.Cut(link, "/namespaces/default/workflows/")
	id, _, _ := strings.Cut(rest, "/")
	response, err := http.Post(base+"/api/v1/namespaces/default/workflows/"+id+"/query/__temporal_workflow_metadata", "application/json", strings.NewReader("{}"))
	e.Check(err)
	defer func() { _ = response.Body.Close() }()
	var reply struct {
		Message     string
		QueryResult struct{ Payloads []struct{ Data []byte } }
	}
	if e.Check(json.NewDecoder(response.Body).Decode(&reply)); len(reply.QueryResult.Payloads) != 1 {
		e.T.Fatalf("%s: %s", response.Status, reply.Message)
	}
	return string(reply.QueryResult.Payloads[0].Data)
}

func TestALocalRunKeepsItsPageWhenItsCommandHasGone(t *testing.T) {
	t.Parallel()
	const link = `Web UI: (\S+)`
	e := harness.New(t)
	list := e.Start("ui").Await(link)
	e.Stack(`releases:
  - {name: db, chart: ./app}
  - {name: api, chart: ./app, needs: [db], values: [{migration: {enabled: true, outcome: fail}}]}`)
	failed := e.Start("deploy")
	failed.Wait().Exits(1)
	killed := e.Start("upgrade", "--install", "held", "./app", "--set", "migration.enabled=true,migration.outcome=hold")
	e.AwaitRunning("hook=held-migrate")
	killed.Kill()
	e.Must("status", killed.RunID())

	for link, want := range map[string]string{
		failed.Await(link): "/user-metadata) | failed | hook pre-install Job/api-migrate",
		list + "/release%2Ftest%2F" + e.Namespace + "%2Fdb": "/db deployed",
		killed.Await(link): "terminated",
	} {
		if got := page(e, link); !strings.Contains(got, want) {
			t.Errorf("want %q in %s", want, got)
		}
	}
	c := e.LocalTemporal()
	e.Eventually("the killed run and its release are listed as interrupted", func() bool {
		found, err := outcome.List(t.Context(), c, "HelmflowPhase IN ('interrupted', 'progressing')", 0, nil)
		interrupted, _ := outcome.List(t.Context(), c, "HelmflowPhase = 'interrupted'", 0, nil)
		return err == nil && len(found) == 2 && len(interrupted) == 2
	})
	failed.Wait().NeverSays("helmflow ui")
	e.NewMachine().Run("deploy").Exits(1).Says("helmflow ui")
}
