package released_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

// These tests read the samples of what v1 does not store.

func TestStoredRevisionsSayWhoMadeThemFromWhatAndCanBePromoted(t *testing.T) {
	t.Parallel()
	s := restored(t, v2, "promotion")
	repo := s.serveRemoteChart()
	repo.Publish(testrepo.Files("remote", "1.1.0"))
	repoVar := "--var=repo=" + repo.URL
	lock := "--lock=" + s.path("promotion.lock")

	s.Must("plan", "-e", "staging", "--exit-code", lock, repoVar, "--set", "flagged:message=set")
	s.Must("list", "-e", "staging").Says("tag=1.5.0", "remote-1.0.0", "ada")
	s.Must("list", "-e", "staging", "-o", "json").Says("1a2b3c")
	s.Must("status", s.id("local")).Says("hotfix for 4711", "bob", "looks healthy")
	s.wantNoWrites()

	s.Run("deploy", "-e", "production", "--from", "staging", repoVar).Exits(2).Says("flagged", "--set")
	s.Must("deploy", "-e", "production", "--from", "staging", repoVar, "-l", "name!=flagged").Says("remote-1.0.0")
	production := s.With()
	production.Namespace = "v2-production"
	require.Equal(t, "1.5.0", production.Message("local"))
	require.Equal(t, "1.5.0", production.Message("tagged"))
	unchanged := s.Must("deploy", "-e", "production", lock, repoVar, "-l", "name!=flagged", "-o", "json")
	unchanged.Phases("local:unchanged remote:unchanged tagged:unchanged")

	s.Write("tagged.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}")
	s.Run("deploy", "-e", "production", lock, repoVar).Exits(2).Says("promotion.lock", "tagged")
}

func TestStoredServerSideReleasesAreUnchangedAndUpgradeWithNoConflict(t *testing.T) {
	t.Parallel()
	s := restored(t, v2, "server-side")
	s.Must("deploy", "-o", "json").Phases("helm3:unchanged helm4:unchanged")
	s.Must("drift", "--exit-code")
	s.wantNoWrites()

	const next = "message=next,extra=false"
	s.Must("deploy", "--set", "helm3:"+next, "--set", "helm4:"+next)
	for _, name := range []string{"helm3", "helm4"} {
		require.JSONEq(t, `{"message": "next"}`, s.Kubectl("get", "configmap", name, "-o", "jsonpath={.data}"))
		managers := s.Kubectl("get", "configmap", name, "-o", "jsonpath={.metadata.managedFields[*].operation}")
		require.Equal(t, "Apply", managers)
	}
}

func TestTheStoredVerdictsOfReleasesSoaksHold(t *testing.T) {
	t.Parallel()
	s := restored(t, v2, "soaks")
	s.Must("list", "-l", "name=verified").Says("deployed, verified")
	s.Must("list", "-l", "name=due").NeverSays("deployed, verified", "rejected")
	s.Must("list", "-l", "name=rejected").Says(", rejected")
	s.Must("deploy", "-l", "name=verified", "-o", "json").Phases("verified:unchanged")
	s.wantNoWrites()

	// The check would pass now.
	refused := s.Run("deploy", "-l", "name=rejected", "--var", "tag=bad", "-o", "json").Exits(1)
	require.Equal(t, api.ReasonRejected, refused.Release("rejected").Reason)
	refused.Says("the check journey has failed")
	s.WantDid("create", "jobs", 0)

	// Only a revision that was made to be soaked is rejected for failing that.
	s.Run("deploy", "-l", "name=due", "--var", "outcome=fail").Exits(1)
	s.Must("list", "-l", "name=due").Says(", rejected")
	require.Len(t, s.Records("due"), 1)
}

func TestAStoredRejectionOfAWaveRefusesThatSetOfChanges(t *testing.T) {
	t.Parallel()
	s := restored(t, v2, "waves")
	s.Env = s.With("HELMFLOW_ENVIRONMENT=production")
	s.Must("list").Says("deployed, verified")
	s.Must("deploy", "-o", "json").Phases("api:unchanged web:unchanged")
	s.wantNoWrites()

	// The check would pass now.
	refused := s.Run("deploy", "--var", "api=bad", "--var", "web=bad", "-o", "json").Exits(1)
	require.Equal(t, api.ReasonRejected, refused.Release("api").Reason)
	s.WantHistory("api", "1:superseded 2:failed 3:deployed")
	s.WantHistory("web", "1:superseded 2:failed 3:deployed")

	s.Must("deploy", "--var", "api=mended", "--var", "web=bad", "-o", "json").Phases("api:deployed web:deployed")
}

