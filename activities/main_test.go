package activities

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	sdklog "go.temporal.io/sdk/log"
	"go.temporal.io/sdk/testsuite"

	"github.com/helmflow/helmflow/internal/bundle/clusterstore"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/testing/testrelease"
)

func TestMain(m *testing.M) { testrelease.Main(m) }

// noWorkflows drops the notes that a slow step sends to its workflow.
type noWorkflows struct{ client.Client }

func (noWorkflows) SignalWorkflow(context.Context, string, string, string, any) error { return nil }

// testWorker is a worker's registry, whose activities a test can execute.
type testWorker struct {
	*testsuite.TestActivityEnvironment
	activities *activities
}

func (testWorker) RegisterDynamicActivity(any, activity.DynamicRegisterOptions) {}

// newWorker returns a worker that has the run's bundle and no activity yet. It keeps its key in the namespace.
func newWorker(t *testing.T, run *testrelease.Run, namespace string) testWorker {
	t.Helper()
	config := run.Proxy.RESTConfig()
	store, err := clusterstore.Open(config, namespace, "test")
	require.NoError(t, err)
	a := &activities{
		config:     Config{Client: noWorkflows{}, Kube: config},
		unadmitted: tenant{engine: run.Engine, sessions: &steps.Sessions{Engine: run.Engine}},
		store:      store,
	}
	a.realm.Store(new("test"))
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(sdklog.NewStructuredLogger(slog.New(slog.DiscardHandler)))
	w := testWorker{suite.NewTestActivityEnvironment(), a}
	a.registry = w
	return w
}
