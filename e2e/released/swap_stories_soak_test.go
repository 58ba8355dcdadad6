//go:build soak

package released_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/testing/testreceiver"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

const (
	installed  = "1:deployed"
	rolledBack = "1:superseded 2:failed 3:deployed"

	heldRollbackHook = "values: [{migration: {enabled: true, events: pre-rollback, outcome: hold}}]"
)

func storiesOf(v version) map[string]func(*story) {
	stories := map[string]func(*story){
		"hook":               inHook,
		"readiness":          waitingForReadiness,
		"failure-pause":      pausedAfterFailure,
		"rollback":           inOwnRollback,
		"one-failed":         withOneReleaseFailed,
		"approval":           atApproval,
		"approved-ahead":     withLaterWaveApproved,
		"cancel":             cancelledWithNoWorker,
		"by-hand":            startedByHand,
		"drift":              withDriftSchedule,
		"finished":           finished,
		"hotfix":             withHotfixMeanwhile,
		"reinstall":          withReinstallMeanwhile,
		"rescue":             withRescueFromDestroyMeanwhile,
		"new-input":          withNewInputMeanwhile,
		"cancelled-rollback": inRollbackAfterCancel,
	}
	if v == v1 {
		return stories
	}
	maps.Copy(stories, map[string]func(*story){
		"skipped-ahead":    withReleaseSkippedAhead,
		"pause":            pausedByOrder,
		"release-soak":     inReleasesSoak,
		"wave-soak":        inWavesSoak,
		"freeze":           inFreeze,
		"correction":       inDriftCorrectionWithHotfixMeanwhile,
		"soak-edit":        inReleasesSoakWithEditMeanwhile,
		"wave-hotfix":      inWavesSoakWithHelmMeanwhile,
		"rollback-order":   rolledBackWithNoWorker,
		"undoing":          inUndoing,
		"message":          withUndeliveredMessage,
		"finished-message": finishedWithUndeliveredMessage,
		"drift-message":    withDriftToldOf,
	})
	return stories
}

func inHook(s *story) {
	s.Stack(defaults + `releases:
  - {name: db, values: [{migration: {enabled: true}}]}
  - {name: app, needs: [db], ` + heldMigration + `}
  - {name: web, needs: [app], test: true, values: [{test: {enabled: true}}]}`)
	s.deploy(onEU)
	s.AwaitRunning(migration)

	s.swapWorkers()
	s.Finish(migration, true)
	s.end().Exits(0).Phases("db:deployed app:deployed web:deployed")
	for _, name := range []string{"db", "app", "web"} {
		s.WantHistory(name, installed)
	}
	s.WantDid("create", "jobs", 2)

	var listed []api.RunStatus
	s.Eventually("the run is listed as deployed", func() bool {
		s.Check(json.Unmarshal([]byte(s.Must("runs", "--stack", s.Namespace, "-o", "json").Stdout), &listed))
		return len(listed) > 0 && listed[0].Phase == api.PhaseDeployed
	})
	require.Len(s.T, listed, 1)
}

func waitingForReadiness(s *story) {
	s.Stack(defaults + "releases: [{name: app, values: [{outcome: hold, migration: {enabled: true}}]}]")
	s.deploy(onEU).Await("waiting for Deployment")

	s.swapWorkers()
	s.Finish("app=app", true)
	s.end().Exits(0).Phases("app:deployed")
	s.WantHistory("app", installed)
	s.WantDid("create", "jobs", 1)
}

func pausedAfterFailure(s *story) {
	s.Stack(defaults + "releases: [{name: app}]")
	s.old.Must("deploy", onEU)
	s.Stack(defaults + "releases: [{name: app, onUpgradeFailure: pause, " + failedMigration + "}]")
	s.deploy(onEU).Await("paused until")

	s.swapWorkers()
	s.awaitStatus(api.PhasePaused, "Job/app-migrate")
	s.WantHistory("app", "1:deployed 2:failed")
	s.Must("remediate", s.Namespace+"/app", onEU, "--action", "rollback")
	s.end().Exits(1).Phases("app:rolled-back")
	s.WantHistory("app", rolledBack)
	s.WantDid("create", "jobs", 1)
}