func TestStoredFreezesHoldUntilTheyAreLifted(t *testing.T) {
	t.Parallel()
	s := restored(t, v2, "freezes")
	s.Env = s.With("HELMFLOW_ENVIRONMENT=production")
	change := func(name string) harness.Result {
		return s.Run("deploy", "-l", "name="+name, "--set", name+":message=next", "--no-wait-for-window", "-o", "json")
	}
	reasons := map[string]string{"frozen": "incident 4711", "timed": "moving the database", "named": "audit"}
	for name, reason := range reasons {
		held := change(name).Exits(3).Says(reason, "ada")
		require.Equal(t, api.ReasonHeld, held.Release(name).Reason)
		s.WantHistory(name, "1:deployed")
	}
	s.Must("status", s.id("timed")).Says("2120-01-0")
	change("free").Exits(0)

	s.Must("unfreeze")
	for name := range reasons {
		change(name).Exits(0)
	}
}

func TestAStoredIncidentIsMendedOnce(t *testing.T) {
	t.Parallel()
	s := restored(t, v2, "incident")
	slack := s.startSlack()
	s.Must("deploy")
	s.Must("deploy")
	got := slack.Got("slack")
	require.Len(t, got, 1)
	require.Regexp(t, `(?s)^Mended.*with the run incident-\d{4}-\d{6}`, got[0].Text)
}

func TestStoredLogsPrintAndAreAddedTo(t *testing.T) {
	t.Parallel()
	s := restored(t, v2, "logs")
	lines := s.Cluster.LogLines()
	s.Must("logs", s.id("app")).Says("pre-install Pod/app-migrate", "test Pod/app-test").Says(lines...)
	s.Must("deploy", "--set", "app:message=next")
	s.Must("logs", s.id("app"), "--revision", "1").Says("pre-install Pod/app-migrate").Says(lines...)
	s.Must("logs", s.id("app"), "--revision", "2").Says("pre-upgrade Pod/app-migrate")
}

func TestAStoredPendingRevisionAndItsLockAreResumed(t *testing.T) {
	t.Parallel()
	s := restored(t, v2, "killed")
	s.WantHistory("app", "1:failed 2:pending-install")
	s.Kubectl("patch", "configmap", "app", "-p", `{"data":{"ready":"yes"}}`)
	s.Must("deploy", "-o", "json").Phases("app:deployed")
	s.WantHistory("app", "1:failed 2:deployed")
	s.WantDid("create", "pods", 0)
}

func TestAStoredBundleHasItsSoaksAndChecks(t *testing.T) {
	t.Parallel()
	stack := openBundle(t, v2, "checks-bundles.json").Stack
	require.Equal(t, api.Duration(2*time.Second), stack.Soak.For)
	require.Contains(t, stack.Soak.Checks[0].Job, "kind: Job")

	app := stack.Releases[0]
	require.EqualValues(t, 4, app.HelmVersion)
	require.True(t, app.ForceConflicts)
	require.Equal(t, new(false), app.PostRenderHooks)
	require.Equal(t, []string{"message"}, app.RequiredValues)
	require.Equal(t, 2, app.Soak.Failures)
	require.Equal(t, 9, app.Soak.Unknowns)

	errors, smoke := app.Soak.Checks[0], app.Soak.Checks[1]
	require.Equal(t, "vector(0)", errors.Prometheus.Query)
	require.Equal(t, "result < 0.01", errors.Pass)
	require.Equal(t, api.Duration(time.Second), errors.Every)
	require.NotEmpty(t, smoke.HTTP.URL)
	require.Equal(t, "from-the-vault", smoke.Access.Token)
}

func TestAStoredRolloutOpensWithItsOrders(t *testing.T) {
	t.Parallel()
	e, _ := unpackState(t, v2)
	status := interruptedRun(e, "gated").Phases("later:interrupted").Status()
	require.Len(t, status.Orders, 1)
	require.Equal(t, "hotfix for 4711", status.Orders[0].Reason)
}
