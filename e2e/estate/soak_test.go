//go:build soak

package estate_test

import (
	"flag"
	"testing"
	"time"

	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

// It sits out the minute for which a worker tries to store an upload.
func TestSoakAClusterThatStaysDownEndsInterrupted(t *testing.T) {
	s, repo := newEstate(t), testrepo.HTTP(t, testrepo.Options{})
	s.share("eu", "us")
	repo.Publish(testrepo.Files("db", "1.0.0"))
	s.Stack(`releases: [{name: db, chart: db, repo: "` + repo.URL + `"}]
environments: {production: {clusters: [{name: us}, {name: eu}]}}`)
	s.on["us"].Proxy.Intercept(func(faultproxy.Request) faultproxy.Fault { return faultproxy.ConnectionReset() })
	for _, flags := range [][]string{nil, {"--prune", "--redeploy"}} {
		began := time.Now()
		s.wantClusters(s.Run(append([]string{"deploy", "-e", "production", "-o", "json"}, flags...)...).Exits(4), "us:interrupted eu:deployed")
		t.Logf("with the flags %q the rollout took %s", flags, time.Since(began).Round(time.Second))
	}
}

var sagas = flag.Int("sagas", 100, "number of the simulator's stories that are played in each mode")

func TestSoakRealClustersEndEachStoryAsTheSimulatorDoes(t *testing.T) { playSagas(t, *sagas) }