func inOwnRollback(s *story) {
	s.Stack(defaults + "releases: [{name: app, " + heldRollbackHook + "}]")
	s.old.Must("deploy", onEU)
	s.Stack(defaults + `releases:
  - name: app
    onUpgradeFailure: rollback
    values: [{message: two, migration: {enabled: true, events: post-upgrade, outcome: fail, generateName: true}}]`)
	s.deploy(onEU)
	s.Eventually("the rollback has begun", func() bool { return len(s.Records("app")) == 3 })
	s.AwaitRunning(migration)

	s.swapWorkers()
	s.Finish(migration, true)
	s.end().Exits(1).Phases("app:rolled-back")
	s.WantHistory("app", rolledBack)
	s.WantDid("create", "jobs", 2)
	require.Equal(s.T, "hello", s.Message("app"))
}

func withOneReleaseFailed(s *story) {
	s.Stack(defaults + `releases:
  - {name: broken, ` + failedMigration + `}
  - {name: web, needs: [broken]}
  - {name: app, ` + heldMigration + `}`)
	s.deploy(onEU).Await("broken: failed")
	s.AwaitRunning(migration)

	s.swapWorkers()
	s.Finish(migration, true)
	result := s.end().Exits(1).Phases("broken:failed web:blocked app:deployed")
	require.Contains(s.T, result.Release("broken").Message, "Job/broken-migrate")
	s.WantHistory("broken", "1:failed")
	s.WantHistory("web", "")
	s.WantHistory("app", installed)
	s.WantDid("create", "jobs", 2)
}

func atApproval(s *story) {
	releases := "releases: [{name: app, values: [{migration: {enabled: true}}]}]"
	s.Stack(defaults + releases + production(s.Env, "approval: {waves: [2]},", "app"))
	s.deploy("-e", "production").Await("wave 2 waits for approval")

	s.swapWorkers()
	s.awaitStatus(api.PhaseWaiting, "wave 2 waits for approval")
	inUS(s.Env).WantHistory("app", "")
	s.Must("approve", s.run, "--by", "bob")
	result := s.end().Exits(0).Phases("app:deployed app:deployed")
	s.wantOrders(result, "approve:bob")
	s.wantOnBoth("app", installed, 1)
}

// wantOnBoth checks a release's history, and the number of Jobs, on each cluster.
func (s *story) wantOnBoth(release, history string, jobs int) {
	s.T.Helper()
	s.WantHistory(release, history)
	s.WantDid("create", "jobs", jobs)
	inUS(s.Env).WantHistory(release, history)
	inUS(s.Env).WantDid("create", "jobs", jobs)
}

func (s *story) approveSecondWaveAhead() {
	releases := "releases: [{name: db}, {name: app, needs: [db]}]"
	s.Stack(defaults + releases + production(s.Env, "approval: {waves: [1, 2]},", "db", "app"))
	s.deploy("-e", "production").Await("wave 1 waits for approval")
	s.old.Must("approve", s.run, "--wave", "2", "--by", "ada")
}

func (s *story) approveFirstWave() {
	s.T.Helper()
	// The notice of the last order takes the place of the run's message, but not of its clusters'.
	s.awaitStatus(api.PhaseWaiting, "helmflow approve "+s.run)
	s.WantHistory("db", "")
	s.Must("approve", s.run, "--wave", "1", "--by", "bob")
}

func withLaterWaveApproved(s *story) {
	s.approveSecondWaveAhead()

	s.swapWorkers()
	s.approveFirstWave()
	result := s.end().Exits(0).Phases("db:deployed app:deployed db:deployed app:deployed")
	s.wantOrders(result, "approve:ada approve:bob")
	s.wantOnBoth("app", installed, 0)
}

