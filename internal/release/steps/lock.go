package steps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/engine"
	"github.com/helmflow/helmflow/internal/release/lease"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// lockPoll is how often a queued release looks at the lock.
const lockPoll = 500 * time.Millisecond

// locking is one attempt at AcquireLock.
type locking struct {
	keeper
	drafter *draft.Drafter
	engine  *engine.Engine
	owner   record.Owner
	wait    ready.Wait
	in      protocol.LockStep

	// wanted is nil unless the goal is to deploy.
	wanted  *draft.Input
	history record.History
	// books is the ledger, in step with history.
	books *ledger.Ledger
	// listed is when history was read under the lock.
	listed time.Time
	// abandoners are the tokens of the runs that left the Lease behind.
	abandoners []string
	// closed is the revision that this attempt has closed as failed, and closedFor why.
	closed    int
	closedFor string
	holding   holding
}

// AcquireLock takes the release's lock, clears what is in the way and decides
// what to do. If there is plainly nothing to do, it writes nothing.
func AcquireLock(ctx context.Context, a *Attempt, in protocol.LockStep) (decision protocol.Decision, err error) {
	l := &locking{keeper: a.keeper(), drafter: a.drafter, engine: a.engine, owner: a.owner, wait: a.wait, in: in}
	l.lock.Doubt()
	if in.Continues != nil {
		return l.resume(ctx, a)
	}
	l.holding.stack = a.stack
	defer func() {
		if l.wanted != nil && err == nil {
			decision.Chart, decision.Trial = l.drafter.Resolved(l.wanted.Chart), l.trial(decision)
		}
	}()
	if err := l.awaitRequired(ctx); err != nil {
		return decision, err
	}
	holder, looked, err := l.look(ctx)
	if err != nil {
		return decision, err
	}
	if holder == nil && looked {
		if decision, idle, err := l.idle(ctx); err != nil {
			return decision, err
		} else if idle {
			a.last()
			return decision, nil
		}
	}
	if err := l.take(ctx, holder); err != nil {
		return decision, err
	}
	decision, err = l.clear(a.underLock(ctx))
	if decision.Locked = true; l.closed > 0 {
		decision.Message = cmp.Or(decision.Message, fmt.Sprintf("closed revision %d as failed: %s", l.closed, l.closedFor))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.decidedOn, a.decidedAt, a.unrecorded = l.history, l.listed, nil
	return decision, err
}

// look reads the input, and with it the history and the Lease unless the Stack has found work to do.
func (l *locking) look(ctx context.Context) (holder *lease.Holder, looked bool, err error) {
	reads := []func() error{
		func() error { return l.prepare(ctx) },
		func() (err error) { l.history, err = l.store.History(ctx); return err },
		func() (err error) { holder, err = l.lock.Peek(ctx, nil); return err },
	}
	// Without leave to install, not even a namespace may be created before the history is known.
	if looked = !l.in.Changed || l.Spec.Helm.UpgradeOnly; !looked {
		reads = append(reads[:1], func() error { return l.lookForHold(ctx) })
	}
	err = kube.Together(reads...)
	return holder, looked, err
}

func (l *locking) prepare(ctx context.Context) (err error) {
	if l.in.Goal != protocol.GoalDeploy {
		return nil
	}
	// Rendering will need discovery, and reports its errors.
	go func() { _, _ = l.drafter.Discover(context.WithoutCancel(ctx)) }()
	if l.wanted, err = l.drafter.Input(ctx, l.in.Chart); err == nil {
		l.wanted.Redeploy = l.in.Redeploy
	}
	return err
}

// idle reports whether the goal needs no lock, given that nobody holds it.
func (l *locking) idle(ctx context.Context) (protocol.Decision, bool, error) {
	decision := protocol.Decision{Work: protocol.WorkNone, Revision: l.history.Newest().Revision}
	switch _, err := l.Ownership(l.history, l.in.Goal); {
	case err != nil:
		return decision, false, err
	case len(l.history) == 0 && l.in.Goal == protocol.GoalUninstall:
		stored, err := l.lock.Ledger(ctx)
		return notInstalled, err == nil && !stored.Awaited(), err
	case len(l.history) == 0 && (l.in.Goal != protocol.GoalDeploy || l.Spec.Helm.UpgradeOnly):
		return decision, false, l.NotInstalled()
	case l.in.Goal != protocol.GoalDeploy:
		return decision, false, nil
	}
	if err := l.setHistory(ctx, l.history); err != nil {
		return decision, false, err
	}
	if remedy, err := l.unlessRejected(ctx); err != nil || remedy != nil {
		return *cmp.Or(remedy, &decision), true, err
	}
	if same, err := l.drafter.Matches(ctx, l.wanted, l.history, l.decide()); err != nil || !same {
		return decision, false, err
	}
	upkeep, err := l.Upkeep(ctx, l.history)
	decision.Message = upkeep.Message()
	return decision, !upkeep.Writes(), err
}

func (l *locking) readHistory(ctx context.Context) error {
	history, err := l.store.History(ctx)
	if err != nil {
		return err
	}
	return l.setHistory(ctx, history)
}

func (l *locking) setHistory(ctx context.Context, history record.History) (err error) {
	l.history = history
	l.books, err = l.Ledger(ctx, history)
	return err
}

// take queues for the Lease for as long as its holder lives.
func (l *locking) take(ctx context.Context, holder *lease.Holder) error {
	for {
		if err := l.unlessHeld(ctx); err != nil {
			return err
		}
		free, err := l.mayTake(ctx, holder)
		if err != nil {
			return err
		}
		if free {
			taken, err := l.lock.Take(ctx, holder)
			if fault.Absent(err) {
				l.holding.widen(l.in.Heed)
				err = l.createRecordNamespace(ctx)
			}
			if err != nil {
				return err
			}
			if taken {
				l.abandoners = l.lock.Abandoners(holder)
				return nil
			}
		} else {
			l.wait.Report("waiting for run " + holder.Run + ", which holds the lock")
			if err := kube.Sleep(ctx, lockPoll); err != nil {
				return err
			}
		}
		if holder, err = l.lock.Peek(ctx, holder); err != nil {
			return err
		}
	}
}

func (l *locking) mayTake(ctx context.Context, holder *lease.Holder) (bool, error) {
	if l.lock.Free(holder) || l.in.Force {
		return true, nil
	}
	if !holder.Yields {
		return false, nil
	}
	history, err := l.store.History(ctx)
	return err == nil && (l.wanted == nil || !l.wanted.Made(history.Newest().MarkOrEmpty())), err
}

// createRecordNamespace is the first write of an install, and so comes after what may turn that away.
func (l *locking) createRecordNamespace(ctx context.Context) error {
	err := l.unlessHeld(ctx)
	if err == nil && l.in.Approved != nil {
		err = l.readHistory(ctx)
	}
	if err == nil {
		err = l.unlessUnshown(ctx)
	}
	if err != nil {
		return err
	}
	return l.createNamespace(ctx, l.Spec.RecordNamespace())
}

func (l *locking) createNamespace(ctx context.Context, name string) error {
	if !l.Spec.CreateNamespace || l.in.Goal != protocol.GoalDeploy {
		return fault.Failf(api.ReasonMissing, "the namespace %s does not exist; create it, or set createNamespace", name)
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"name": name}}}
	_, err := l.Cluster.Typed.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{FieldManager: kube.FieldManager})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return redact.Errorf("create the namespace %s: %w", name, err)
	}
	return nil
}

