package estate_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testprometheus"
)

// checked writes a stack whose check reads errors{cluster, tag}. db never changes, and api has the tag as its message.
func (s *estate) checked(prometheus *testprometheus.Server, api, rollout string) {
	s.Stack(`vars: {tag: v1}
checks:
  errors:
    prometheus: {url: "` + prometheus.URL + `", query: 'errors{cluster="$(helmflow.cluster)", tag="$(vars.tag)"}'}
    pass: result < 0.01
    every: 1s
releases:
  - {name: db, chart: ./app}
  - {name: api, chart: ./app, needs: [db], values: [{message: $(vars.tag)}], ` + api + `}
  - {name: web, chart: ./app, needs: [api], values: [{message: $(vars.tag)}]}
environments:
  staging: {clusters: [{name: eu}]}
  production:
    rollout: {` + rollout + `}
    clusters: [{name: us}, {name: asia, wave: 2}]`)
}

func errorRates(t *testing.T, rates ...string) *testprometheus.Server {
	prometheus := testprometheus.Start(t)
	for _, rate := range rates {
		parts := strings.Fields(rate)
		prometheus.Set(`errors{cluster="`+parts[0]+`",tag="`+parts[1]+`"}`, parts[2])
	}
	return prometheus
}

func (s *estate) deployTag(environment, tag string, more ...string) *harness.Process {
	return s.Start(append([]string{"deploy", "-e", environment, "--var", "tag=" + tag, "-o", "json"}, more...)...)
}

func TestAReleaseIsVerifiedOrRejectedByItsSoakAndTheClusterRemembers(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu us asia", func(t *testing.T, s *estate) {
		s.checked(errorRates(t, "eu v1 0", "eu v2 0.31", "eu v3 NaN"), "soak: {for: 2s, checks: [errors], unknowns: 2}, onUpgradeFailure: rollback", "")
		s.Must("plan", "-e", "staging").Says("check errors now: pass (result 0)")
		first := s.deployTag("staging", "v1").Wait().Exits(0)
		require.Contains(t, first.Release("api").Message, "verified by a soak of 2s")
		require.False(t, first.Release("web").StartedAt.Before(first.Release("api").FinishedAt))
		require.Empty(t, s.deployTag("staging", "v1").Wait().Exits(0).Phases("db:unchanged api:unchanged web:unchanged").Release("api").Message)

		failed := s.deployTag("staging", "v2").Wait().Exits(1).Phases("db:unchanged api:rolled-back web:blocked").Says("the check errors has failed: result 0.31")
		require.Equal(t, api.ReasonSoak, failed.Release("api").Reason)
		s.Env = s.NewMachine()
		require.Equal(t, api.ReasonRejected, s.deployTag("staging", "v2").Wait().Exits(1).Says("result 0.31", "--redeploy").Release("api").Reason)
		s.wantHistories("api", "1:superseded 2:failed 3:deployed", "", "")
		s.Must("list", "-e", "staging", "-l", "name=api").Says("deployed, verified", "tag=v1")

		unknown := s.deployTag("staging", "v3")
		unknown.Await("the check errors is unknown, 2 times in a row: result NaN")
		require.Equal(t, api.PhasePaused, s.Must("status", unknown.RunID(), "-o", "json").Status().Phase)
		s.Must("remediate", unknown.RunID(), "--release", "api", "--action", "skip")
		unknown.Wait().Exits(0).Phases("db:unchanged api:skipped web:deployed")
		s.Run("deploy", "-e", "production", "--from", "staging").Exits(2).Says("/api on eu has not been verified")
	})
}

