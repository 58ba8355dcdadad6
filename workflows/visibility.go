package workflows

import (
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// closeAs returns the error that gives a workflow the right colour in the Web
// UI. The result rides along; outcome.Of reads it from either place.
func closeAs[T any](phase api.Phase, message string, result T) error {
	switch phase.ExitCode() {
	case 0:
		return nil
	case api.PhaseCancelled.ExitCode():
		return temporal.NewCanceledError(result)
	}
	return temporal.NewNonRetryableApplicationError(message, string(phase), nil, result)
}

// index keeps the phase searchable.
func index(ctx workflow.Context, run protocol.Run, phase api.Phase) {
	if run.Indexed {
		key := temporal.NewSearchAttributeKeyKeyword(protocol.AttributePhase)
		_ = workflow.UpsertTypedSearchAttributes(ctx, key.ValueSet(string(phase))) // Fails only on a bad type.
	}
}

// remember puts something where lists of workflows can see it.
func remember[T any](ctx workflow.Context, key string, value T) {
	_ = workflow.UpsertMemo(ctx, map[string]any{key: value}) // Fails only on an empty memo.
}

func countOutcomes(ctx workflow.Context, run protocol.Run, phase api.Phase, count int) {
	if count > 0 {
		labels := map[string]string{"phase": string(phase), "stack": run.Stack, "environment": run.Environment}
		workflow.GetMetricsHandler(ctx).WithTags(labels).Counter("helmflow_release_outcomes").Inc(int64(count))
	}
}
