package control

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/converter"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/patches/marker"
	"github.com/helmflow/helmflow/internal/run/packing"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// follower rebuilds a run's status from its history.
type follower struct {
	run     *Run
	changed atomic.Bool

	mu     sync.Mutex
	status api.RunStatus
	// position finds a release by its rollout's cluster and its ID. clusterOf and needs are by position.
	position  map[[2]string]int
	clusterOf []protocol.Cluster
	needs     [][]int
	// members finds a rollout's cluster by its name.
	members map[string]*member
	// live holds what releases' heartbeats say, which is newer than the history.
	live   map[int]protocol.Progress
	cursor int
	// awaited is the wave that waits for approval, or 0.
	awaited int
	// states has the last entry of each journal, without its releases and clusters. The run's own has no name.
	states map[string]protocol.Journal
	// done and undone have what a release's deploy and its undoing have told, which are read side by side.
	done, undone map[int]api.ReleaseStatus
	// samples has the last ones of each cluster's soak, which are newer than the history.
	samples map[string]string
	// trouble says what keeps the run from being followed or served.
	trouble string
	// approval is what a wave has last asked for.
	approval *api.Approval
	// orders finds each one's position in the status.
	orders map[orderKey]int
}

type orderKey struct {
	cluster string
	at      int64
	number  int
}

// member is a rollout's cluster: its position in the status, and its input.
type member struct {
	position int
	stack    protocol.StackInput
}

func newFollower(run *Run) *follower {
	return &follower{
		run: run, position: map[[2]string]int{}, members: map[string]*member{}, live: map[int]protocol.Progress{}, status: api.RunStatus{ID: run.ID, Phase: api.PhaseWaiting},
		states: map[string]protocol.Journal{}, done: map[int]api.ReleaseStatus{}, undone: map[int]api.ReleaseStatus{}, samples: map[string]string{},
		orders: map[orderKey]int{},
	}
}

func (f *follower) lock() (unlock func()) {
	f.mu.Lock()
	return func() {
		f.mu.Unlock()
		f.changed.Store(true)
	}
}

func (f *follower) begin(started *historypb.WorkflowExecutionStartedEventAttributes, at time.Time) error {
	defer f.lock()()
	decoder := converter.GetDefaultDataConverter()
	var rollout protocol.RolloutInput
	if err := decoder.FromPayloads(started.GetInput(), &rollout); err != nil {
		return err
	}
	rollout, err := packing.Unpack(rollout)
	if err != nil {
		return err
	}
	run := rollout.Run
	f.status.Selection = rollout.Selection
	f.status.Operation, f.status.Stack, f.status.Environment, f.status.Origin, f.status.StartedAt = rollout.Operation, run.Stack, run.Environment, run.Origin, at
	for _, wave := range rollout.Waves {
		for _, stack := range wave.Stacks {
			f.members[stack.Cluster.Name] = &member{len(f.status.Clusters), stack}
			f.status.Clusters = append(f.status.Clusters, api.ClusterStatus{Name: stack.Cluster.Name, Wave: wave.Number, Phase: api.PhaseWaiting})
			f.add(stack, stack.Cluster.Name)
		}
	}
	if rollout.Carried != nil {
		f.status.Clusters, f.status.StartedAt = rollout.Carried.Clusters, run.StartedAt // The earlier executions have expired.
	}
	if started.GetWorkflowType().GetName() == protocol.StackWorkflow {
		var stack protocol.StackInput
		if err := decoder.FromPayloads(started.GetInput(), &stack); err != nil {
			return err
		}
		f.status.Cluster = stack.Cluster.Name
		f.add(stack, "")
	}
	return nil
}

func (f *follower) add(stack protocol.StackInput, cluster string) {
	first := len(f.status.Releases)
	for _, node := range stack.Nodes {
		status := node.Status()
		status.Cluster = cluster
		var needs []int
		for _, need := range node.Needs {
			status.Needs, needs = append(status.Needs, stack.Nodes[need].ID), append(needs, first+need)
		}
		f.position[[2]string{cluster, node.ID}] = len(f.status.Releases)
		f.status.Releases, f.clusterOf, f.needs = append(f.status.Releases, status), append(f.clusterOf, stack.Cluster), append(f.needs, needs)
	}
}