func TestABadVersionIsUndoneOnEveryWave(t *testing.T) {
	t.Parallel()
	inBothModes(t, "us asia", func(t *testing.T, s *estate) {
		prometheus := errorRates(t, "us v1 0", "asia v1 0", "us v2 0", "asia v2 0.31")
		s.checked(prometheus, "", "soak: {for: 2s, checks: [errors]}, onFailure: rollback")
		s.wantClusters(s.deployTag("production", "v1").Wait().Exits(0).Says("verified by a soak"), "us:deployed asia:deployed")
		s.deployTag("production", "v1").Wait().Exits(0).NeverSays("soak")

		undone := s.deployTag("production", "v2").Wait().Exits(1)
		s.wantClusters(undone, "us:rolled-back asia:rolled-back")
		undone.Phases("db:unchanged api:rolled-back web:rolled-back db:unchanged api:rolled-back web:rolled-back")
		require.Equal(t, api.PhaseRolledBack, undone.Status().Phase)
		require.Equal(t, "on asia, the check errors has failed: result 0.31", undone.Status().Message)
		require.Equal(t, undone.Status(), s.Run("status", undone.Status().ID, "-o", "json").Status())
		// Last wave first, and dependents first.
		releases := undone.Status().Releases
		require.True(t, releases[5].FinishedAt.Before(releases[4].FinishedAt) && releases[4].FinishedAt.Before(releases[2].FinishedAt))

		s.Env = s.NewMachine()
		s.deployTag("production", "v2").Wait().Exits(1).Says("was rejected")
		const back = "1:superseded 2:failed 3:deployed"
		s.wantHistories("api", "", back, back)
		s.wantHistories("db", "", "1:deployed", "1:deployed")
		require.Equal(t, "v1 v1", s.on["us"].Message("web")+" "+s.on["asia"].Message("api"))

		prometheus.Set(`errors{cluster="asia",tag="v2"}`, "0")
		s.wantClusters(s.deployTag("production", "v2", "--redeploy").Wait().Exits(0), "us:deployed asia:deployed")
	})
}

func TestAWaveWithNoDataPausesUntilAPersonDecides(t *testing.T) {
	t.Parallel()
	inBothModes(t, "us asia", func(t *testing.T, s *estate) {
		prometheus := errorRates(t, "asia v1 0", "us v2 0")
		s.checked(prometheus, "", "soak: {for: 1s, checks: [errors], unknowns: 1}, onFailure: rollback")
		deploy := s.deployTag("production", "v1")
		deploy.Await("is unknown, 1 times in a row: no data")
		s.Eventually("the run is listed as paused", func() bool { return strings.Contains(s.Must("runs").Stdout, "paused") })
		prometheus.Set(`errors{cluster="us",tag="v1"}`, "0")
		s.Must("resume", deploy.RunID())
		deploy.Wait().Exits(0)

		deploy = s.deployTag("production", "v2")
		deploy.Await("no data; paused until")
		s.Must("remediate", deploy.RunID(), "--action", "rollback", "--by", "ada")
		s.wantClusters(deploy.Wait().Exits(1).Says("rolled back by ada"), "us:rolled-back asia:rolled-back")
	})
}

