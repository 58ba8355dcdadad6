package estate_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
)

func TestWhatALaterWaveHasRejectedReachesNoEarlierOne(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.checked(errorRates(t, "us v1 0", "asia v1 0", "us v2 0", "asia v2 0.31"), "maxHistory: 1", "soak: {for: 1s, checks: [errors]}")
	s.deployTag("production", "v1").Wait().Exits(0)
	failed := s.deployTag("production", "v2").Wait().Exits(1).Status()
	require.Equal(t, "wave 2 ended failed: on asia, the check errors has failed: result 0.31", failed.Message)
	s.deployTag("production", "v1").Wait().Exits(0)
	before := s.on["us"].History("api")
	again := s.deployTag("production", "v2").Wait().Exits(1)
	s.wantClusters(again, "us:blocked asia:failed")
	again.Phases("db:blocked api:blocked web:blocked db:blocked api:failed web:failed")
	require.Equal(t, api.ReasonRejected, again.Status().Releases[4].Reason)
	s.on["us"].WantHistory("api", before)
}

// A wave's soak cannot tell which of its changes is at fault.
func TestMendingOneOfTheChangesThatWereRejectedTogetherLetsAllShip(t *testing.T) {
	t.Parallel()
	s, prometheus := newEstate(t), errorRates(t, "us v1 0", "asia v1 0", "us v2 0", "asia v2 0.31")
	stack := func(api string) { s.checked(prometheus, api, "soak: {for: 1s, checks: [errors]}, onFailure: rollback") }
	stack("")
	s.deployTag("production", "v1").Wait().Exits(0)
	s.wantClusters(s.deployTag("production", "v2").Wait().Exits(1), "us:rolled-back asia:rolled-back")
	prometheus.Set(`errors{cluster="asia",tag="v2"}`, "0")
	s.Run("plan", "-e", "production", "--var", "tag=v2").Exits(1).Says("a deploy will be refused")
	stack("set: [extra=true]")
	s.Must("plan", "-e", "production", "--var", "tag=v2").NeverSays("refused")
	s.wantClusters(s.deployTag("production", "v2").Wait().Exits(0), "us:deployed asia:deployed")
	s.wantClusters(s.deployTag("production", "v2").Wait().Exits(0), "us:unchanged asia:unchanged")
}

func TestAnUndoingThatIsCutShortLeavesNoWaveVerified(t *testing.T) {
	t.Parallel()
	s, prometheus := newEstate(t), errorRates(t, "us v1 0", "asia v1 0", "us v2 0")
	deploy := s.stuckInItsSoak(prometheus)
	prometheus.Set(`errors{cluster="asia",tag="v2"}`, "1")
	s.on["asia"].AwaitRunning(rollbackHook)
	s.Must("cancel", deploy.RunID())
	require.Contains(t, deploy.Wait().Exits(1).Status().Clusters[0].Message, "NOT undone")
	s.Must("list", "-e", "production", "--cluster", "us", "-l", "name=api").Says("deployed, rejected")
}

func TestAnUndoingNamesWhatItCannotMakeGood(t *testing.T) {
	t.Parallel()
	s, prometheus := newEstate(t), errorRates(t, "us v2 1")
	stack := func(tag, state string) {
		s.Stack(`checks: {errors: {prometheus: {url: "` + prometheus.URL + `", query: 'errors{tag="` + tag + `"}'}, pass: result == 0, every: 1s}}
releases: [{name: api, chart: ./app, set: [message=` + tag + `]}, {name: new, chart: ./app, state: ` + state + `}, {name: gone, chart: ./app, state: absent}]
environments: {production: {rollout: {soak: {for: 1s, checks: [errors], unknowns: 1}, onFailure: rollback}, clusters: [{name: us}]}}`)
	}
	stack("v1", "absent")
	deploy := s.Start("deploy", "-e", "production")
	deploy.Await("paused until")
	s.Must("remediate", deploy.RunID(), "--action", "skip")
	deploy.Wait().Exits(0)
	stack("v2", "present")
	row := s.Run("deploy", "-e", "production", "-o", "json").Exits(1).Status().Clusters[0].Message
	require.Regexp(t, "/new: it has no earlier good revision; [^;]* --action uninstall;", row)
	require.Contains(t, row, "to revision 1, which no soak has verified")
	require.NotContains(t, row, "gone")
}

