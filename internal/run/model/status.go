package model

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Follower folds the journals of a run and of its Stacks, as their workflows have.
type Follower struct {
	// Run has all but what the journals tell.
	Run api.RunStatus
	// Own is the topmost workflow's. Stacks is that workflow, or else those of a rollout's clusters.
	Own    *Progress
	Stacks []*Stack
	// Undone has, by cluster and release, what the Stacks that undo have told.
	Undone map[Place]api.ReleaseStatus
	// summary is that of the run's result.
	summary string
}

// Place is a release's cluster, which is empty unless the run is a rollout, and its ID. With no ID, it is the cluster's soak.
type Place [2]string

// Live has the heartbeats of releases and the samples of soaks, which are newer than the journals.
type Live map[Place]protocol.Progress

// Outdate forgets the heartbeats that an event is newer than.
func (l Live) Outdate(cluster string, entry protocol.Journal) {
	if entry.Standing != protocol.StandingSoaking {
		delete(l, Place{cluster})
	}
	for _, status := range entry.Releases {
		if status.Phase != api.PhaseProgressing || status.Step == protocol.SoakStep {
			delete(l, Place{cluster, status.ID()})
		}
	}
}

// FollowStack begins with a Stack's input.
func FollowStack(s *Stack) *Follower {
	s.link()
	f := newFollower(s.Run, s.Operation, s.Selection, &s.Progress)
	f.Run.Cluster, f.Stacks = s.Cluster.Name, []*Stack{s}
	return f
}

// FollowRollout begins with a Rollout's input.
func FollowRollout(r *Rollout) *Follower {
	r.link()
	f := newFollower(r.Run, r.Operation, r.Selection, &r.Progress)
	for _, m := range r.Members {
		stack := &Stack{StackInput: *m.input}
		stack.Undo = nil
		stack.link()
		for _, order := range stack.Forgone {
			stack.forgo(order)
		}
		f.Stacks = append(f.Stacks, stack)
	}
	return f
}

func newFollower(run protocol.Run, operation api.Operation, selection api.Selection, own *Progress) *Follower {
	return &Follower{Own: own, Undone: map[Place]api.ReleaseStatus{}, Run: api.RunStatus{
		Operation: operation, Stack: run.Stack, Environment: run.Environment, Origin: run.Origin, Selection: selection,
		Phase: api.PhaseWaiting, StartedAt: run.StartedAt,
	}}
}

// Stack returns that of a rollout's cluster, or nil.
func (f *Follower) Stack(cluster string) *Stack {
	if i, found := f.Own.position[cluster]; found && len(f.Own.Clusters) > 0 {
		return f.Stacks[i]
	}
	return nil
}

// ReleasesOf returns what one of the two Stacks of a rollout's cluster has told.
func (f *Follower) ReleasesOf(cluster string, undoes bool) []api.ReleaseStatus {
	releases := slices.Clone(f.Stack(cluster).Releases)
	for i := 0; undoes && i < len(releases); i++ {
		releases[i] = f.Undone[Place{cluster, releases[i].ID()}]
	}
	return releases
}

// Open returns the soaks of clusters, the releases and their undoings, that have started and not ended.
func (f *Follower) Open() map[Place]api.ReleaseStatus {
	open := maps.Clone(f.Undone)
	maps.DeleteFunc(open, func(_ Place, status api.ReleaseStatus) bool { return status.Phase.Final() })
	for i, stack := range f.Stacks {
		if cluster := f.ClusterAt(i); stack.Standing == protocol.StandingSoaking && !cluster.Phase.Final() {
			open[Place{cluster.Name}] = api.ReleaseStatus{}
		}
		for j := range stack.Releases {
			if status := &stack.Releases[j]; !status.Phase.Final() && !status.StartedAt.IsZero() {
				open[Place{f.ClusterAt(i).Name, status.ID()}] = *status
			}
		}
	}
	return open
}

// ClusterAt returns the status of a Stack's cluster. A Stack that is a run of its own has one with no name.
func (f *Follower) ClusterAt(i int) api.ClusterStatus {
	if len(f.Own.Clusters) == 0 {
		return api.ClusterStatus{Phase: api.PhaseProgressing}
	}
	return f.Own.Clusters[i]
}

// Fold takes in an event of a cluster's Stack, or with no cluster one of the topmost workflow.
func (f *Follower) Fold(cluster string, entry protocol.Journal) {
	if stack := f.Stack(cluster); stack != nil {
		if entry.Undoes {
			for _, status := range entry.Releases {
				f.Undone[Place{cluster, status.ID()}] = status
			}
			entry.Releases = nil
			for i, status := range stack.Releases {
				if status.Phase == api.PhaseProgressing || status.Phase == api.PhasePaused {
					stack.Releases[i].Phase = api.PhaseInterrupted // The Stack before this one has been terminated.
				}
			}
		}
		stack.Fold(entry)
		return
	}
	f.Own.Fold(entry)
	// A rollout speaks for the Stacks that have not started.
	for _, status := range entry.Releases {
		if stack := f.Stack(status.Cluster); stack != nil {
			stack.end(stack.child(status.ID()), status)
		}
	}
	for i := 0; entry.Forgone != nil && i < len(entry.Forgone.Clusters); i++ {
		f.Stack(entry.Forgone.Clusters[i]).forgo(*entry.Forgone)
	}
}

