package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// atOnce bounds the clusters that are being asked something. One that has taken slowAfter no longer counts.
	atOnce, slowAfter = 32, 3 * time.Second
	// contactTime is how long the clusters that have answered wait for the others. It outlasts DefaultWorkerTimeout.
	contactTime = 8 * time.Second
)

// throttle starts work on many clusters without flooding Temporal, and without letting those that are down hold the rest up.
type throttle chan struct{}

func (t throttle) start(work func()) {
	t <- struct{}{}
	free := sync.OnceFunc(func() { <-t })
	time.AfterFunc(slowAfter, free)
	go func() {
		defer free()
		work()
	}()
}

// sideBySide returns what a function makes of each of all.
func sideBySide[In, Out any](all []In, do func(In) Out) []Out {
	results, pace := make([]Out, len(all)), make(throttle, atOnce)
	var running sync.WaitGroup
	running.Add(len(all))
	for i, one := range all {
		pace.start(func() {
			defer running.Done()
			results[i] = do(one)
		})
	}
	running.Wait()
	return results
}

// contact has its error once done is closed.
type contact struct {
	done chan struct{}
	err  error
}

// reach finds out which clusters answer, once. A worker whose apiserver is down tries for a minute, and the others do not wait for that.
func (c *Client) reach(ctx context.Context, stacks []*Stack) {
	if len(stacks) < 2 || stacks[0].contact != nil {
		return
	}
	pace, answers := make(throttle, atOnce), make(chan error, len(stacks))
	for _, stack := range stacks {
		first := &contact{done: make(chan struct{})}
		stack.contact = first
		pace.start(func() {
			_, first.err = c.Put(ctx, stack.Target, nil, "")
			close(first.done)
			answers <- first.err
		})
	}
	var overdue <-chan time.Time
	for left, soon := len(stacks), time.After(contactTime); left > 0; left-- {
		select {
		case err := <-answers:
			if err == nil {
				overdue = soon
			}
		case <-overdue:
			left = 0
		}
	}
	for _, stack := range stacks {
		select {
		case <-stack.contact.done:
			if errors.Is(stack.contact.err, ErrUnreachable) {
				stack.outage = stack.contact.err
			}
		default:
			stack.outage, stack.late = Unreachablef("the workers of the cluster %s have not answered yet; its apiserver may be down", stack.Target.Name), true
		}
	}
}

// delivery is one stack on its way to its cluster's workers.
type delivery struct {
	*Stack
	wave  *protocol.Wave
	input *protocol.StackInput
	// uploads is false if the run needs no bundle, and carries true if it will use it only later.
	uploads, carries bool
	// request is what a cluster that has a policy is asked to admit.
	request protocol.Request
	// admission has a name only where it has.
	admission protocol.Admission
}

// inputs checks every stack. The deliveries point into the input.
func inputs(request Request) (rollout protocol.RolloutInput, deliveries []*delivery, _ error) {
	rollout = protocol.RolloutInput{
		Version: protocol.Version, Operation: request.Operation, Rollout: request.Settings, Restraint: request.Restraint,
		Selection: request.Selection, Waves: make([]protocol.Wave, len(request.Waves)),
	}
	rollout.Rollout.Waves, rollout.Notify = nil, nil
	var err error
	if rollout.Audience, err = request.audience(); err != nil {
		return rollout, nil, err
	}
	deploys := request.Operation == api.OperationDeploy
	if !deploys || rollout.OnFailure == api.RolloutStop {
		rollout.OnFailure = ""
	}
	// A person can roll a run back between its waves.
	undoable := deploys && (rollout.OnFailure != "" || len(request.Waves) > 1 || slices.ContainsFunc(request.Stacks(), (*Stack).Soaks))
	for w, wave := range request.Waves {
		rollout.Waves[w] = protocol.Wave{Number: wave.Number, MaxParallel: wave.MaxParallel, NeedsApproval: wave.NeedsApproval, Approvers: wave.approvers, Unreachable: map[string]string{}, Stacks: make([]protocol.StackInput, len(wave.Stacks))}
		for i, stack := range wave.Stacks {
			in, err := stack.input(request.Operation)
			if err != nil {
				return rollout, nil, err
			}
			in.Concurrency, in.Redeploy, in.Asked = request.Concurrency, request.Redeploy, request.Asked
			in.Soaks = deploys && stack.Soak != nil
			in.Undoable, in.Whole, in.Mended = undoable, stack.whole(), stack.Mended
			in.Adopters, in.Purges = stack.Adopters, stack.Purges
			rollout.Waves[w].Stacks[i] = in
			d := &delivery{Stack: stack, wave: &rollout.Waves[w], input: &rollout.Waves[w].Stacks[i], uploads: deploys}
			d.carries = w > 0 || wave.NeedsApproval || wave.MaxParallel > 0 || rollout.Windows != nil ||
				slices.ContainsFunc(stack.Releases, func(r api.Release) bool { return r.Soak != nil })
			if request.Operation == api.OperationUninstall && wave.NeedsApproval {
				d.uploads = true // For its preview.
			}
			d.request = protocol.Request{Receivers: request.Receivers, NeedsApproval: wave.NeedsApproval, Wave: wave.Number}
			in.Restraint, in.Windows = rollout.Restraint, rollout.Windows
			if wave.NeedsApproval && !rollout.SkipUnchanged {
				d.request.AlwaysAsks = true
			}
			d.request.Input = &in
			d.request.Undoes = rollout.OnFailure == api.RolloutRollback || rollout.OnFailure == api.RolloutRollbackWave
			deliveries = append(deliveries, d)
		}
	}
	return rollout, deliveries, nil
}

