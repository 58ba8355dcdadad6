package shared

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

func TestADetachedRunIsReportedByALaterJob(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	w := e.worker()
	e.Stack(`releases:
  - {name: db, chart: ./app}
  - {name: api, chart: ./app, needs: [db], values: [{migration: {enabled: true, outcome: hold}}]}
  - {name: web, chart: ./app, needs: [api]}`)
	detached := e.job.With(
		"GITHUB_ACTOR=release-bot", "GITHUB_SHA=0123abcd", "GITHUB_SERVER_URL=https://git.example.com", "GITHUB_REPOSITORY=corp/shop", "GITHUB_RUN_ID=7",
	).Must("deploy", "--detach", "--ui-url", "https://temporal.example.com/")
	id := strings.TrimSpace(detached.Stdout)
	detached.Says("https://temporal.example.com/namespaces/default/workflows/" + id)

	later := e.job.Shared(e.server).With("GITHUB_ACTIONS=true", "GITHUB_STEP_SUMMARY=summary.md", "HELMFLOW_UI_URL=https://temporal.example.com")
	later.Dir = t.TempDir()
	watch := later.Start("status", id, "--watch", "-o", "json", "--junit", "junit.xml")
	watch.Await("hook pre-install Job/api-migrate")
	e.Finish(migration, false)
	result := watch.Wait().Exits(1).Phases("db:deployed api:failed web:blocked").Says("::error ")
	if want := (api.Origin{Actor: "release-bot", Commit: "0123abcd", Pipeline: "https://git.example.com/corp/shop/actions/runs/7"}); result.Status().Origin != want {
		t.Errorf("the origin is %+v", result.Status().Origin)
	}

	var junit struct {
		Cases []struct {
			Name    string `xml:"name,attr"`
			Failure string `xml:"failure"`
		} `xml:"testsuite>testcase"`
	}
	e.Check(xml.Unmarshal(e.read(later.Dir, "junit.xml"), &junit))
	if len(junit.Cases) != 3 || junit.Cases[0].Failure != "" || !strings.Contains(junit.Cases[1].Failure, "api-migrate") {
		t.Errorf("the JUnit report has %+v", junit.Cases)
	}
	for _, want := range []string{"api-migrate", "blocked", "0123abc", "actions/runs/7", "/user-metadata"} {
		if summary := string(e.read(later.Dir, "summary.md")); !strings.Contains(strings.ReplaceAll(summary, `\`, ""), want) {
			t.Errorf("the summary lacks %q:\n%s", want, summary)
		}
	}

	for query, want := range map[string]int{
		"HelmflowStack = 'NS' AND WorkflowType = 'helmflow.Stack' AND HelmflowPhase = 'failed'": 1,
		"HelmflowCluster = 'NS'":                                3,
		"HelmflowNamespace = 'NS' AND HelmflowRelease = 'db'":   1,
		"HelmflowNamespace = 'NS' AND HelmflowPhase = 'failed'": 1,
	} {
		e.Eventually(query+" selects its runs", func() bool {
			found, err := outcome.List(t.Context(), e.server.Client(), strings.ReplaceAll(query, "'NS'", "'"+e.Namespace+"'"), 0, nil)
			return err == nil && len(found) == want
		})
	}
	w.Kill()
	e.job.Run("status", id, "--watch").Exits(1).Says("api-migrate")
}

func (e *team) read(dir, name string) []byte {
	e.T.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	e.Check(err)
	return data
}

func TestAWorkerMeasuresOutcomesStepsRetriesAndLockWaits(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	w := e.worker()
	helm := e.With("KUBECONFIG="+e.Cluster.Kubeconfig).Spawn(nil, testtool.Path(t, "helm3"), "install", "api", "./app", "--set", "migration.enabled=true,migration.outcome=hold")
	e.AwaitRunning(migration)
	var once sync.Once
	e.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
		fault := faultproxy.Pass()
		if r.Resource == "configmaps" && r.IsWrite() && !r.DryRun {
			once.Do(func() { fault = faultproxy.LeaderChanged() })
		}
		return fault
	})
	deploy := e.job.Start("upgrade", "--install", "api", "./app", "--set", "message=new")
	deploy.Await("acquire lock.*pending-install")
	e.Finish(migration, true)
	helm.Wait().Exits(0)
	deploy.Wait().Exits(0)

	for _, series := range []string{
		`helmflow_release_outcomes_total\{.*phase="deployed".*\} 1`,
		`helmflow_step_duration_seconds_count\{.*activity_type="apply"`,
		`helmflow_retries_total\{.*cause="[^"]+"`,
		`helmflow_lock_wait_seconds_count\{.*\} 1`,
		`temporal_workflow_completed_total\{`,
		`process_resident_memory_bytes`,
	} {
		e.Eventually("the metrics have "+series, func() bool { return regexp.MustCompile(`(?m)^` + series).MatchString(w.Metrics()) })
	}
}