// End takes in the run's result, which is empty if it was terminated for that reason.
func (f *Follower) End(result protocol.Result, at time.Time, reason string) {
	f.Run.Phase, f.Run.FinishedAt, f.summary = cmp.Or(result.Phase, api.PhaseInterrupted), at, result.Summary
	if result.Phase == "" {
		f.Own.Message = "the run was terminated: " + cmp.Or(reason, "no reason was given")
	}
}

// Status returns where the run stands.
func (f *Follower) Status(live Live) api.RunStatus {
	run := f.Run
	run.Message = f.Own.Message
	open := !run.Phase.Final()
	if approval := f.Own.Approval; open && approval != nil && approval.Wave == f.Own.Awaited {
		run.Approval = approval
	}
	for _, order := range f.Own.Record {
		run.Orders = append(run.Orders, order.Order)
	}
	for i, stack := range f.Stacks {
		cluster := f.ClusterAt(i)
		if !open && !cluster.Phase.Final() {
			cluster.Phase, cluster.Message = run.Phase, cmp.Or(run.Message, f.summary)
		}
		if !cluster.Phase.Final() && stack.Standing == protocol.StandingSoaking {
			run.Phase = api.PhaseProgressing
			cluster.Message = cmp.Or(protocol.Labelled("soak: ", live[Place{cluster.Name}].Message), cluster.Message)
		}
		for _, c := range stack.Children {
			run.Releases = append(run.Releases, f.release(stack, c, cluster, live))
		}
		if len(f.Own.Clusters) > 0 {
			run.Clusters, run.Orders = append(run.Clusters, cluster), append(run.Orders, ordersTo(stack)...)
		}
		if !cluster.Phase.Final() && stack.Standing.Paused() {
			run.Phase = protocol.Busiest(run.Phase, api.PhasePaused)
		}
	}
	if open && f.Own.Standing.Paused() {
		run.Phase = protocol.Busiest(run.Phase, api.PhasePaused)
	}
	for i := 0; open && i < len(run.Releases); i++ {
		run.Phase = protocol.Busiest(run.Phase, run.Releases[i].Phase)
	}
	slices.SortStableFunc(run.Orders, func(a, b api.Order) int { return a.At.Compare(b.At) })
	return run
}

// ordersTo returns those that were sent to a rollout's Stack or to its releases, past the rollout.
func ordersTo(stack *Stack) (orders []api.Order) {
	for _, order := range stack.Record {
		if !order.Relayed {
			order.Cluster = cmp.Or(order.Cluster, stack.Cluster.Name)
			orders = append(orders, order.Order)
		}
	}
	return orders
}

func (f *Follower) release(stack *Stack, c *Child, cluster api.ClusterStatus, live Live) api.ReleaseStatus {
	status, key := *c.Status, Place{cluster.Name, c.node.ID}
	if undone, found := f.Undone[key]; found {
		status = withUndoing(status, undone)
	}
	status.Cluster, status.Needs = cluster.Name, nil
	for _, need := range c.node.Needs {
		status.Needs = append(status.Needs, stack.Nodes[need].ID)
	}
	step, beats := live[key]
	switch {
	case status.Phase.Final():
	case f.Run.Phase.Final(), cluster.Phase == api.PhaseInterrupted, cluster.Phase == api.PhaseCancelled && status.Phase == api.PhaseWaiting:
		status.Phase, status.Message, status.Reason = cluster.Phase, cluster.Message, cluster.Reason
		status.FinishedAt = f.Run.FinishedAt
		if status.Phase == api.PhaseBlocked {
			status.Cause = f.Run.Phase
		}
	case beats && status.Phase != api.PhasePaused:
		status.Phase, status.Step, status.Message = step.Phase(), step.Step, step.Message
	case status.Phase != api.PhaseWaiting || status.Message != "":
	case cluster.Phase == api.PhaseWaiting && stack.Standing != protocol.StandingHeld:
		status.Message = "waiting for its wave"
	default:
		status.Message = c.WaitsFor()
	}
	return status
}

// withUndoing returns one status for what a run has done to a release, and what it has undone.
func withUndoing(done, undone api.ReleaseStatus) api.ReleaseStatus {
	cause := done.Message
	if done.Phase.Succeeded() {
		cause = ""
	}
	switch undone.Phase {
	case api.PhaseUnchanged:
	case api.PhaseDeployed, api.PhaseUninstalled:
		done.Warnings = slices.Concat(done.Warnings, undone.Warnings)
		done.Phase, done.Message, done.FinishedAt = api.PhaseRolledBack, protocol.Joined("\n", cause, undone.Message), undone.FinishedAt
		done.Chart, done.Revision, done.SourceRevision = undone.Chart, undone.Revision, undone.SourceRevision
	case api.PhaseSkipped, api.PhaseSuperseded, api.PhaseBlocked:
		done.Warnings = append(slices.Clone(done.Warnings), "not undone: "+undone.Message)
	default:
		undone.StartedAt = cmp.Or(done.StartedAt, undone.StartedAt)
		if undone.Phase.Final() {
			undone.Phase, undone.Message = api.PhaseFailed, protocol.Joined("\n", cause, "the undoing did not finish: "+undone.Message)
		}
		return undone
	}
	return done
}
