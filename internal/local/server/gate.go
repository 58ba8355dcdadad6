package server

import (
	"context"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
)

// gate stops new calls when the host is about to go. A task that was handed out
// in a reply that never arrived would otherwise cost another command its timeout.
type gate struct {
	closed atomic.Bool
	// busy counts the admitted calls that end without anyone's help.
	busy   atomic.Int64
	health *health
}

func (g *gate) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	// Followers learn the cause here. The other calls are retried until there is room.
	if _, asksForStatus := request.(*workflowservice.DescribeWorkflowExecutionRequest); asksForStatus {
		if err := g.health.unwritable(); err != nil {
			return nil, serviceerror.NewFailedPrecondition(err.Error())
		}
	}
	var weight int64
	if !waitsForOthers(path.Base(info.FullMethod)) {
		weight = 1
	}
	g.busy.Add(weight)
	if !g.closed.Load() {
		defer g.busy.Add(-weight)
		return next(ctx, request)
	}
	g.busy.Add(-weight)
	// The caller tries again when the connection breaks. An answer now would only lengthen its backoff.
	<-ctx.Done()
	return nil, serviceerror.NewUnavailable("the host is changing")
}

func waitsForOthers(method string) bool {
	switch method {
	case "GetWorkflowExecutionHistory", "QueryWorkflow", "UpdateWorkflowExecution", "ExecuteMultiOperation":
		return true
	}
	return strings.HasPrefix(method, "Poll")
}

// close returns when the admitted calls have ended.
func (g *gate) close(ctx context.Context) error {
	g.closed.Store(true)
	for g.busy.Load() > 0 && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	return ctx.Err()
}
