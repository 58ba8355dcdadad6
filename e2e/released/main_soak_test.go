//go:build soak

package released_test

import (
	"flag"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
	"github.com/helmflow/helmflow/internal/testing/testtemporal"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

const (
	heldMigration   = "values: [{migration: {enabled: true, outcome: hold}}]"
	failedMigration = "values: [{migration: {enabled: true, outcome: fail}}]"
	migration       = "hook=app-migrate"
)

var newest = versions[len(versions)-1]

var keep = flag.String("keep", "", "the version, such as v2, whose samples to write into the checkout")

// outputFolder returns kept if -keep names the version, and else a folder that is thrown away.
func (v version) outputFolder(t *testing.T, kept string) string {
	t.Helper()
	if *keep != v.name {
		return t.TempDir()
	}
	host, err := os.Hostname()
	require.NoError(t, err)
	const wayOut = "bwrap --dev-bind / / --unshare-uts --hostname sample go test ..."
	require.Equal(t, "sample", host, "Temporal records the host's name, so run: %s", wayOut)
	require.NoError(t, os.MkdirAll(kept, 0o755))
	return kept
}

// in returns the environment with the version's program in place of the one under test.
func (v version) in(e *harness.Env) *harness.Env {
	e = e.With()
	e.Binary = testtool.Path(e.T, v.program)
	return e
}

func ownTemporal(t *testing.T) *testtemporal.Server {
	t.Helper()
	server, err := testtemporal.Start(testtemporal.Options{SearchAttributes: true})
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Stop() }) // The verdict is in.
	return server
}

func ownCluster(t *testing.T) *testcluster.Cluster {
	t.Helper()
	cluster, err := testcluster.Start(t.Context(), testcluster.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = cluster.Stop() }) // The verdict is in.
	return cluster
}