// journal takes in an event if it is an entry of the journal.
func (f *follower) journal(cluster string, event *historypb.HistoryEvent) error {
	entry, found, err := marker.SideEffect[protocol.Journal](event)
	if !found || err != nil {
		return err
	}
	defer f.lock()()
	if cluster == "" {
		f.status.Message, f.awaited, f.approval = entry.Message, entry.Awaited, cmp.Or(entry.Approval, f.approval)
	}
	if entry.Order != nil {
		f.enter(cluster, *entry.Order)
		return nil
	}
	if entry.Undoes || !f.states[cluster].Undoes {
		f.states[cluster] = protocol.Journal{Paused: entry.Paused, Soaking: entry.Soaking, Undoes: entry.Undoes, Held: entry.Held, Previews: entry.Previews}
	}
	if entry.Clusters != nil {
		f.status.Clusters = entry.Clusters
	}
	for _, moved := range entry.Moved {
		if cluster := f.cluster(moved.Name); cluster != nil {
			*cluster = moved
		}
	}
	if order := entry.Forgone; order != nil {
		for _, name := range order.Clusters {
			if m := f.members[name]; m != nil {
				entry.Releases = append(entry.Releases, m.stack.Forgo(*order)...)
			}
		}
	}
	for _, status := range entry.Releases {
		if i, ok := f.position[[2]string{cmp.Or(cluster, status.Cluster), status.ID()}]; ok {
			old := f.status.Releases[i]
			if status.Cluster, status.Needs = old.Cluster, old.Needs; status.StartedAt.IsZero() {
				status.StartedAt = old.StartedAt
			}
			if f.status.Releases[i] = f.withUndoing(i, status, entry.Undoes); status.Phase.Final() || status.Phase == api.PhasePaused || status.Step == protocol.SoakStep {
				delete(f.live, i)
			}
		}
	}
	return nil
}

func (f *follower) enter(cluster string, entry protocol.Entered) {
	key := orderKey{cluster, entry.At.UnixNano(), entry.Number}
	if _, known := f.orders[key]; !known {
		f.orders[key], f.status.Orders = len(f.status.Orders), append(f.status.Orders, api.Order{})
	}
	entry.Cluster = cmp.Or(entry.Cluster, cluster)
	f.status.Orders[f.orders[key]] = entry.Order
}

// withUndoing returns one status for what a run has done to a release, and what it has undone.
func (f *follower) withUndoing(i int, status api.ReleaseStatus, undoes bool) api.ReleaseStatus {
	if _, known := f.undone[i]; !undoes && !known {
		return status
	} else if !known {
		f.done[i] = f.status.Releases[i]
	}
	if undoes {
		f.undone[i] = status
	} else {
		f.done[i] = status
	}
	both, undone := f.done[i], f.undone[i]
	cause := both.Message + "\n"
	if both.Phase.Succeeded() || both.Message == "" {
		cause = ""
	}
	switch undone.Phase {
	case api.PhaseUnchanged:
	case api.PhaseDeployed:
		both.Phase, both.Message, both.Chart, both.FinishedAt = api.PhaseRolledBack, cause+undone.Message, undone.Chart, undone.FinishedAt
		both.Revision, both.SourceRevision = undone.Revision, undone.SourceRevision
	case api.PhaseSkipped, api.PhaseSuperseded, api.PhaseBlocked:
		both.Warnings = append(slices.Clone(both.Warnings), "not undone: "+undone.Message)
	default:
		if undone.StartedAt = both.StartedAt; undone.Phase.Final() {
			undone.Phase, undone.Message = api.PhaseFailed, cause+"the undoing did not finish: "+undone.Message
		}
		return undone
	}
	return both
}