// handOver gives each cluster's workers their bundle, and returns the deliveries that are late. One cluster being down does not hold up the others.
func (c *Client) handOver(ctx context.Context, deliveries []*delivery) (late []*delivery, _ error) {
	errs := sideBySide(deliveries, func(d *delivery) (err error) {
		d.admission, err = c.deliver(ctx, *d)
		d.input.Bundle, d.input.Work = d.admission.Bundle, d.admission.Work
		return err
	})
	down := func(err error) bool { return errors.Is(err, ErrUnreachable) }
	for i, d := range deliveries {
		if down(errs[i]) {
			d.wave.Unreachable[d.Target.Name] = errs[i].Error()
		}
		if down(errs[i]) && d.late {
			d.wave.Late, late = append(d.wave.Late, d.Target.Name), append(late, d)
		}
	}
	if slices.ContainsFunc(errs, func(err error) bool { return !down(err) }) {
		errs = slices.DeleteFunc(errs, down)
	}
	return late, errors.Join(errs...)
}

// handOverLate tells a run that has started what has come of a late delivery. If it cannot, the run gives the cluster up in time.
func (r *Run) handOverLate(ctx context.Context, d delivery) {
	<-d.contact.done
	stack := *d.Stack
	d.Stack, stack.outage = &stack, stack.contact.err
	stored, err := r.client.deliver(ctx, d)
	sent := protocol.HandOver{Cluster: d.Target.Name, Bundle: stored.Bundle, Work: stored.Work}
	if ctx.Err() != nil {
		sent.GaveUp = new("its workers had not answered when the command that started the run was stopped")
	} else if err != nil {
		sent.GaveUp = new(err.Error())
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	_ = r.client.Temporal.SignalWorkflow(ctx, r.ID, "", string(protocol.HandOverSignal), sent)
}

// deliver uploads the stack if the run needs it, and otherwise only makes sure of a worker.
func (c *Client) deliver(ctx context.Context, d delivery) (none protocol.Admission, _ error) {
	if d.input.Operation == api.OperationUninstall {
		d.Stack = d.Absent()
	}
	guarded, err := c.guarded(ctx, d.Stack)
	if err != nil {
		return none, err
	}
	var encoded []byte
	if d.uploads {
		if encoded, err = bundle.Encode(d.Stack.Stack); err != nil {
			return none, Inputf("%w", err)
		}
	}
	// The charts are fetched into the bundle now, while the passwords and tokens in it still work.
	var carry *protocol.Terms
	logsIn := slices.ContainsFunc(d.Repositories, func(r api.Repository) bool { return r.Password != "" || r.Token != "" })
	if logsIn && d.input.Operation == api.OperationDeploy {
		carry = &protocol.Terms{Of: d.request.Run.ID, IfFrozen: !d.carries, Besides: d.input.Besides}
	}
	if guarded {
		d.request.Carry = carry
		return c.admit(ctx, d.Target, d.request, encoded)
	}
	stored, err := c.Put(ctx, d.Target, encoded, d.request.Run.ID)
	if err == nil && carry != nil && stored.Work != "" {
		in := d.question(protocol.QuestionCarry, "", *carry)
		in.Call.Bundle = stored.ID
		short := shortRun{workflow: protocol.InspectWorkflow, bundles: []string{stored.ID}}
		var page protocol.InspectPage
		page, err = runShort[protocol.InspectPage](ctx, c.Temporal, d.Target, short, restartTimeout, in)
		stored.ID = cmp.Or(page.Bundle, stored.ID)
	}
	return protocol.Admission{Bundle: stored.ID, Work: stored.Work}, err
}