func withReleaseSkippedAhead(s *story) {
	s.approveSecondWaveAhead()
	s.old.Must("remediate", s.run, "--cluster", "us", "--release", "db", "--action", "skip", "--by", "eve")

	s.swapWorkers()
	s.approveFirstWave()
	result := s.end().Exits(0).Phases("db:deployed app:deployed db:skipped app:deployed")
	s.wantOrders(result, "approve:ada force-remediate:eve approve:bob")
	inUS(s.Env).WantHistory("db", "")
	s.wantOnBoth("app", installed, 0)
}

func pausedByOrder(s *story) {
	s.Stack(defaults + "releases: [{name: app, " + heldMigration + "}, {name: web, needs: [app]}]")
	deploy := s.deploy(onEU)
	s.AwaitRunning(migration)
	s.old.Must("pause", s.run, "--by", "ada")
	s.Finish(migration, true)
	deploy.Await("app: deployed")

	s.swapWorkers()
	s.awaitStatus(api.PhasePaused, "ada")
	resumed := time.Now()
	s.Must("resume", s.run, "--by", "bob")
	result := s.end().Exits(0).Phases("app:deployed web:deployed")
	s.wantOrders(result, "pause:ada resume:bob")
	require.True(s.T, result.Release("web").StartedAt.After(resumed), "web has started during the pause")
	s.WantHistory("app", installed)
	s.WantHistory("web", installed)
	s.WantDid("create", "jobs", 1)
}

func cancelledWithNoWorker(s *story) {
	s.Stack(defaults + "releases: [{name: app, " + heldMigration + "}, {name: web, needs: [app]}]")
	s.deploy(onEU)
	s.AwaitRunning(migration)

	s.stopOldWorkers()
	cancel := s.old.Start("cancel", s.run, "--by", "ada")
	cancel.Await("Cancelling in the run")
	cancel.Kill()
	s.startTodaysWorkers()
	result := s.end().Exits(3).Phases("app:cancelled web:cancelled")
	s.wantOrders(result, "cancel:ada")
	s.WantHistory("app", "1:failed")
	s.WantHistory("web", "")
	s.WantDid("create", "jobs", 1)
}

// startedByHand does what docs/go-api.md shows under "Without helmflow".
func startedByHand(s *story) {
	repo := testrepo.HTTP(s.T, testrepo.Options{})
	repo.PublishDir(filepath.Join(s.Dir, "app"))
	id := "release/eu/" + s.Namespace + "/app"
	options := client.StartWorkflowOptions{ID: id, TaskQueue: "helmflow/eu"}
	_, err := s.swap.temporal.ExecuteWorkflow(s.T.Context(), options, "helmflow.Release", map[string]any{
		"name":      "app",
		"namespace": s.Namespace,
		"chart":     map[string]string{"repo": repo.URL, "ref": "app", "version": "1.x"},
		"values":    []map[string][]byte{{"data": []byte("migration: {enabled: true, outcome: hold}")}},
		"timeout":   "1h",
	})
	s.Check(err)
	s.AwaitRunning(migration)

	s.swapWorkers()
	s.Finish(migration, true)
	s.awaitCompleted(id)
	var status api.ReleaseStatus
	s.Check(s.swap.temporal.GetWorkflow(s.T.Context(), id, "").Get(s.T.Context(), &status))
	require.Equal(s.T, api.PhaseDeployed, status.Phase)
	s.WantHistory("app", installed)
	s.WantDid("create", "jobs", 1)
}

func (s *story) edit(message string) {
	s.Kubectl("patch", "configmap", "app", "-p", `{"data":{"message":"`+message+`"}}`)
}

func withDriftSchedule(s *story) {
	wantEditCorrected := func() {
		s.edit("edited")
		s.Eventually("the edit is corrected", func() bool { return s.Message("app") == "hello" })
	}
	s.Stack(defaults + "releases: [{name: app, drift: {mode: correct}}]")
	s.old.Must("deploy", onEU)
	s.old.Must("drift", onEU, "--every", "5s")
	wantEditCorrected()

	s.swapWorkers()
	// The first correction may come from a check that the old workers have begun.
	wantEditCorrected()
	wantEditCorrected()
	s.WantHistory("app", installed)
	s.Must("drift", onEU, "--remove")
}