// clear holds the lock. It gets past whatever was left open, and then decides.
func (l *locking) clear(ctx context.Context) (protocol.Decision, error) {
	for {
		l.listed = time.Now()
		if err := l.readHistory(ctx); err != nil {
			return protocol.Decision{}, err
		}
		if _, err := l.Ownership(l.history, l.in.Goal); err != nil {
			return protocol.Decision{}, err
		}
		if remedy, err := l.unlessRejected(ctx); err != nil || remedy != nil {
			return *cmp.Or(remedy, &protocol.Decision{}), err
		}
		if len(l.history) == 0 {
			l.holding.widen(l.in.Heed)
		}
		for _, check := range []func(context.Context) error{l.unlessHeld, l.unlessUnshown, l.unlessBorrowed, l.checkExpected, l.checkKeptVars, l.reconcileStatus} {
			if err := check(ctx); err != nil {
				return protocol.Decision{}, err
			}
		}
		if l.in.Goal == protocol.GoalDeploy {
			l.WarnOfMove(ctx, l.history)
		}
		newest, diagnosis := l.history.Newest(), l.decide()
		if err := l.tryAgain(ctx, diagnosis); err != nil {
			return protocol.Decision{}, err
		}
		var err error
		switch diagnosis.Standing {
		case decide.Overtaken:
			return protocol.Decision{}, fault.Supersededf("%s", redact.Own(diagnosis.Reason))
		case decide.Busy:
			l.wait.Report(diagnosis.Reason)
			err = cmp.Or(kube.Sleep(ctx, 2*lockPoll), l.lock.Confirm(ctx))
		case decide.Abandoned:
			err = l.closeAbandoned(ctx, newest, diagnosis.Reason)
		case decide.Resumable:
			return l.claim(ctx, newest.Mark.Verb, "resumed: "+diagnosis.Reason)
		default:
			return l.forGoal(ctx)
		}
		if err != nil {
			return protocol.Decision{}, err
		}
	}
}