func TestAFailedSoakThatAPersonSkipsIsTriedAgainByTheNextRun(t *testing.T) {
	t.Parallel()
	s, prometheus := newEstate(t), errorRates(t, "eu v1 1")
	s.checked(prometheus, "soak: {for: 1s, checks: [errors]}, onInstallFailure: pause", "")
	deploy := s.deployTag("staging", "v1")
	deploy.Await("paused until")
	s.Must("remediate", deploy.RunID(), "--release", "api", "--action", "skip")
	deploy.Wait().Exits(0)
	prometheus.Set(`errors{cluster="eu",tag="v1"}`, "0")
	require.Contains(t, s.deployTag("staging", "v1").Wait().Exits(0).Release("api").Message, "verified")
	s.wantHistories("api", "1:deployed", "", "")
}

func TestARejectedVersionDoesNotShipAgainWhateverElseChangesOrIsSelected(t *testing.T) {
	s := newShop(t)
	stack := func(message, other string) {
		s.asks(undoes+", "+twoWaves, "name: api, set: [message="+message+"]", "name: web, set: [message="+message+"]", "name: db, set: [message="+other+"]")
	}
	stack("good", "one")
	s.deploy().Exits(0)
	stack("bad", "one")
	s.answer("eu", broken)
	s.wantClusters(s.deploy().Exits(1), "eu:rolled-back us:blocked")
	s.answer("eu", healthy)

	stack("bad", "two")
	for _, flags := range [][]string{nil, {"-l", "name=api"}, {"--cluster", "us"}, {"--cluster", "us", "-l", "name=web"}} {
		s.deploy(flags...).Exits(1).Says("rejected")
	}
	s.wantHistories("api", takenBack, installed, "")
	s.wantHistories("web", takenBack, installed, "")
	s.deploy("-l", "name=db").Exits(0)
}

func TestARejectionOutlastsHelmsWritesAndAnUninstall(t *testing.T) {
	s := newShop(t)
	s.asks(oneWave, "name: api, "+soaked)
	s.deploy().Exits(0)
	s.asks(oneWave, "name: api, set: [message=bad], "+soaked, "name: new, onInstallFailure: uninstall, "+soaked)
	s.answer("eu", broken)
	s.deploy().Exits(1)
	s.Helm("rollback", "api")
	s.answer("eu", healthy)
	before, again := s.History("api"), s.deploy().Exits(1)
	require.Equal(t, api.ReasonRejected, again.Release("api").Reason)
	require.Equal(t, api.ReasonRejected, again.Release("new").Reason)
	s.WantHistory("api", before)
	s.WantHistory("new", "")
}

func TestARunThatAPersonRollsBackInAPauseIsRejected(t *testing.T) {
	s := newShop(t)
	s.asks(twoWaves, "name: api")
	s.deploy().Exits(0)
	s.asks(twoWaves, "name: api, set: [message=bad, migration.enabled=true, migration.outcome=hold]")
	deploy := s.startDeploy()
	s.AwaitRunning("hook=api-migrate")
	s.Must("pause", deploy.RunID())
	s.Finish("hook=api-migrate", true)
	s.Eventually("the run is paused", func() bool { return s.Must("status", deploy.RunID(), "-o", "json").Status().Phase == api.PhasePaused })
	s.Must("remediate", deploy.RunID(), "--action", "rollback", "--by", "ada")
	deploy.Wait().Exits(1)
	s.deploy().Exits(1).Says("rejected", "ada")
	s.wantMessages("api", "hello", "hello")
}