func finished(s *story) {
	s.Stack(defaults + failingReleases)
	run := s.old.Run("deploy", onEU, "-o", "json").Exits(1).Status().ID
	before := s.Must("status", run, "-o", "json").Status()
	// An open run shows when today's workers have done their restarts.
	s.Stack(defaults + "releases: [{name: slow, values: [{outcome: hold}]}]")
	s.deploy(onEU).Await("waiting for Deployment")

	s.swapWorkers()
	s.Finish("app=slow", true)
	s.end().Exits(0)
	after := s.Run("status", run, "--watch", "-o", "json").Exits(1).Phases("db:failed app:blocked docs:deployed")
	require.Equal(s.T, before, after.Status())
	s.Must("runs", "--stack", s.Namespace, "--phase", "failed").Says(run)
	s.WantHistory("db", "1:failed")
	s.WantDid("create", "jobs", 1)
}

func inReleasesSoak(s *story) {
	health := startHealth(s.Env)
	s.Stack(defaults + health.declaration() + `releases:
  - {name: app, values: [{migration: {enabled: true}}], ` + soak + `}
  - {name: web, needs: [app]}
environments: {production: {clusters: [{name: eu}]}}`)
	s.deploy("-e", "production")
	health.awaitSample(s.Env, "eu", "old")

	s.swapWorkers()
	health.awaitSample(s.Env, "eu", "old")
	s.WantHistory("web", "")
	health.set("eu", "old", true)
	s.end().Exits(0).Phases("app:deployed web:deployed")
	s.Must("list", "-e", "production", "-l", "name=app").Says("deployed, verified")
	s.WantHistory("app", installed)
	s.WantDid("create", "jobs", 1)
}

func inWavesSoak(s *story) {
	health := startHealth(s.Env)
	health.set("us", "old", true)
	releases := "releases: [{name: app, values: [{migration: {enabled: true}}]}]"
	s.Stack(defaults + health.declaration() + releases + production(s.Env, "rollout: {"+soak+"},", "app"))
	s.deploy("-e", "production")
	health.awaitSample(s.Env, "eu", "old")

	s.swapWorkers()
	health.awaitSample(s.Env, "eu", "old")
	inUS(s.Env).WantHistory("app", "")
	health.set("eu", "old", true)
	s.end().Exits(0).Phases("app:deployed app:deployed")
	s.Must("list", "-e", "production", onEU).Says("deployed, verified")
	s.wantOnBoth("app", installed, 1)
}

func inFreeze(s *story) {
	s.Stack(defaults + "releases: [{name: app}]")
	s.old.Must("freeze", onEU, "--reason", "incident 4711", "--until", "2h")
	s.deploy(onEU).Await("incident 4711")

	s.swapWorkers()
	s.awaitStatus(api.PhaseWaiting, "incident 4711")
	s.WantHistory("app", "")
	s.Must("unfreeze", onEU)
	s.end().Exits(0).Phases("app:deployed")
	s.WantHistory("app", installed)
}

func inUndoing(s *story) {
	failInSecondWave(s.old, heldRollbackHook)
	s.deploy("-e", "production", "--var", "tag=new")
	inUS(s.Env).AwaitRunning(migration)
	inUS(s.Env).Finish(migration, true)
	s.AwaitRunning(migration)
	inUS(s.Env).WantHistory("app", rolledBack)

	s.swapWorkers()
	s.Finish(migration, true)
	result := s.end().Exits(1).Phases("db:unchanged app:rolled-back db:unchanged app:rolled-back")
	require.Equal(s.T, api.PhaseRolledBack, result.Status().Phase)
	require.Contains(s.T, result.Status().Message, "the check healthy has failed")
	s.wantOnBoth("app", rolledBack, 1)
	s.wantOnBoth("db", installed, 1)
	require.Equal(s.T, "old", s.Message("app"))
	s.Run("deploy", "-e", "production", "--var", "tag=new").Exits(1).Says("was rejected")
}

