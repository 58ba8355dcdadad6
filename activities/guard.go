package activities

import (
	"context"
	"sync"
	"time"

	"github.com/jellydator/ttlcache/v3"
	"go.temporal.io/sdk/activity"

	"github.com/helmflow/helmflow/internal/access/proof"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/bundle/clusterstore"
	"github.com/helmflow/helmflow/internal/release/batch"
	"github.com/helmflow/helmflow/internal/release/grant"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// rememberedGrants is how many a worker keeps in mind. It can read any other again.
const rememberedGrants = 1024

// unguarded are the activities that ask nothing of the cluster for a run. Upload verifies its own request.
var unguarded = []string{
	protocol.FindWorker.Name, protocol.AwaitRelease.Name, protocol.AwaitStack.Name, protocol.EvictHolder.Name, protocol.Upload.Name,
}

// guard stands before every other activity of a worker that has a policy.
type guard struct {
	*activities
	policy   policyFile
	verifier proof.Verifier
	held     *ttlcache.Cache[string, *heldGrant]
}

// heldGrant is what a worker knows of a grant.
type heldGrant struct {
	mu    sync.Mutex
	grant *grant.Grant
	// read is when it was last asked for, open when its workflow was last seen to be, and closed when that has ended.
	read, open, closed time.Time
}

func newGuard(a *activities) (*guard, error) {
	g := &guard{activities: a, held: ttlcache.New(ttlcache.WithCapacity[string, *heldGrant](rememberedGrants))}
	g.policy.path = a.config.PolicyFile
	return g, g.policy.read()
}

// admit narrows an activity's input in place, and gives its attempt the means to act as the run's account.
func (g *guard) admit(ctx context.Context, input any) error {
	t, claim := attemptOf(ctx), grant.ClaimOf(input)
	if claim.Grant == "" {
		return grant.ErrNone
	}
	var err error
	if t.grant, err = g.living(ctx, claim, ordersMatter(input)); err != nil {
		return err
	}
	if err := claim.Narrow(t.grant, g.policy.Load()); err != nil {
		return err
	}
	if step, decided := input.(*protocol.DecisionStep); decided {
		info := activity.GetInfo(ctx)
		if err := t.grant.Decided(step, info.WorkflowExecution.RunID, worksOf[info.ActivityType.Name]...); err != nil {
			return err
		}
	}
	t.tenant = g.tenantFor(t.grant.Account)
	return nil
}

// worksOf has the decisions that each step carries out.
var worksOf = map[string][]protocol.Work{
	protocol.InstallCRDs.Name:   {protocol.WorkCreate},
	protocol.RecordPending.Name: {protocol.WorkCreate, protocol.WorkClaim},
	protocol.CorrectDrift.Name:  {protocol.WorkCorrect},
}

// ordersMatter reports whether an input may rest on an order that another worker has admitted.
func ordersMatter(input any) bool {
	switch in := input.(type) {
	case *protocol.LockStep:
		return in.Force || in.ReplaceHooks || in.Approved != nil || in.Remedies || in.Undoes.Run != "" || len(in.Orders) > 0
	case *protocol.PreviewInput, *protocol.UndoInput, *protocol.VerdictInput, *protocol.SampleInput, *protocol.DriftInput:
		return true
	case protocol.StepInput:
		_, checks := in.(*protocol.CheckInput)
		return checks || len(in.Common().Orders) > 0
	}
	return false
}

// living returns a grant that still serves the activity's workflow.
func (g *guard) living(ctx context.Context, claim grant.Claim, afresh bool) (_ *grant.Grant, err error) {
	item, _ := g.held.GetOrSet(claim.Grant, &heldGrant{})
	held, asked := item.Value(), time.Now()
	held.mu.Lock()
	defer held.mu.Unlock()
	if held.grant == nil || afresh && held.read.Before(asked) { // Those that have queued for one read share the next.
		now := time.Now()
		read, err := g.readGrant(ctx, claim.Grant)
		if err != nil {
			return nil, err
		}
		held.grant, held.read = read, now
	}
	if held.grant == nil {
		return nil, grant.ErrNone
	}
	err = g.serves(ctx, held, claim.Finishes)
	return held.grant, err
}

// readGrant returns nil if there is none.
func (g *guard) readGrant(ctx context.Context, name string) (*grant.Grant, error) {
	sealed, err := g.store.Grant(ctx, name)
	if err != nil {
		return nil, err
	}
	return g.openGrant(ctx, sealed)
}

func (g *guard) openGrant(ctx context.Context, sealed []byte) (*grant.Grant, error) {
	if sealed == nil {
		return nil, nil
	}
	return opened[*grant.Grant](ctx, g.activities, sealed)
}

// editGrant stores what a function makes of a grant, which may be nil, unless it returns the same. It returns the result.
func (g *guard) editGrant(ctx context.Context, name string, edit func(*grant.Grant) (*grant.Grant, error)) (next *grant.Grant, _ error) {
	err := g.store.EditGrant(ctx, name, func(sealed []byte) (*clusterstore.Grant, error) {
		old, err := g.openGrant(ctx, sealed)
		if err != nil {
			return nil, err
		}
		if next, err = edit(old); err != nil || next == old {
			return nil, err
		}
		identity, err := g.identity(ctx, false)
		if err != nil {
			return nil, err
		}
		stored := &clusterstore.Grant{Until: next.Lasts()}
		if next.Schedule != nil {
			stored.Schedule = next.Workflow
		} else if !next.Reads() {
			stored.Workflows = []string{next.Workflow, protocol.NotifyWorkflowID(next.Run.ID)}
		}
		stored.Sealed, err = bundle.SealJSON(identity.Recipient(), next)
		return stored, err
	})
	return next, err
}

// lock is steps.AcquireLock within a grant.
func (g *guard) lock(ctx context.Context, step *steps.Attempt, in *protocol.LockStep) (decision protocol.Decision, err error) {
	granted, policy, id := attemptOf(ctx).grant, g.policy.Load(), in.Release.ID()
	facts := grant.Facts{
		Records: func() (record.History, *ledger.Ledger, error) { return step.Records(ctx, false) },
		Undoable: func(scope protocol.Scope) (protocol.Undoable, error) {
			history, books, err := step.Records(ctx, false)
			if err != nil {
				return protocol.Undoable{}, err
			}
			return step.View().Undoable(ctx, history, books, scope)
		},
	}
	if err := granted.Lock(policy, in, facts); err != nil {
		return decision, err
	}
	if decision, err = steps.AcquireLock(ctx, step, *in); err != nil {
		return decision, err
	}
	if decision.Locked && in.Continues == nil {
		history, books, err := step.Records(ctx, true)
		if err != nil {
			return protocol.Decision{}, err
		}
		if err := granted.Spent(policy, id, decision, history, books); err != nil {
			return protocol.Decision{}, err
		}
	}
	decision.Chart = granted.Sealed(id, decision.Chart)
	decision.Seal = granted.SealOf(id, activity.GetInfo(ctx).WorkflowExecution.RunID, decision)
	return decision, nil
}

// recordVerdict is Batch.RecordVerdict within a grant, if there is one.
func recordVerdict(ctx context.Context, b *batch.Batch, in protocol.VerdictInput) (none protocol.None, err error) {
	granted := attemptOf(ctx).grant
	if granted == nil || in.Rejection == "" || in.Wave {
		return b.RecordVerdict(ctx, in)
	}
	for i, claimed := range in.Subjects {
		onRecord := func(step *steps.Attempt) (protocol.Subject, error) {
			history, books, err := step.Records(ctx, false)
			if err != nil {
				return claimed, err
			}
			return granted.Subject(claimed, history, books), nil
		}
		if in.Subjects[i], err = batch.InStep(ctx, b, in.For(claimed.Release), ready.Silent, onRecord); err != nil {
			return none, err
		}
	}
	return b.RecordVerdict(ctx, in)
}

func fetchChart(ctx context.Context, step *steps.Attempt, call protocol.Call) (protocol.Chart, error) {
	chart, err := steps.FetchChart(ctx, step, call)
	if granted := attemptOf(ctx).grant; granted != nil {
		chart = granted.Sealed(call.Release.ID(), chart)
	}
	return chart, err
}
