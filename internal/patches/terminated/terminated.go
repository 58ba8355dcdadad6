// Package terminated corrects what lists say of a workflow that was ended from outside. It had no chance to
// update its own search attributes, and no API changes those of a closed workflow.
package terminated

import (
	"context"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/server/common/payload"
	"go.temporal.io/server/common/persistence/visibility/manager"
)

// ListAs returns a decorator of the history service's visibility, which sets a keyword's column wherever such a workflow has it.
func ListAs(column, value string) func(manager.VisibilityManager) manager.VisibilityManager {
	return func(inner manager.VisibilityManager) manager.VisibilityManager { return listing{inner, column, value} }
}

type listing struct {
	manager.VisibilityManager
	column, value string
}

func (l listing) RecordWorkflowExecutionClosed(ctx context.Context, request *manager.RecordWorkflowExecutionClosedRequest) error {
	// The fields are the request's own copy.
	if fields := request.SearchAttributes.GetIndexedFields(); request.Status == enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED && fields[l.column] != nil {
		fields[l.column] = payload.EncodeString(l.value)
	}
	return l.VisibilityManager.RecordWorkflowExecutionClosed(ctx, request)
}
