package released_test

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/bundle/clusterstore"
)

// The samples that these tests read come from TestSoakTheReleasedProgramsWriteSamples.

func TestWhatAReleasedProgramDeployedIsUnchanged(t *testing.T) {
	forEachVersion(t, func(t *testing.T, v version) {
		s := restored(t, v, basic)
		lock := s.path("helmflow.lock")
		s.Must("plan", "--exit-code", "--lock", lock).Says("old: orphan")
		s.Must("deploy", "-o", "json", "--lock", lock).Phases("db:unchanged raw:unchanged web:unchanged")
		s.Must("drift", "--exit-code")
		s.wantNoWrites()

		s.Must("plan", "--set", "web:message=open").NeverSays("from-the-vault")
		s.Must("rollback", s.id("db"))
		s.WantHistory("db", "1:superseded 2:failed 3:superseded 4:deployed")
		s.Must("deploy", "--prune", "-o", "json").Phases("db:deployed raw:unchanged web:unchanged old:uninstalled")

		s.Write("chart/templates/more.yaml", "# more\n")
		s.Run("deploy", "--lock", lock).Exits(2).Says("helmflow.lock")
	})
}

// unpackState returns an environment with a copy of a version's state directory, and the path of that.
func unpackState(t *testing.T, v version) (*harness.Env, string) {
	state := t.TempDir()
	e := harness.New(t).With("HELMFLOW_STATE_DIR=" + state)
	e.Spawn(nil, "tar", "-xzf", samplePath(e, v, "state.tar.gz"), "--no-same-owner", "-C", state).Wait().Exits(0)
	return e, state
}

// interruptedRun returns the status of a stack's run.
// Finished runs are kept for a week only, so the samples have runs whose commands were killed.
func interruptedRun(e *harness.Env, stack string) harness.Result {
	var runs []api.RunStatus
	e.Eventually("the dead command's run has been ended", func() bool {
		e.Check(json.Unmarshal([]byte(e.Must("runs", "--stack", stack, "-o", "json").Stdout), &runs))
		return len(runs) == 1 && runs[0].Phase == api.PhaseInterrupted
	})
	return e.Must("status", runs[0].ID, "-o", "json")
}

func TestAReleasedProgramsStateDirectoryOpensWhole(t *testing.T) {
	forEachVersion(t, func(t *testing.T, v version) {
		e, state := unpackState(t, v)
		key, err := os.ReadFile(filepath.Join(state, "key"))
		require.NoError(t, err)
		interruptedRun(e, sampleNamespace(v, basic)).Phases("db:deployed raw:interrupted web:interrupted")
		e.Must("upgrade", "--install", "app", "./app")

		keyAfter, err := os.ReadFile(filepath.Join(state, "key"))
		require.NoError(t, err)
		require.Equal(t, key, keyAfter, "the key has been replaced")
		setAside, err := fs.Glob(os.DirFS(state), "*/*.damaged")
		require.NoError(t, err)
		require.Empty(t, setAside)
	})
}

// openBundle opens the only bundle among the Secrets that a version's worker has written to a file.
func openBundle(t *testing.T, v version, file string) *bundle.Bundle {
	e := harness.New(t)
	restore(e, samplePath(e, v, file))
	const firstName = "jsonpath={.items[0].metadata.name}"
	name := e.Kubectl("get", "secrets", "-l", "helmflow.io/bundle-part=bundle", "-o", firstName)
	id := name[strings.LastIndex(name, "-")+1:]
	opened, err := clusterstore.New(e.Kube.CoreV1().Secrets(e.Namespace), sampleCluster).Load(t.Context(), id)
	require.NoError(t, err)
	return opened
}

func TestAReleasedWorkersBundleOpensWhole(t *testing.T) {
	forEachVersion(t, func(t *testing.T, v version) {
		opened := openBundle(t, v, "bundles.json")
		require.Len(t, opened.Stack.Releases, 3)
		web := opened.Stack.Releases[2]
		require.Equal(t, sampleNamespace(v, basic)+"/web", web.ID())
		require.NotEmpty(t, web.Chart.Archive)
		require.Len(t, web.Patches, 1)
		require.True(t, web.Test)
		require.Len(t, web.Values, 2)
		require.Equal(t, "from-the-vault", string(web.Values[1].Data))
		require.True(t, web.Values[1].Sensitive)
	})
}
