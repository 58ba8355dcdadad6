package details_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	sdkpb "go.temporal.io/api/sdk/v1"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/internal/patches/details"
)

func TestTheSDKAnswersTheQueryWithAWorkflowsDetails(t *testing.T) {
	env := new(testsuite.WorkflowTestSuite).NewTestWorkflowEnvironment()
	env.ExecuteWorkflow(func(ctx workflow.Context) error { workflow.SetCurrentDetails(ctx, "the page"); return nil })
	answer, err := env.QueryWorkflow(details.Query)
	require.NoError(t, err)
	var metadata sdkpb.WorkflowMetadata
	require.NoError(t, answer.Get(&metadata))
	require.Equal(t, "the page", metadata.GetCurrentDetails())
}
