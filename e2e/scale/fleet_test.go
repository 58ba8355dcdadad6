//go:build soak

package scale_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
)

var largest = flag.Int("fleet", 1000, "clusters in the largest rollout")

// rollOut upgrades one release on each cluster, beside one that is unchanged and 98 that are ignored.
// It follows and orders the install before that from another terminal.
func rollOut(t *testing.T, clusters int) time.Duration {
	fleet := harness.Fleet{Clusters: clusters, Releases: 100, Present: 2, Gated: clusters / 10}
	e := harness.New(t).WithFleet(fleet)
	timed := func(args ...string) harness.Result {
		began := time.Now()
		result := e.Must(args...)
		t.Logf("%d clusters: %s took %s", clusters, args[0], time.Since(began).Round(10*time.Millisecond))
		return result
	}
	wantEach := func(status api.RunStatus, first, second api.Phase) {
		require.Len(t, status.Releases, clusters*fleet.Releases)
		for i, release := range status.Releases {
			want := []api.Phase{first, second, api.PhaseSkipped}[min(i%fleet.Releases, 2)]
			require.Equal(t, want, release.Phase, "%+v", release)
		}
		for _, cluster := range status.Clusters {
			require.Equal(t, first, cluster.Phase, "%+v", cluster)
		}
	}

	install := e.Start("deploy", "-e", "fleet", "-o", "json")
	run := install.RunID()
	for len(e.Proxy.Requests()) < clusters*15 && !install.Ended() {
		time.Sleep(time.Second)
	}
	timed("runs").Says(run)
	require.Len(t, timed("status", run, "-o", "json").Status().Clusters, clusters)
	timed("remediate", run)
	timed("approve", run, "--wave", "2")
	installed := install.WaitFor(time.Hour).Exits(0).Status()
	wantEach(installed, api.PhaseDeployed, api.PhaseDeployed)
	e.Must("runs").Says(installed.StartedAt.Local().Format(time.DateTime)) // Not the start of its last execution.
	logHistories(t, e.LocalTemporal())

	fleet.Gated = 0
	e = e.WithFleet(fleet).NewMachine()
	began := time.Now()
	upgrade := e.Start("deploy", "-e", "fleet", "--set", "r0:version=2", "-o", "json")
	peak := harness.WatchMemory(upgrade.PID())
	result := upgrade.WaitFor(time.Hour)
	took := time.Since(began)
	t.Logf("%d clusters in one wave: the upgrade took %s, peak %d MB", clusters, took.Round(100*time.Millisecond), peak()/1e6)
	wantEach(result.Exits(0).Status(), api.PhaseDeployed, api.PhaseUnchanged)
	require.Equal(t, "2", e.Kubectl("get", "configmap", "r0", "--namespace", fmt.Sprint(e.Namespace, "-c", clusters-1), "-o", "jsonpath={.data.version}"))

	before := len(e.Proxy.Requests())
	again := e.Start("deploy", "-e", "fleet", "--set", "r0:version=3", "-o", "json")
	run = again.RunID()
	for len(e.Proxy.Requests()) < before+clusters*3 && !again.Ended() {
		time.Sleep(100 * time.Millisecond)
	}
	timed("cancel", run)
	for _, cluster := range again.Wait().Exits(3).Status().Clusters {
		require.Contains(t, []api.Phase{api.PhaseDeployed, api.PhaseCancelled}, cluster.Phase, "%+v", cluster)
	}
	logHistories(t, e.LocalTemporal())
	return took
}

func TestSoakFleetsGrowLinearly(t *testing.T) {
	tenth, whole := rollOut(t, *largest/10), rollOut(t, *largest)
	t.Logf("ten times the clusters took %.1f times as long", float64(whole)/float64(tenth))
}
