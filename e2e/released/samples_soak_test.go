//go:build soak

package released_test

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testprometheus"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

// sampleWriters has each version's topics.
var sampleWriters = map[version]map[string]func(*sample, version){
	v1: {basic: writeBasics},
	v2: {
		basic:         writeBasics,
		"promotion":   writePromotion,
		"server-side": writeServerSide,
		"soaks":       writeSoaks,
		"waves":       writeWaves,
		"freezes":     writeFreezes,
		"incident":    writeIncident,
		"logs":        writeLogs,
		"killed":      writeKilled,
		"checks":      writeChecks,
	},
}

// It has a cluster of its own, as the tests that read the samples need their namespaces too.
func TestSoakTheReleasedProgramsWriteSamples(t *testing.T) {
	cluster := ownCluster(t)
	for _, v := range versions {
		for topic, write := range sampleWriters[v] {
			t.Run(v.name+"/"+topic, func(t *testing.T) {
				t.Parallel()
				s := newSample(t, cluster, v, topic)
				s.folder = v.outputFolder(t, s.folder)
				s.Env = v.in(s.Env).With("HELMFLOW_ACTOR=ada", "HELMFLOW_COMMIT=1a2b3c")
				s.Env = s.With("HELMFLOW_PIPELINE=https://ci.example.com/7")
				write(s, v)
			})
		}
	}
}

func writeBasics(s *sample, v version) {
	s.Write("old.yaml", "apiVersion: helmflow/v1\nname: "+s.Namespace+"\nreleases: [{name: old, chart: ./chart}]\n")
	s.Must("deploy", "-f", "old.yaml")
	s.Must("deploy", "-l", "name=db", "--set", "db:message=first")
	s.Run("deploy", "-l", "name=db", "--set", "db:outcome=fail").Exits(1)
	s.Must("deploy", "--write-lock", s.path("helmflow.lock"))
	s.saveObjects()
	s.saveBundle(v, "bundles.json", "--cluster", sampleCluster)
	s.saveState(v)
}

// saveState saves a state directory whose commands were killed.
func (s *sample) saveState(v version) {
	state := s.T.TempDir()
	e := s.With("HELMFLOW_STATE_DIR=" + state)
	var commands []*harness.Process
	if v != v1 {
		rollout := e.Start("deploy", "-f", "gated.yaml", "-e", "production", "--override", "hotfix for 4711")
		rollout.Await("waits for approval")
		commands = append(commands, rollout)
	}
	stack := e.Start("deploy", "--set", "db:message=next", "--set", "web:outcome=hold")
	e.AwaitRunning("hook=web-migrate")
	stack.Await("db: deployed")
	// A command that outlived another would end that one's run.
	commands = append(commands, stack)
	for _, command := range commands {
		command.Signal(os.Kill)
	}
	for _, command := range commands {
		command.Wait()
	}
	args := []string{"-czf", s.path("state.tar.gz"), "--owner=0", "--group=0", "--exclude=server.log", "-C", state, "."}
	e.Spawn(nil, "tar", args...).Wait().Exits(0)
}

// saveBundle deploys through a worker, and saves the Secrets of that worker's namespace.
func (s *sample) saveBundle(v version, file string, flags ...string) {
	server := ownTemporal(s.T.(*testing.T))
	workers := v.in(harness.On(s.T, s.Cluster))
	workers.StartWorker(server, sampleCluster)
	s.Shared(server).Must(append([]string{"deploy"}, flags...)...)
	save(workers, s.path(file), "secrets")
}

func writePromotion(s *sample, _ version) {
	chart := testrepo.Pack(s.T, testrepo.Files("remote", "1.0.0"))
	s.Check(os.WriteFile(s.path(chart.FileName()), chart.Archive, 0o644))
	repo := s.serveRemoteChart()
	deploy := s.Start("deploy", "-e", "staging", "--var", "tag=1.5.0", "--var", "repo="+repo.URL,
		"--set", "flagged:message=set", "--override", "hotfix for 4711", "--write-lock", s.path("promotion.lock"))
	deploy.Await("waits for approval")
	s.Must("approve", deploy.RunID(), "--by", "bob", "--reason", "looks healthy")
	deploy.Wait().Exits(0)
	s.saveObjects()
}

