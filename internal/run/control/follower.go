package control

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	historypb "go.temporal.io/api/history/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/patches/marker"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// follower feeds a run's histories to the model.
type follower struct {
	run     *Run
	changed atomic.Bool
	// watch, if it is set, gets every event. The cluster is empty for the topmost workflow's.
	watch func(cluster string, event *historypb.HistoryEvent)

	mu   sync.Mutex
	told *model.Follower
	live model.Live
	// trouble says what keeps the run from being followed or served.
	trouble string
}

func newFollower(run *Run) *follower {
	return &follower{run: run, told: model.FollowRollout(&model.Rollout{}), live: model.Live{}}
}

func (f *follower) change(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
	f.changed.Store(true)
}

// begin takes the first event that Temporal still has. It reports whether earlier executions have expired.
func (f *follower) begin(first *historypb.HistoryEvent) (expired bool, err error) {
	var told *model.Follower
	if first.GetWorkflowExecutionStartedEventAttributes().GetWorkflowType().GetName() == protocol.StackWorkflow {
		stack, damaged := outcome.InputIn[model.Stack](first)
		told, err = model.FollowStack(&stack), damaged
	} else {
		rollout, damaged := outcome.InputIn[model.Rollout](first)
		told, err = model.FollowRollout(&rollout), damaged
	}
	expired = !told.Run.StartedAt.IsZero()
	told.Run.StartedAt = cmp.Or(told.Run.StartedAt, first.GetEventTime().AsTime())
	f.change(func() { f.told = told })
	return expired, err
}

// take folds an event in if it is an entry of the journal.
func (f *follower) take(cluster string, event *historypb.HistoryEvent) error {
	if f.watch != nil {
		f.change(func() { f.watch(cluster, event) })
	}
	entry, found, err := marker.SideEffect[protocol.Journal](event)
	if found && err == nil {
		f.change(func() {
			f.told.Fold(cluster, entry)
			f.live.Outdate(cluster, entry)
		})
	}
	return err
}

func (f *follower) finish(last *historypb.HistoryEvent) {
	result := outcome.ResultOf[protocol.Result](last)
	f.run.terminated.Store(result.Phase == "")
	f.change(func() {
		f.told.End(result, last.GetEventTime().AsTime(), last.GetWorkflowExecutionTerminatedEventAttributes().GetReason())
		f.trouble = ""
	})
}

func (f *follower) current() api.RunStatus {
	f.mu.Lock()
	defer f.mu.Unlock()
	status := f.told.Status(f.live)
	status.ID, status.Message = f.run.ID, cmp.Or(f.trouble, status.Message)
	return status
}

// clusterOf takes the name that a release has for its cluster.
func (f *follower) clusterOf(name string) protocol.Cluster {
	return cmp.Or(f.told.Stack(name), f.told.Stacks[0]).Cluster
}

// isCalled reports whether an ID names a release by its own namespace, or by that of its records.
func (f *follower) isCalled(release api.ReleaseStatus, id string) bool {
	stored := func(node protocol.Node) bool { return node.ID == release.ID() && node.Storage+"/"+release.Name == id }
	return release.ID() == id ||
		strings.HasSuffix(id, "/"+release.Name) && slices.ContainsFunc(cmp.Or(f.told.Stack(release.Cluster), f.told.Stacks[0]).Nodes, stored)
}
