package released_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/bundle/clusterstore"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

// The samples were written by the released program; see TestSoakTheReleasedProgramWritesSamples. Their keys protect nothing else.
const (
	samples = "testdata/v1"
	// A release's digest covers its namespace, so the samples have a fixed one.
	sampleNamespace = "sample"
	sampleCluster   = "eu"
)

// sampleEnv returns an environment whose working directory holds the sample stack.
func sampleEnv(t *testing.T, cluster *testcluster.Cluster) *harness.Env {
	t.Helper()
	e := harness.On(t, cluster)
	e.CreateNamespace(sampleNamespace)
	e.Dir, e.Namespace = t.TempDir(), sampleNamespace
	e.Check(os.CopyFS(e.Dir, os.DirFS(filepath.Join(samples, "stack"))))
	return e.With("HELM_NAMESPACE="+sampleNamespace, "GREETING=from-the-vault")
}

func sample(e *harness.Env, name string) string {
	path, err := filepath.Abs(filepath.Join(samples, name))
	e.Check(err)
	return path
}

func TestWhatTheReleasedProgramDeployedIsUnchanged(t *testing.T) {
	t.Parallel()
	e := sampleEnv(t, harness.Cluster)
	e.Kubectl("create", "-f", sample(e, "cluster.json"))
	e.Must("plan", "--exit-code", "--lock", sample(e, "helmflow.lock")).Says("old: orphan")
	e.Must("deploy", "-o", "json", "--lock", sample(e, "helmflow.lock")).Phases("db:unchanged raw:unchanged web:unchanged")
	e.Must("drift", "--exit-code")
	if writes := e.Writes(); len(writes) > 0 {
		t.Errorf("it wrote %v", writes)
	}
	e.Must("plan", "--set", "web:message=open").NeverSays("from-the-vault")
	e.Must("rollback", sampleNamespace+"/db")
	e.WantHistory("db", "1:superseded 2:failed 3:superseded 4:deployed")
	e.Must("deploy", "--prune", "-o", "json").Phases("db:deployed raw:unchanged web:unchanged old:uninstalled")

	e.Write("chart/templates/more.yaml", "# more\n")
	e.Run("deploy", "--lock", sample(e, "helmflow.lock")).Exits(2).Says("helmflow.lock")
}

func TestTheReleasedProgramsStateDirectoryOpensWhole(t *testing.T) {
	t.Parallel()
	state := t.TempDir()
	e := harness.New(t).With("HELMFLOW_STATE_DIR=" + state)
	e.Spawn(nil, "tar", "-xzf", sample(e, "state.tar.gz"), "--no-same-owner", "-C", state).Wait().Exits(0)
	key, err := os.ReadFile(filepath.Join(state, "key"))
	e.Check(err)
	// Finished runs are kept for a week only, so the sample's run is one whose command was killed.
	e.Eventually("the dead command's run has been ended", func() bool { return strings.Contains(e.Must("runs").Stdout, "interrupted") })
	e.Run("status", "-o", "json").Phases("db:deployed raw:interrupted web:interrupted")
	e.Must("upgrade", "--install", "app", "./app")
	if now, _ := os.ReadFile(filepath.Join(state, "key")); string(now) != string(key) {
		t.Error("the key has been replaced")
	}
	if aside, _ := fs.Glob(os.DirFS(state), "*/*.damaged"); len(aside) > 0 {
		t.Errorf("%v has been set aside", aside)
	}
}

func TestTheReleasedWorkersBundleOpensWhole(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Kubectl("create", "-f", sample(e, "bundles.json"))
	name := e.Kubectl("get", "secrets", "-l", "helmflow.io/bundle-part=bundle", "-o", "jsonpath={.items[0].metadata.name}")
	opened, err := clusterstore.New(e.Kube.CoreV1().Secrets(e.Namespace), sampleCluster).Load(t.Context(), name[strings.LastIndex(name, "-")+1:])
	e.Check(err)
	web, _ := opened.Release(sampleNamespace + "/web")
	if len(opened.Stack.Releases) != 3 || len(web.Chart.Archive) == 0 || len(web.Patches) != 1 || !web.Test ||
		len(web.Values) != 2 || string(web.Values[1].Data) != "from-the-vault" || !web.Values[1].Sensitive {
		t.Errorf("the bundle holds %+v", opened.Stack)
	}
}
