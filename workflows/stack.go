package workflows

import (
	"encoding/json"
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// stack turns the tasks of a model.Stack into calls of Temporal, and their results into events.
type stack struct {
	*model.Stack
	driver *driver
}

func stackWorkflow(root workflow.Context, input json.RawMessage) (protocol.Result, error) {
	ctx, _ := workflow.NewDisconnectedContext(root)
	opened, err := open(ctx, input, func(s *model.Stack) *protocol.Run { return &s.Run })
	if err != nil {
		return refuse(err)
	}
	s := &stack{Stack: opened}
	s.Open(workflow.Now(ctx))
	d := newDriver(s, &s.Core, s.Run)
	s.driver = d
	d.listen(root, ctx, stackOrders, s.Unread)
	s.Unread = nil
	onEvent(ctx, d, protocol.OrderSignal, s.TakeRelayed)
	onEvent(ctx, d, protocol.NoteSignal, s.ChildNoted)
	onEvent(ctx, d, protocol.ConsentSignal, s.Consented)
	onEvent(ctx, d, protocol.OvertakeSignal, s.Overtaken)
	return d.drive(ctx)
}

func (s *stack) perform(ctx workflow.Context, task model.Task) (event func()) {
	switch i := task.Of; task.Kind {
	case model.StartChild:
		execution := s.startRelease(ctx, i)
		return func() { s.Started(i, execution) }
	case model.AwaitChild:
		status := awaitChild(ctx, s.driver, i, func() api.ReleaseStatus {
			status, _ := execute(ctx, protocol.AwaitRelease, "wait for "+s.Nodes[i].ID, s.Children[i].Execution)
			return status
		})
		return func() { s.ChildEnded(i, status) }
	case model.Announce:
		met, _ := execute(ctx, protocol.Announce, "look for other runs on this cluster", s.Announcement())
		return func() { s.Announced(met) }
	case model.MeetHolder:
		holder, _ := execute(ctx, protocol.MeetHolder, "find who has "+s.Nodes[i].ID, s.HolderInput(i))
		return func() { s.MetHolder(i, holder) }
	case model.EvictHolder:
		_, _ = execute(ctx, protocol.EvictHolder, "if the holder's command is suspended", s.Children[i].Execution)
		return func() { s.Evicted(i) }
	case model.FindUnchanged:
		in := s.CheckInput(i)
		summary := fmt.Sprintf("check %d of %d releases for changes", len(in.Releases), len(s.Nodes))
		found, _ := execute(ctx, protocol.FindUnchanged, summary, in)
		return func() { s.Checked(i, found) }
	case model.FetchAhead:
		in := protocol.CheckInput{Call: s.Call(), Releases: s.Checks.Ahead}
		_, _ = execute(ctx, protocol.FetchAhead, fmt.Sprintf("for %d releases", len(in.Releases)), in)
		return s.FetchedAhead
	case model.FindHold:
		found, err := execute(ctx, protocol.FindHold, escape(s.Gate.Hold.Why), s.HoldInput())
		return func() { s.FoundHold(found, failure(err)) }
	case model.Preview:
		in := s.PreviewInput()
		seen, err := visit(ctx, protocol.Preview, s.Cluster, previewTime, &in, &in.Call)
		return func() { s.Previewed(seen, failure(err)) }
	case model.FindUnverified:
		in := s.UnverifiedInput()
		trial, err := visit(ctx, protocol.FindUnverified, s.Cluster, patiently, &in, &in.Call)
		return func() { s.FoundUnverified(trial, failure(err)) }
	case model.FindForebears:
		in := s.ForebearsInput()
		runs, _ := visit(ctx, protocol.FindForebears, s.Cluster, patiently, &in, &in.Call)
		return func() { s.FoundForebears(runs) }
	case model.FindUndoable:
		in := s.UndoInput()
		found, err := visit(ctx, protocol.FindUndoable, s.Cluster, patiently, &in, &in.Call)
		return func() { s.FoundUndoable(found, failure(err)) }
	}
	return performForSoak(ctx, &s.Soak)
}

func (s *stack) startRelease(ctx workflow.Context, i int) protocol.Execution {
	in, operation := s.ChildInput(i), s.OperationOf(i)
	in.Reset = wasReset(ctx)
	policy := in.WithDefaults()
	terms := fmt.Sprintf("timeout %s, onUpgradeFailure %s, onInstallFailure %s", policy.Timeout, policy.OnUpgradeFailure, policy.OnInstallFailure)
	return startChild(ctx, s.driver, i, protocol.WorkflowFor(operation), workflow.ChildWorkflowOptions{
		WorkflowID:            protocol.ReleaseWorkflowID(s.Cluster.ID, in.ID()),
		StaticSummary:         fmt.Sprintf("%s %s", operation, escape(in.ID())),
		StaticDetails:         childDetails(ctx, s.Cluster, "Policy", terms),
		Memo:                  map[string]any{protocol.MemoRun: s.Memo(operation)},
		TypedSearchAttributes: attributes(s.Run, s.Cluster, keyword(protocol.AttributeNamespace, in.Namespace), keyword(protocol.AttributeRelease, in.Name)),
	}, in)
}

func (s *stack) page(ctx workflow.Context) page {
	p := page{headline: s.Tally(), columns: []string{"Release", "Phase", "Step", "Detail"}, links: map[int]string{}}
	for i, c := range s.WorthALook() {
		if c.State == model.ChildRunning {
			p.links[i] = pageOf(ctx, c.Execution)
		}
		p.rows = append(p.rows, []string{c.Status.ID(), string(c.Status.Phase), c.Status.Step, s.Detail(c)})
	}
	p.more, p.signals = len(s.Nodes)-len(p.rows), signalsHelp(stackOrders, "release")
	return p
}