const toWebhook = "notify: [{webhook: {urlEnv: HOOK, secretEnv: KEY}}]\n"

// startWebhook gives the released program the variables that toWebhook names.
func (s *story) startWebhook() *testreceiver.Server {
	webhook := testreceiver.Start(s.T)
	s.old = s.old.With("HOOK="+webhook.URL+"/hook", "KEY="+testreceiver.Key)
	return webhook
}

// refuseAfterFirstMessage returns a function that waits for a refusal, and gives the ID of the message.
func (s *story) refuseAfterFirstMessage(webhook *testreceiver.Server) (awaitRefusal func() string) {
	var mu sync.Mutex
	var refused string
	webhook.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if len(webhook.Got("webhook")) == 0 {
			return false
		}
		mu.Lock()
		defer mu.Unlock()
		refused = r.Header.Get("webhook-id")
		w.Header().Set("Retry-After", "3")
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	})
	lastRefused := func() string {
		mu.Lock()
		defer mu.Unlock()
		return refused
	}
	return func() string {
		s.Eventually("a message is refused", func() bool { return lastRefused() != "" })
		return lastRefused()
	}
}

func withUndeliveredMessage(s *story) {
	webhook := s.startWebhook()
	awaitRefusal := s.refuseAfterFirstMessage(webhook)
	s.Stack(defaults + toWebhook + "releases: [{name: app, " + heldMigration + "}]")
	s.old = s.old.With("HELMFLOW_ACTOR=ada")
	s.deploy(onEU, "--override", "hotfix for 4711")
	s.AwaitRunning(migration)
	undelivered := awaitRefusal()

	s.stopOldWorkers()
	webhook.Intercept(nil)
	s.startTodaysWorkers()
	s.Finish(migration, true)
	s.wantOrders(s.end().Exits(0), "override:ada")
	s.awaitCompleted("notify/" + s.run)
	require.Equal(s.T, "started override succeeded", webhook.Kinds("webhook"))
	got := webhook.Got("webhook")
	require.Equal(s.T, undelivered, got[1].ID)
	require.NotContains(s.T, []string{got[0].ID, got[1].ID}, got[2].ID)
	s.WantHistory("app", installed)
	s.WantDid("create", "jobs", 1)
}

func finishedWithUndeliveredMessage(s *story) {
	webhook := s.startWebhook()
	awaitRefusal := s.refuseAfterFirstMessage(webhook)
	s.Stack(defaults + toWebhook + "releases: [{name: app}]")
	run := s.old.Must("deploy", onEU, "-o", "json").Status().ID
	undelivered := awaitRefusal()

	s.stopOldWorkers()
	webhook.Intercept(nil)
	s.startTodaysWorkers()
	s.awaitCompleted("notify/" + run)
	require.Equal(s.T, "started succeeded", webhook.Kinds("webhook"))
	require.Equal(s.T, undelivered, webhook.Got("webhook")[1].ID)
	s.WantHistory("app", installed)
}

func withDriftToldOf(s *story) {
	webhook := s.startWebhook()
	// A worker that ends just after a delivery has not recorded it, so the message may come again under its ID.
	sameID := func(a, b testreceiver.Message) bool { return a.ID == b.ID }
	awaitMessages := func(count int) []testreceiver.Message {
		var got []testreceiver.Message
		s.Eventually("the webhook has been told", func() bool {
			got = slices.CompactFunc(webhook.Got("webhook"), sameID)
			return len(got) >= count
		})
		return got
	}
	s.Stack(defaults + `notify: [{events: [drift], webhook: {urlEnv: HOOK, secretEnv: KEY}}]
releases: [{name: app, drift: {mode: warn}}]`)
	s.old.Must("deploy", onEU)
	s.edit("edited")
	s.old.Must("drift", onEU, "--every", "5s")
	awaitMessages(1)

	s.swapWorkers()
	s.edit("hello")
	got := awaitMessages(2)
	require.Len(s.T, got, 2)
	require.Contains(s.T, got[1].Text, "Mended")
	s.Must("drift", onEU, "--remove")
}