// finish ends the run, and with it the releases that it never got to.
func (f *follower) finish(event *historypb.HistoryEvent) {
	defer f.lock()()
	result := resultOf(event)
	f.status.Phase, f.status.FinishedAt, f.trouble = cmp.Or(result.Phase, api.PhaseInterrupted), event.GetEventTime().AsTime(), ""
	if result.Phase == "" {
		f.run.terminated.Store(true)
		f.status.Message = "the run was terminated: " + cmp.Or(event.GetWorkflowExecutionTerminatedEventAttributes().GetReason(), "no reason was given")
	}
	f.awaited = 0
	why := cmp.Or(f.status.Message, result.Summary)
	for i := range f.status.Clusters {
		if cluster := &f.status.Clusters[i]; !cluster.Phase.Final() {
			cluster.Phase, cluster.Message = f.status.Phase, why
		}
	}
	for i := range f.status.Releases {
		release := &f.status.Releases[i]
		if release.Phase.Final() {
			continue
		}
		release.Phase, release.Message, release.FinishedAt = f.status.Phase, why, f.status.FinishedAt
		if cluster := f.cluster(release.Cluster); cluster != nil {
			release.Phase, release.Message, release.Reason = cluster.Phase, cluster.Message, cluster.Reason
		}
		if release.Phase == api.PhaseBlocked {
			release.Cause = f.status.Phase
		}
	}
	clear(f.live)
}

func (f *follower) cluster(name string) *api.ClusterStatus {
	if m := f.members[name]; m != nil && m.position < len(f.status.Clusters) {
		return &f.status.Clusters[m.position]
	}
	return nil
}

// begunBefore returns the clusters that an execution which continues a rollout finds under way or done.
func (f *follower) begunBefore() (names []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, cluster := range f.status.Clusters {
		if cluster.Phase != api.PhaseWaiting {
			names = append(names, cluster.Name)
		}
	}
	return names
}

// current returns a copy of the status, with what each release waits for.
func (f *follower) current() api.RunStatus {
	f.mu.Lock()
	defer f.mu.Unlock()
	status := f.status
	status.Clusters, status.Releases, status.Message = slices.Clone(status.Clusters), slices.Clone(status.Releases), cmp.Or(f.trouble, status.Message)
	status.Orders = slices.SortedStableFunc(slices.Values(status.Orders), func(a, b api.Order) int { return a.At.Compare(b.At) })
	if f.approval != nil && f.approval.Wave == f.awaited {
		status.Approval = f.approval
	}
	for i := range status.Releases {
		release := &status.Releases[i]
		if cluster := f.cluster(release.Cluster); cluster != nil && cluster.Phase == api.PhaseCancelled && release.Phase == api.PhaseWaiting {
			release.Phase, release.Message = cluster.Phase, cluster.Message // Its Stack will not start it.
		} else if progress, ok := f.live[i]; ok {
			release.Phase, release.Step, release.Message = progress.Phase(), progress.Step, progress.Message
		} else if release.Phase == api.PhaseWaiting && release.Message == "" {
			release.Message = f.waitsFor(i)
		}
		if !status.Phase.Final() {
			status.Phase = protocol.Busiest(status.Phase, release.Phase)
		}
	}
	for name, state := range f.states {
		cluster := f.cluster(name)
		switch {
		case status.Phase.Final(), cluster != nil && cluster.Phase.Final():
		case state.Paused:
			status.Phase = protocol.Busiest(status.Phase, api.PhasePaused)
		case state.Held && cluster != nil:
			status.Clusters[f.members[name].position].Phase = api.PhaseWaiting
		case state.Soaking && cluster != nil:
			if status.Phase = api.PhaseProgressing; f.samples[name] != "" {
				status.Clusters[f.members[name].position].Message = "soak: " + f.samples[name]
			}
		}
	}
	return status
}

func (f *follower) waitsFor(i int) string {
	const shown = 3
	if cluster := f.cluster(f.status.Releases[i].Cluster); cluster != nil && cluster.Phase == api.PhaseWaiting {
		return "waiting for its wave"
	}
	var unmet []string
	for _, need := range f.needs[i] {
		if other := f.status.Releases[need]; !other.Phase.Final() {
			unmet = append(unmet, other.ID())
		}
	}
	switch {
	case len(unmet) == 0:
		return ""
	case len(unmet) > shown:
		return fmt.Sprintf("waiting for %s and %d more", strings.Join(unmet[:shown], ", "), len(unmet)-shown)
	}
	return "waiting for " + strings.Join(unmet, ", ")
}
