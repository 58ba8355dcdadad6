package activities

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// probeTime bounds a look at whether the worker reaches its cluster, and probeLife is how long the answer holds.
	probeTime, probeLife = 2 * time.Second, time.Second
	// passes is how many attempts in a row are passed on. The next is made all the same: the cluster may be down for all.
	passes = 15
)

var errPassedOn = temporal.NewApplicationErrorWithOptions("this worker cannot reach the cluster; another is tried", protocol.ErrorRetrying,
	temporal.ApplicationErrorOptions{NextRetryDelay: 20 * time.Millisecond, Category: temporal.ApplicationErrorCategoryBenign})

// reach is what a worker knows of its way to the cluster. It asks nothing until some work has met a fault of the road.
type reach struct {
	doubted atomic.Bool

	mu     sync.Mutex
	probed time.Time
	// leaves says that the worker is cut off, and is not the cluster's only one.
	leaves bool
}

// passesOn reports whether an attempt is better left to another worker.
func (a *activities) passesOn(ctx context.Context) bool {
	info := activity.GetInfo(ctx)
	if a.store == nil || !a.reach.doubted.Load() || info.IsLocalActivity || info.Attempt%(passes+1) == 0 {
		return false
	}
	a.reach.mu.Lock()
	defer a.reach.mu.Unlock()
	if time.Since(a.reach.probed) > probeLife {
		a.reach.leaves = a.hasPeers(ctx) && a.cutOff(ctx)
		a.reach.probed = time.Now()
		a.reach.doubted.Store(a.reach.leaves)
	}
	return a.reach.leaves
}

func (a *activities) hasPeers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTime)
	defer cancel()
	described, _ := a.config.Client.DescribeTaskQueue(ctx, activity.GetInfo(ctx).TaskQueue, enums.TASK_QUEUE_TYPE_ACTIVITY)
	return len(described.GetPollers()) > 1
}

func (a *activities) cutOff(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTime)
	defer cancel()
	_, err := a.store.Recipient(ctx)
	return err != nil
}

// stumble is told of a fault that the attempt would retry by itself. It ends the attempt if another worker may do better.
func (t *attempt) stumble(ctx context.Context) {
	if t.reach.doubted.Store(true); t.passesOn(ctx) {
		t.cancel(errPassedOn)
	}
}