func TestASoakCatchesRestartsAndRunsItsJobOnce(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	var asked atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer hunter2-token" {
			asked.Add(1)
			_, _ = w.Write([]byte(`{"ok": true}`))
		}
	}))
	defer server.Close()
	s.Write("journey.yaml", `apiVersion: batch/v1
kind: Job
metadata: {name: journey}
spec: {backoffLimit: 0, template: {metadata: {labels: {check: journey}, annotations: {sim.helmflow.io/outcome: hold}}, spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}`)
	stack := func(message, soak string) {
		s.Stack(`checks:
  journey: {job: journey.yaml}
  smoke: {http: {url: "` + server.URL + `/healthz"}, pass: status == 200 && json.ok, every: 1s, auth: {tokenEnv: TOKEN}}
releases: [{name: api, chart: ./app, values: [{message: ` + message + `}], soak: ` + soak + `}]`)
	}
	eu := s.on["eu"].With("TOKEN=hunter2-token")
	stack("one", "{for: 1s, checks: [journey, smoke]}")
	eu.Must("validate", "-o", "yaml").NeverSays("hunter2")
	deploy := eu.Start("deploy")
	eu.Eventually("the HTTP check has passed", func() bool { return asked.Load() > 0 })
	deploy.Kill()
	deploy = eu.Start("deploy")
	eu.Finish("check=journey", true)
	deploy.Wait().Exits(0)
	eu.WantDid("create", "jobs", 1)
	eu.WantHistory("api", "1:deployed")

	stack("two", "{for: 1s, checks: [journey]}")
	deploy = eu.Start("deploy")
	eu.Finish("check=journey", false)
	deploy.Wait().Exits(1).Says("the check journey has failed", clusters[0].LogLines()[2])
	eu.Run("deploy").Exits(1).Says("was rejected")

	noJobIsLeft := func() { require.Empty(t, eu.Kubectl("get", "jobs", "-o", "name")) }
	noJobIsLeft()
	stack("overtaken", "{for: 1s, checks: [journey]}")
	overtaken := eu.Start("deploy")
	eu.Eventually("the Job is there", func() bool { return eu.Kubectl("get", "jobs", "-o", "name") != "" })

	stack("three", "{for: 20s}")
	deploy = eu.Start("deploy")
	overtaken.Wait().Says("superseded")
	noJobIsLeft()
	deploy.Await(`soak.*1\ds left`)
	eu.Kubectl("annotate", "pods", "-l", "app=api", "sim.helmflow.io/outcome=crash-loop")
	deploy.Wait().Exits(1).Says("Deployment/api has a container that has restarted")

	s.Stack(`checks: {journey: {job: journey.yaml}}
releases: [{name: web, chart: ./app}]
environments: {production: {rollout: {soak: {for: 1s, checks: [journey]}}, clusters: [{name: eu}]}}`)
	deploy = s.Start("deploy", "-e", "production")
	eu.Eventually("the wave's Job is there", func() bool { return eu.Kubectl("get", "jobs", "-o", "name") != "" })
	s.Must("cancel", deploy.RunID())
	deploy.Wait().Says("cancelled")
	noJobIsLeft()
}

func TestAPausedRunLetsStartedWorkFinishAndStartsNoMore(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu us", func(t *testing.T, s *estate) {
		s.Stack(`releases:
  - {name: db, chart: ./app, values: [{migration: {enabled: true, outcome: hold}}]}
  - {name: api, chart: ./app, needs: [db]}
environments: {production: {rollout: {maxParallel: 50%, maxFailures: 1}, clusters: [{name: eu}, {name: us}]}}`)
		deploy := s.Start("deploy", "-e", "production", "-o", "json")
		run := deploy.RunID()
		s.on["eu"].AwaitRunning("hook=db-migrate")
		s.Must("pause", run, "--by", "ada").Says("paused by ada")
		s.Eventually("the cluster's Stack has the order", func() bool { return strings.Contains(s.Must("status", run+"@eu").Stdout, "paused by ada") })
		s.on["eu"].Finish("hook=db-migrate", true)
		s.Eventually("the run is paused", func() bool { return s.Must("status", run, "-o", "json").Status().Phase == api.PhasePaused })
		s.wantHistories("db", "1:deployed", "", "")
		s.wantHistories("api", "", "", "")
		s.Must("resume", run)
		s.on["us"].Finish("hook=db-migrate", false)
		s.wantClusters(deploy.Wait().Exits(1).Says("tolerated"), "eu:deployed us:failed")
	})
}

func TestASoakPassesThoughOneNodeOfThreeIsLost(t *testing.T) {
	s := newShop(t)
	s.Chart("three", `{apiVersion: apps/v1, kind: Deployment, metadata: {name: api}, spec: {replicas: 3, selector: {matchLabels: {app: api}},
  template: {metadata: {labels: {app: api}}, spec: {containers: [{name: app, image: app}]}}}}`)
	s.asks(undoes+", "+oneWave, "name: api, chart: ./three")
	deploy := s.deployUpTo("eu")
	// This is all that the node controller does to the pods of a node that has gone silent.
	pod := strings.Fields(s.Kubectl("get", "pods", "-o", "name"))[0]
	s.Kubectl("patch", pod, "--subresource", "status", "-p", `{"status": {"conditions": [{"type": "Ready", "status": "False"}]}}`)
	s.Kubectl("wait", "deployment/api", "--for", "jsonpath={.status.availableReplicas}=2")
	s.answer("eu", healthy)
	deploy.Wait().Exits(0)
}
