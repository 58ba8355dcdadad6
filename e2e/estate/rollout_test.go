package estate_test

import (
	"strings"
	"testing"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

const (
	installed = "1:deployed"
	upgraded  = "1:superseded 2:deployed"
	undone    = "1:superseded 2:superseded 3:deployed"
)

func TestARolloutWaitsForApprovalThroughAWorkerRestartAndShipsOneChart(t *testing.T) {
	t.Parallel()
	s, repo := newEstate(t), testrepo.HTTP(t, testrepo.Options{})
	s.share(clusterNames...)
	repo.Publish(testrepo.Files("db", "1.0.0"))
	s.Stack(`releases:
  - {name: db, chart: db, repo: "` + repo.URL + `", version: 1.x}
  - {name: web, chart: ./app, needs: [db], valuesFrom: [{env: MESSAGE, targetPath: message}]}
environments:
  production:
    approval: {waves: [2]}
    clusters: [{name: eu}, {name: us, wave: 2}, {name: asia, wave: 2, releases: {web: {values: [{extra: true}]}}}]`)
	s.Env = s.With("MESSAGE=a-secret-greeting")
	s.Must("plan", "-e", "production").Says("eu:"+s.Namespace+"/db: install", "asia:"+s.Namespace+"/web: install", "web-extra", "6 to install").NeverSays("a-secret-greeting")

	deploy := s.Start("deploy", "-e", "production", "-o", "json")
	run := deploy.RunID()
	deploy.Await("helmflow approve " + run)
	s.wantHistories("web", installed, "", "")
	for _, name := range clusterNames {
		s.workers[name].Kill()
	}
	repo.Publish(testrepo.Files("db", "1.1.0"))
	s.wantClusters(s.Must("status", run, "-o", "json"), "eu:deployed us:waiting asia:waiting")
	t.Log(s.Must("status", run).Says("waits for approval until").Stdout)
	s.Run("approve", run, "--wave", "1").Exits(2).Says("no wave 1 that needs approval")
	for _, name := range clusterNames {
		s.startWorker(name)
	}
	s.wantHistories("web", installed, "", "")

	s.Must("approve", run, "--reason", "eu looks healthy").Says("Approved wave 2")
	result := deploy.Wait().Exits(0)
	s.wantClusters(result, "eu:deployed us:deployed asia:deployed")
	s.wantHistories("web", installed, installed, installed)
	for name, e := range s.on {
		if version := e.Records("db")[0].Chart.Metadata.Version; version != "1.0.0" || e.Message("web") != "a-secret-greeting" {
			t.Errorf("%s got db %s and the message %q", name, version, e.Message("web"))
		}
	}
	s.Run("approve", run).Exits(2)
}

func TestAFailedFirstWaveLeavesTheOthersUntouched(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Stack(`releases: [{name: web, chart: ./app}]
environments:
  production:
    clusters: [{name: eu, releases: {web: {values: [{migration: {enabled: true, outcome: fail}}]}}}, {name: us, wave: 2}, {name: asia, wave: 3}]`)
	result := s.Run("deploy", "-e", "production", "-o", "json").Exits(1).Phases("web:failed web:blocked web:blocked")
	s.wantClusters(result, "eu:failed us:blocked asia:blocked")
	s.wantHistories("web", "1:failed", "", "")
	if writes := append(s.on["us"].Writes(), s.on["asia"].Writes()...); len(writes) > 0 {
		t.Errorf("the later waves got writes: %v", writes)
	}
	t.Log(s.Run("status", result.Status().ID).Says("wave 1 ended failed").Stdout)
}

func TestAClusterThatIsDownDoesNotHoldUpItsWave(t *testing.T) {
	t.Parallel()
	const stack = `releases: [{name: web, chart: ./app, transientTimeout: 1h}]
environments: {production: {clusters: [{name: us}, {name: eu}, {name: asia, wave: 2}]}}`
	t.Run("its apiserver", func(t *testing.T) {
		t.Parallel()
		s := newEstate(t)
		s.Stack(stack)
		s.on["us"].Proxy.Intercept(func(faultproxy.Request) faultproxy.Fault { return faultproxy.ConnectionReset() })
		deploy := s.Start("deploy", "-e", "production", "-o", "json")
		s.Eventually("eu is deployed", func() bool { return s.History("web") == installed })
		s.wantHistories("web", installed, "", "")
		s.on["us"].Proxy.Intercept(nil)
		s.wantClusters(deploy.Wait().Exits(0), "us:deployed eu:deployed asia:deployed")
	})
	t.Run("its workers", func(t *testing.T) {
		t.Parallel()
		s := newEstate(t)
		s.share("eu", "asia")
		s.Stack(stack)
		plan := s.Start("plan", "-e", "production")
		s.wantClusters(s.Run("deploy", "-e", "production", "--prune", "-o", "json").Exits(4).Says("no worker serves the cluster us"), "us:interrupted eu:deployed asia:blocked")
		s.wantHistories("web", installed, "", "")
		plan.Wait().Exits(4).Says("1 out of reach", "asia:"+s.Namespace+"/web: install")

		s.Stack(`releases: [{name: web, chart: ./app}]
environments: {production: {approval: {waves: [2]}, clusters: [{name: eu}, {name: us, wave: 2}]}}`)
		s.Start("deploy", "-e", "production").Await("helmflow approve .*; it was out of reach at the start")
	})
}

func TestAWaveThatIsNotApprovedInTimeDoesNotShip(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Stack(`releases: [{name: web, chart: ./app}]
environments: {production: {approval: {waves: [2], timeout: 1s}, clusters: [{name: eu}, {name: us, wave: 2}]}}`)
	s.wantClusters(s.Run("deploy", "-e", "production", "-o", "json").Exits(3).Says("wave 2 was not approved within 1s"), "eu:deployed us:cancelled")
	s.wantHistories("web", installed, "", "")
}

func TestARolloutIsCancelledAndRolledBackAsAWhole(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	const stack = `releases: [{name: web, chart: ./app}]
environments:
  production:
    clusters: [{name: eu}, {name: asia, wave: 3}, {name: second, kubeContext: us, wave: 2`
	s.Stack(stack + `}]`)
	s.Must("deploy", "-e", "production")

	s.Stack(stack + `, releases: {web: {values: [{outcome: hold}]}}}]`)
	deploy := s.Start("deploy", "-e", "production", "--set", "web:message=new", "-o", "json")
	run := deploy.RunID()
	s.Eventually("the second wave has applied", func() bool { return s.on["us"].Message("web") == "new" })
	s.Run("rollback", "--run", run).Exits(2).Says("still open")
	s.Must("cancel", run).Says("ended cancelled")
	s.wantClusters(deploy.Wait().Exits(3), "eu:deployed second:cancelled asia:cancelled")
	s.wantHistories("web", upgraded, "1:deployed 2:failed", installed)

	undo := s.Must("rollback", "--run", run, "-o", "json")
	s.wantClusters(undo, "second:deployed eu:deployed")
	s.wantHistories("web", undone, "1:superseded 2:failed 3:deployed", installed)
	for name, e := range s.on {
		if got := e.Message("web"); got != "hello" {
			t.Errorf("%s has the message %q after the rollback", name, got)
		}
	}
}

func TestAMissingContextIsAnErrorBeforeAnyClusterIsTouched(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Stack(`releases: [{name: web, chart: ./app}]
environments: {production: {clusters: [{name: eu}, {name: mars, wave: 2}]}}`)
	s.Run("deploy", "-e", "production").Exits(2).Says("mars")
	s.Run("deploy", "-e", "production", "--cluster", "mars").Exits(2).Says("mars")
	s.Run("deploy").Exits(2).Says("production")
	s.wantHistories("web", "", "", "")
}

func TestAnEmptySignalFromTheWebUIApprovesOneClustersPinnedChart(t *testing.T) {
	t.Parallel()
	s, repo := newEstate(t), testrepo.HTTP(t, testrepo.Options{})
	s.share("us")
	repo.Publish(testrepo.Files("db", "1.0.0"))
	s.Stack(`releases: [{name: db, chart: db, repo: "` + repo.URL + `"}]
environments: {production: {approval: {waves: [2]}, clusters: [{name: eu}, {name: us, wave: 2}]}}`)
	run := strings.TrimSpace(s.Must("deploy", "-e", "production", "--cluster", "us", "--detach").Stdout)
	watch := s.Start("status", run, "--watch", "-o", "json")
	watch.Await("helmflow approve " + run)
	repo.Publish(testrepo.Files("db", "2.0.0"))
	s.Check(s.client().SignalWorkflow(t.Context(), run, "", api.SignalApprove, nil))
	if got := watch.Wait().Exits(0).Release("db").Chart; got != "db-1.0.0" {
		t.Errorf("the approval shipped %s", got)
	}
	s.wantHistories("db", "", installed, "")
}
