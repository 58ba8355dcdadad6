package control

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// signedRun is what a run's history says of it, for an order to a cluster with a policy. That cluster checks it all.
type signedRun struct {
	protocol.Run
	waves []protocol.Wave
}

func (r *Run) signedRun(ctx context.Context) (run signedRun, _ error) {
	if r.client.shared == nil {
		return run, nil
	}
	described, err := r.client.Temporal.DescribeWorkflowExecution(ctx, r.ID, "")
	if err != nil {
		return run, r.signalled(err)
	}
	memo, _ := outcome.Memo(described.GetWorkflowExecutionInfo())
	if !memo.Run.Guarded || !outcome.Open(described.GetWorkflowExecutionInfo()) {
		return run, nil
	}
	run.Run = memo.Run
	run.waves, err = r.Stacks(ctx)
	return run, err
}

// each calls a function for the clusters that have a policy, and that a signal is for. One that is out of reach is left out.
func (run signedRun) each(ctx context.Context, c *Client, signal api.Signal, do func(*Stack) error) error {
	var stacks []*Stack
	for _, wave := range run.waves {
		for _, in := range wave.Stacks {
			_, missed := wave.Unreachable[in.Cluster.Name]
			named := cmp.Or(signal.Wave, wave.Number) == wave.Number && cmp.Or(signal.Cluster, in.Cluster.Name) == in.Cluster.Name
			// Giving a cluster up must not need that cluster.
			if (named || signal.Action == api.ActionSkip) && (!missed || slices.Contains(wave.Late, in.Cluster.Name)) {
				target, _ := c.Cluster(in.Cluster.Name, "") // Its workers check the name.
				stacks = append(stacks, &Stack{Target: target, Stack: api.Stack{Name: run.Stack, Environment: run.Environment}})
			}
		}
	}
	c.reach(ctx, stacks)
	errs := sideBySide(stacks, func(stack *Stack) error {
		if guarded, err := c.guarded(ctx, stack); err != nil || !guarded {
			return err
		}
		return do(stack)
	})
	if slices.Contains(errs, nil) {
		errs = slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, ErrUnreachable) })
	}
	return errors.Join(errs...)
}

// Showing returns what an approval will hold for. Under a policy that is what the clusters' workers say now, as anybody
// may have written the run's own account. The next approval that this handle sends is signed for just that.
func (r *Run) Showing(ctx context.Context, asked *api.Approval) (*api.Approval, error) {
	run, err := r.signedRun(ctx)
	if err != nil || !run.Guarded || asked == nil {
		return asked, err
	}
	var mu sync.Mutex
	seen := map[string]protocol.ClusterPreview{}
	err = run.each(ctx, r.client, api.Signal{Wave: asked.Wave}, func(stack *Stack) error {
		stack.Of = run.Grant
		findings, err := r.client.askOf(ctx, stack, nil, protocol.QuestionPreview, protocol.Terms{})
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			seen[stack.Target.Name] = *findings[0].Preview
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	r.shown = seen
	clusters := slices.Sorted(maps.Keys(seen))
	var previews []protocol.ClusterPreview
	for _, cluster := range clusters {
		previews = append(previews, seen[cluster])
	}
	shown := *asked
	shown.Changes, shown.More = model.Table(clusters, previews, math.MaxInt).Changes, 0
	for _, change := range asked.Changes { // Those of the other clusters are the run's word.
		change.Clusters = slices.DeleteFunc(slices.Clone(change.Clusters), func(name string) bool { return slices.Contains(clusters, name) })
		if len(change.Clusters) > 0 {
			shown.Changes = append(shown.Changes, change)
		}
	}
	return &shown, nil
}

// receipt has the run's clusters admit an order, if they have a policy and it needs a signature.
func (r *Run) receipt(ctx context.Context, name string, signal api.Signal) (receipt []byte, _ error) {
	if protocol.OnlyStops(name) {
		return nil, nil
	}
	run, err := r.signedRun(ctx)
	if err != nil || !run.Guarded {
		return nil, err
	}
	if name == api.SignalApprove && r.shown == nil {
		if signal, err = r.aim(ctx, signal); err != nil {
			return nil, err
		}
	}
	var mu sync.Mutex
	admit := func(stack *Stack) error {
		request := protocol.Request{Run: protocol.Run{Grant: run.Grant}, Workflow: r.ID, Order: &api.Order{Name: name, Signal: signal}}
		request.Marks = r.shown[stack.Target.Name].Marks
		admission, err := r.client.admit(ctx, stack.Target, request, nil)
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			receipt = admission.Receipt
		}
		return err
	}
	err = run.each(ctx, r.client, signal, admit)
	if err == nil && receipt == nil { // None that it is for has a policy, so the run's other clusters vouch for it.
		err = run.each(ctx, r.client, api.Signal{}, admit)
	}
	r.shown = nil
	return receipt, err
}

// aim makes an approval one of what the waiting wave would do now.
func (r *Run) aim(ctx context.Context, signal api.Signal) (api.Signal, error) {
	asked, err := r.Awaited(ctx, func() {})
	switch {
	case err != nil:
		return signal, err
	case asked == nil || signal.Wave != 0 && signal.Wave != asked.Wave:
		return signal, Inputf("that wave of the run %s has not asked yet, and under a policy an approval holds only for what was shown", r.ID)
	}
	signal.Wave, signal.Preview = asked.Wave, cmp.Or(signal.Preview, asked.Preview)
	_, err = r.Showing(ctx, asked)
	return signal, err
}