func writeServerSide(s *sample, _ version) {
	s.Must("deploy")
	s.saveObjects("--show-managed-fields")
}

func writeSoaks(s *sample, _ version) {
	s.Must("deploy", "-l", "name=verified")
	s.Run("deploy", "-l", "name=rejected", "--var", "tag=bad", "--var", "outcome=fail").Exits(1)
	cutShort := s.Start("deploy", "-l", "name=due", "--var", "outcome=hold")
	s.AwaitRunning("check=hold")
	s.Must("cancel", cutShort.RunID())
	cutShort.Wait().Exits(3)
	s.saveObjects()
}

func writeWaves(s *sample, _ version) {
	s.Must("deploy", "-e", "production")
	s.Run("deploy", "-e", "production", "--var", "api=bad", "--var", "web=bad", "--var", "outcome=fail").Exits(1)
	s.saveObjects()
}

func writeFreezes(s *sample, _ version) {
	e := s.With("HELMFLOW_ENVIRONMENT=production")
	e.Must("deploy")
	e.Must("freeze", "--reason", "incident 4711")
	e.Must("unfreeze", "-l", "name!=frozen")
	e.Must("freeze", "-l", "name=timed", "--reason", "moving the database", "--until", "2120-01-02")
	s.Must("freeze", s.id("named"), "--reason", "audit")
	s.saveObjects()
}

func writeIncident(s *sample, _ version) {
	slack := s.startSlack()
	s.Run("deploy", "--set", "app:message=broken").Exits(1)
	require.Len(s.T, slack.Got("slack"), 1)
	s.saveObjects()
}

func writeLogs(s *sample, _ version) {
	s.Must("deploy")
	s.saveObjects()
}

// writeKilled leaves a pending install that follows a failed one, has adopted an object and has run its hook.
func writeKilled(s *sample, _ version) {
	s.Kubectl("create", "configmap", "app")
	s.Run("deploy", "--set", "app:outcome=fail").Exits(1)
	deploy := s.With("HELMFLOW_LEASE_DURATION=3s").Start("deploy")
	deploy.Await("waiting for ConfigMap")
	deploy.Kill()
	s.saveObjects()
}

func writeChecks(s *sample, v version) {
	healthy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer healthy.Close()
	prometheus := testprometheus.Start(s.T)
	s.saveBundle(v, "checks-bundles.json",
		"-e", "production", "--var", "http="+healthy.URL, "--var", "prometheus="+prometheus.URL)
}

func (s *sample) saveObjects(flags ...string) {
	what := []string{"secrets,configmaps,deployments,leases", "--field-selector=metadata.name!=kube-root-ca.crt"}
	save(s.Env, s.objectsFile(), append(what, flags...)...)
}

// save writes a namespace's objects to a file for restore.
func save(e *harness.Env, path string, what ...string) {
	var list unstructured.UnstructuredList
	text := e.Kubectl(append([]string{"get", "-o", "json"}, what...)...)
	e.Check(list.UnmarshalJSON([]byte(text)))
	for _, item := range list.Items {
		delete(item.Object, "status")
		for _, field := range []string{"namespace", "uid", "resourceVersion", "generation", "creationTimestamp"} {
			unstructured.RemoveNestedField(item.Object, "metadata", field)
		}
	}
	slices.SortStableFunc(list.Items, func(a, b unstructured.Unstructured) int {
		return cmp.Compare(len(a.GetOwnerReferences()), len(b.GetOwnerReferences()))
	})
	indented, err := json.MarshalIndent(&list, "", " ")
	e.Check(err)
	e.Check(os.WriteFile(path, append(indented, '\n'), 0o644))
}
