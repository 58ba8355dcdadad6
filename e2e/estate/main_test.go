// Package estate_test proves environments, rollouts, ownership, drift schedules
// and moving in, against three real clusters and a shared Temporal.
package estate_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
	"github.com/helmflow/helmflow/internal/testing/testtemporal"
)

var (
	clusters [3]*testcluster.Cluster
	temporal *testtemporal.Server
)

func TestMain(m *testing.M) {
	err := harness.Build()
	if err == nil {
		err = start()
	}
	code := 1
	if err == nil {
		harness.Cluster = clusters[0]
		code = m.Run()
	}
	if err = errors.Join(err, stop()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func start() error {
	errs := make([]error, len(clusters)+1)
	var starting sync.WaitGroup
	for i := range clusters {
		starting.Go(func() { clusters[i], errs[i] = testcluster.Start(context.Background(), testcluster.Options{}) })
	}
	temporal, errs[len(clusters)] = testtemporal.Start(testtemporal.Options{SearchAttributes: true})
	starting.Wait()
	return errors.Join(errs...)
}

func stop() (err error) {
	for _, cluster := range clusters {
		if cluster != nil {
			err = errors.Join(err, cluster.Stop())
		}
	}
	if temporal != nil {
		err = errors.Join(err, temporal.Stop())
	}
	return err
}

// estate is one namespace on each of three clusters.
type estate struct {
	// Env is the user's: in local mode, with a context for each cluster, until share.
	*harness.Env
	// local stays in local mode.
	local   *harness.Env
	on      map[string]*harness.Env
	workers map[string]*harness.Worker
	// temporal is set in shared mode.
	temporal *testtemporal.Server
}

var clusterNames = []string{"eu", "us", "asia"}

func newEstate(t *testing.T) *estate {
	t.Helper()
	s := &estate{on: map[string]*harness.Env{}, workers: map[string]*harness.Worker{}}
	var kubeconfigs []string
	for i, name := range clusterNames {
		e := harness.On(t, clusters[i])
		if i > 0 {
			e.Namespace = s.on["eu"].Namespace
			e.CreateNamespace(e.Namespace)
		}
		kubeconfig, err := e.Cluster.KubeconfigWith(e.Proxy.RESTConfig().Host, name, e.User.AuthInfo())
		e.Check(err)
		s.on[name], kubeconfigs = e, append(kubeconfigs, kubeconfig)
	}
	s.Env = s.on["eu"].With("KUBECONFIG=" + strings.Join(kubeconfigs, string(os.PathListSeparator)))
	s.local = s.Env
	return s
}

// share takes the user's credentials away, and starts workers in a Temporal namespace of the test's own.
func (s *estate) share(names ...string) {
	s.T.Helper()
	s.shareOn(temporal, names...)
}

func (s *estate) shareOn(server *testtemporal.Server, names ...string) {
	s.T.Helper()
	s.temporal = server
	s.Check(server.AddNamespace(s.Namespace, false))
	s.Env = s.Shared(server).With("TEMPORAL_NAMESPACE=" + s.Namespace)
	for _, name := range names {
		s.startWorker(name)
	}
}

// client reaches the Temporal namespace that share made.
func (s *estate) client() client.Client {
	s.T.Helper()
	c, err := client.NewClientFromExisting(s.temporal.Client(), client.Options{Namespace: s.Namespace})
	s.Check(err)
	s.T.Cleanup(c.Close)
	return c
}

func (s *estate) startWorker(name string) {
	s.T.Helper()
	s.workers[name] = s.With("KUBECONFIG="+s.on[name].Proxy.Kubeconfig).Serve("worker", "--cluster", name, "--namespace", s.Namespace)
}

// wantHistories checks a release on eu, us and asia.
func (s *estate) wantHistories(release string, want ...string) {
	s.T.Helper()
	for i, name := range clusterNames {
		if got := s.on[name].History(release); got != want[i] {
			s.T.Fatalf("the history of %s on %s is %q, want %q", release, name, got, want[i])
		}
	}
}

// wantClusters checks a rollout's JSON against "eu:deployed us:blocked".
func (s *estate) wantClusters(result harness.Result, want string) {
	s.T.Helper()
	var got []string
	for _, cluster := range result.Status().Clusters {
		got = append(got, cluster.Name+":"+string(cluster.Phase))
	}
	if strings.Join(got, " ") != want {
		s.T.Fatalf("want %s, but %s", want, result)
	}
}

// inBothModes runs a test in local mode, and in shared mode with workers on those clusters.
func inBothModes(t *testing.T, workers string, test func(*testing.T, *estate)) {
	t.Helper()
	for _, mode := range []string{"local", "shared"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newEstate(t)
			if mode == "shared" {
				s.share(strings.Fields(workers)...)
			}
			test(t, s)
		})
	}
}

// decode reads the output of a command that was given -o json.
func decode[T any](t *testing.T, result harness.Result) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &value); err != nil {
		t.Fatalf("%v: %s", err, result)
	}
	return value
}
