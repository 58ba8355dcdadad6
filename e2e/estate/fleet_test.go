package estate_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

func TestAFleetTooLargeForOnePayloadIsFollowedAndOrderedLikeAnyRollout(t *testing.T) {
	t.Parallel()
	fleet := harness.Fleet{Clusters: 24, Releases: 1500, Present: 1, Gated: 3}
	e := harness.New(t).WithFleet(fleet)
	deploy := e.Start("deploy", "-e", "fleet", "-o", "json")
	run := deploy.RunID()
	deploy.Await("wave 2 waits for approval")
	e.Must("runs").Says(run, "waiting")
	e.Must("cancel", run, "--cluster", "c23").Says("The cluster c23 ended cancelled")
	e.Must("remediate", run, "--release", "r0", "--cluster", "c22", "--action", "skip")
	e.Must("approve", run)

	status := deploy.Wait().Exits(3).Status()
	require.Len(t, status.Releases, fleet.Clusters*fleet.Releases)
	for i, cluster := range status.Clusters {
		want := map[string]api.Phase{"c22": api.PhaseSkipped, "c23": api.PhaseCancelled}[cluster.Name]
		if want == "" {
			want = api.PhaseDeployed
		}
		require.Equal(t, want, cluster.Phase, "%+v", cluster)
		require.Equal(t, fmt.Sprintf("%s-c%d/r0 %s", e.Namespace, i, want), status.Releases[i*fleet.Releases].ID()+" "+string(status.Releases[i*fleet.Releases].Phase))
	}
	require.Equal(t, status, e.Run("status", run, "-o", "json").Status())
}

func TestAClusterThatIsDownAtTheStartHoldsNoOtherUpAndJoinsWhenItIsBack(t *testing.T) {
	t.Parallel()
	s, repo := newEstate(t), testrepo.HTTP(t, testrepo.Options{})
	s.share("eu", "us")
	repo.Publish(testrepo.Files("db", "1.0.0"))
	s.Stack(`releases: [{name: db, chart: db, repo: "` + repo.URL + `"}]
environments: {production: {clusters: [{name: us}, {name: eu}]}}`)
	s.on["us"].Proxy.Intercept(func(faultproxy.Request) faultproxy.Fault { return faultproxy.ConnectionReset() })
	deploy := s.Start("deploy", "-e", "production", "-o", "json")
	deploy.Await("us have not answered yet")
	s.Eventually("eu is deployed", func() bool { return s.on["eu"].History("db") == "1:deployed" })
	s.on["us"].Proxy.Intercept(nil)
	s.wantClusters(deploy.Wait().Exits(0), "us:deployed eu:deployed")
	s.wantHistories("db", "1:deployed", "1:deployed", "")
}