func (l *locking) situation() decide.Situation {
	situation := l.Situation(l.history, l.books)
	situation.Force = l.in.Force
	if l.in.Expect > 0 {
		situation.Newer = "" // What follows a failure goes by the revision that it expects.
	}
	return situation
}

func (l *locking) decide() decide.Diagnosis {
	situation := l.situation()
	switch l.in.Goal {
	case protocol.GoalDeploy:
		return decide.Deploy(situation, l.wanted.Input)
	case protocol.GoalRollback:
		situation.Resumes = l.isMyRollback
	case protocol.GoalRepeat:
		// A restart may have come before the workflow heard of its record.
		situation.Resumes = func(mark record.Mark) bool { return mark.Owner.Run == l.owner.Run }
	case protocol.GoalUninstall:
		situation.Resumes = func(mark record.Mark) bool { return mark.Verb == protocol.VerbUninstall }
		situation.Wants = situation.Resumes
	}
	return decide.Obstacle(situation)
}

func (l *locking) isMyRollback(mark record.Mark) bool {
	return decide.RollsBackTo(mark, l.in.Revision)
}

// closeAbandoned closes a revision that nobody is working on any more. Its hooks are left as they are.
func (l *locking) closeAbandoned(ctx context.Context, head record.Head, reason string) error {
	mark := head.MarkOrEmpty()
	mark.Owner = l.owner
	if head.Status == release.StatusUninstalling && mark.Was == "" {
		mark.Was = release.StatusDeployed // Helm does not say what it found, and this is by far the likeliest.
	}
	if l.in.Asked != "" {
		reason += " (" + l.in.Asked + ")"
	}
	if err := l.restoreTTLs(ctx, head); err != nil {
		return err
	}
	_, err := l.rewrite(ctx, head, release.StatusFailed, &mark, func(body *record.Body) {
		body.Info.Description = failureDescription(mark.Verb, l.Spec.Name, fmt.Sprintf("closed by run %s: %s", l.owner.Run, reason))
	})
	l.closed, l.closedFor = head.Revision, reason
	return err
}

// reconcileStatus mends a newest record whose label and payload disagree, as
// after someone has edited one of them by hand. The one that says it is over wins.
func (l *locking) reconcileStatus(ctx context.Context) error {
	newest := l.history.Newest()
	if newest.Revision == 0 {
		return nil
	}
	body, err := l.Body(ctx, newest)
	if errors.Is(err, record.ErrCorrupt) || err == nil && body.Info.Status == newest.Status {
		return nil
	} else if err != nil {
		return err
	}
	status := newest.Status
	if newest.Open() || status == "" {
		status = body.Info.Status
	}
	l.history[len(l.history)-1], err = l.rewrite(ctx, newest, status, newest.Mark, func(*record.Body) {})
	return err
}