func TestOneMachinesPassDoesNotEraseAnothersRejection(t *testing.T) {
	s := newShop(t)
	const soaks = "rollout: {" + soaked + "}, " + oneWave
	s.asks(soaks, "name: api")
	s.deploy().Exits(0)
	s.asks(soaks, "name: api, set: [message=bad]")
	passing := s.deployUpTo("eu")

	other := shopOf(&estate{Env: s.Env, on: s.on})
	other.asks(soaks, "name: api, set: [message=bad]")
	other.answer("eu", broken)
	other.deploy().Exits(1).Says("the check health has failed")

	s.answer("eu", healthy)
	require.NotZero(t, passing.Wait().Code)
	s.Must("list").Says("deployed, rejected")
	other.answer("eu", healthy)
	other.deploy().Exits(1).Says("was rejected")
}

func TestValuesFromADependencyThatWasUndoneMendNothing(t *testing.T) {
	s := newShop(t)
	stack := func(message string) {
		s.asks(undoes+", "+oneWave, "name: db, set: [message="+message+"]",
			"name: api, needs: [db], valuesFrom: [{configMap: db, key: message, targetPath: message}]",
			"name: web, set: [message="+message+"]")
	}
	stack("good")
	s.deploy().Exits(0)
	stack("bad")
	s.answer("eu", broken)
	s.deploy().Exits(1).Phases("db:rolled-back api:rolled-back web:rolled-back")
	s.answer("eu", healthy)
	s.deploy().Exits(1).Says("was rejected")
	s.deploy("-l", "name!=db").Exits(1).Says("was rejected")
	stack("mended")
	s.deploy().Exits(0)
}

func TestJobsThatGoClusterByClusterShareTheirRejectionsAndMends(t *testing.T) {
	s := newShop(t)
	stack := func(onEU string, releases ...string) {
		s.asks("rollout: {onFailure: pause, "+soaked+"}, clusters: [{name: eu, releases: {"+onEU+"}}, {name: us, wave: 2}]", releases...)
	}
	stack("", "name: api", "name: db")
	s.deploy().Exits(0)
	stack("", "name: api, set: [message=bad]")
	deploy := s.deployUpTo("eu", "--cluster", "eu", "--prune")
	s.Must("remediate", deploy.RunID(), "--action", "rollback")
	deploy.Wait().Exits(1)
	s.answer("eu", healthy)
	for _, flags := range [][]string{{"--cluster", "us", "--prune"}, {"--cluster", "us"}, nil} {
		s.deploy(flags...).Exits(1).Says("rejected")
	}
	stack("api: {set: [message=mended]}", "name: api, set: [message=bad]")
	s.deploy("--cluster", "us").Exits(0)
}

func TestAFailedSoakOfWhatHelmHasWrittenOverAnOpenChangeKeepsItFromLaterWaves(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+twoWaves, "name: db")
	s.deploy().Exits(0)
	s.asks(undoes+", "+twoWaves, "name: db, set: [message=bad]")
	s.deployUpTo("eu").Kill()
	s.Helm("upgrade", "db", "./app", "--reuse-values")
	s.answer("eu", broken)
	s.deploy("--cluster", "eu").Exits(1)
	s.answer("eu", healthy)
	s.deploy("--cluster", "us").Exits(1).Says("was rejected")
	s.deploy().Exits(1).Says("was rejected")
	s.wantMessages("db", "bad", "hello")
}

func TestAnUndoingNamesWhatANarrowerRunHasCommitted(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+twoWaves, "name: db")
	s.deploy().Exits(0)
	s.asks(undoes+", "+twoWaves, "name: db, set: [message=bad]")
	deploy := s.deployUpTo("us")
	s.NewMachine().Must("deploy", "--cluster", "eu")
	s.answer("us", broken)
	deploy.Wait().Exits(1).Says("has committed it since")
}
