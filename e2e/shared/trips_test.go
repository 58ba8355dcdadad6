package shared

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

// activities returns those that a release's last workflow has scheduled.
func (e *team) activities(release string) (names []string) {
	id := protocol.ReleaseWorkflowID(e.Namespace, e.Namespace+"/"+release)
	for events := e.server.Client().GetWorkflowHistory(e.T.Context(), id, "", false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		e.Check(err)
		if scheduled := event.GetActivityTaskScheduledEventAttributes(); scheduled != nil {
			names = append(names, scheduled.GetActivityType().GetName())
		}
	}
	return names
}

// holdFirst stops the first request that creates a resource, before or after it lands, until goOn is called.
func (e *team) holdFirst(resource, name string, when func(func()) faultproxy.Fault) (arrived <-chan struct{}, goOn func()) {
	came, free := make(chan struct{}), make(chan struct{})
	var once sync.Once
	e.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
		fault := faultproxy.Pass()
		if r.Verb == "create" && r.Resource == resource && r.Name == name {
			once.Do(func() { fault = when(func() { close(came); <-free }) })
		}
		return fault
	})
	goOn = sync.OnceFunc(func() { close(free) })
	e.T.Cleanup(goOn)
	return came, goOn
}

func TestAQuickReleaseSharesRoundTripsAndAFaultGetsItsStepsOwn(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	e.worker()
	e.Chart("plain", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: plain}\ndata: {v: {{ .Values.v | quote }}}")
	e.job.Must("upgrade", "--install", "plain", "./plain")
	require.Equal(t, []string{"acquire lock", "apply"}, e.activities("plain"))

	var faulted sync.Map
	e.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
		if r.IsWrite() && r.Name == "sh.helm.release.v1.plain.v2" {
			if _, before := faulted.LoadOrStore(r.Verb, true); !before {
				return faultproxy.LeaderChanged()
			}
		}
		return faultproxy.Pass()
	})
	e.job.Must("upgrade", "plain", "./plain", "--set", "v=2")
	require.Equal(t, []string{"acquire lock", "record pending", "apply", "record status"}, e.activities("plain"))
	e.WantHistory("plain", "1:superseded 2:deployed")
}

func TestAnOrderWhileTheLockIsTakenLeavesNoRevision(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	e.worker()
	arrived, goOn := e.holdFirst("leases", "helmflow.app", faultproxy.BeforeCommit)
	deploy := e.job.Start("upgrade", "--install", "app", "./app")
	<-arrived
	e.Check(e.server.Client().SignalWorkflow(t.Context(), protocol.ReleaseWorkflowID(e.Namespace, e.Namespace+"/app"), "", api.SignalCancel, nil))
	goOn()
	deploy.Wait().Exits(3)
	e.WantHistory("app", "")
}

func TestACancelClosesTheRevisionThatADeadWorkerRecordedWithItsLock(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	first := e.worker()
	arrived, goOn := e.holdFirst("secrets", "sh.helm.release.v1.app.v1", faultproxy.AfterCommit)
	deploy := e.job.Start("upgrade", "--install", "app", "./app")
	<-arrived
	first.Kill()
	goOn()
	e.Check(e.server.Client().SignalWorkflow(t.Context(), deploy.RunID(), "", api.SignalCancel, nil))
	e.worker()
	deploy.Wait().Exits(3)
	e.WantHistory("app", "1:failed")
	e.WantDid("create", "configmaps", 0)
}

func TestAChartIsFetchedOnceWhileItsDependenciesStillRun(t *testing.T) {
	t.Parallel()
	e, repo := newTeam(t), testrepo.HTTP(t, testrepo.Options{})
	e.worker()
	chart := repo.Publish(testrepo.Files("web", "1.0.0"))
	e.Stack(fmt.Sprintf(`releases:
  - {name: api, chart: ./app, values: [{migration: {enabled: true, outcome: hold}}]}
  - {name: web, chart: web, repo: %q, needs: [api]}`, repo.URL))
	deploy := e.job.Start("deploy", "-o", "json")
	e.AwaitRunning(migration)
	e.Eventually("the chart is fetched", func() bool { return repo.Requests(chart.FileName()) > 0 })
	e.Finish(migration, true)
	deploy.Wait().Exits(0).Phases("api:deployed web:deployed")
	require.Equal(t, 1, repo.Requests(chart.FileName()))
}
