package worker

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"go.temporal.io/api/serviceerror"

	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/internal/bundle/clusterstore"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// collect removes, now and then, the bundles that no open workflow uses.
func collect(ctx context.Context, c client.Client, store *clusterstore.Store, cluster string, ttl time.Duration, logger *slog.Logger) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(ttl / 4):
		}
		if err := collectOnce(ctx, c, store, cluster, ttl); err != nil && ctx.Err() == nil {
			logger.Warn("unused bundles were not removed", "error", err.Error())
		}
	}
}

func collectOnce(ctx context.Context, c client.Client, store *clusterstore.Store, cluster string, ttl time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	open, err := outcome.List(ctx, c, outcome.OpenOn(protocol.Queue(cluster)), 0, nil)
	if err != nil {
		return err
	}
	inUse := map[string]bool{}
	for _, info := range open {
		memo, _ := outcome.Memo(info)
		for _, id := range memo.Bundles {
			inUse[id] = true
		}
	}
	isOpen := func(ctx context.Context, run string) (bool, error) {
		described, err := c.DescribeWorkflowExecution(ctx, run, "")
		if _, unknown := errors.AsType[*serviceerror.NotFound](err); unknown {
			return false, nil
		}
		return outcome.Open(described.GetWorkflowExecutionInfo()), err
	}
	isScheduled := func(ctx context.Context, id string) (bool, error) {
		_, err := c.ScheduleClient().GetHandle(ctx, id).Describe(ctx)
		if _, unknown := errors.AsType[*serviceerror.NotFound](err); unknown {
			return false, nil
		}
		return true, err
	}
	uses := clusterstore.Uses{Listed: func(id string) bool { return inUse[id] }, Open: isOpen, Scheduled: isScheduled}
	return store.Collect(ctx, uses, ttl)
}
