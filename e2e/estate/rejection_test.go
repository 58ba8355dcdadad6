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
	s.Must("plan", "-e", "production", "--var", "tag=v2").Says("a deploy will be refused")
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
	require.Contains(t, row, "/new (it has no earlier good revision")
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
