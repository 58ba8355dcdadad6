package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/decide"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/lease"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/record"
)

// lockPoll is how often a queued release looks at the lock.
const lockPoll = 500 * time.Millisecond

// locking is one attempt at AcquireLock.
type locking struct {
	*Step
	in protocol.LockStep
	// wanted is nil unless the goal is to deploy.
	wanted  *input
	history record.History
	// listed is when history was read under the lock.
	listed time.Time
	// abandoners are the tokens of the runs that left the Lease behind.
	abandoners []string
	// repaired says what this attempt has closed.
	repaired string
	// same remembers, by resourceVersion, which records have been found to match the input.
	same map[string]bool
}

// AcquireLock takes the release's lock, clears what is in the way and decides
// what to do. If there is plainly nothing to do, it writes nothing.
func (s *Step) AcquireLock(ctx context.Context, in protocol.LockStep) (protocol.Plan, error) {
	l := &locking{Step: s, in: in, same: map[string]bool{}}
	plan, err := l.acquire(ctx)
	if l.wanted != nil {
		plan.Chart = s.resolved(l.wanted.chart)
	}
	return plan, err
}

func (l *locking) acquire(ctx context.Context) (protocol.Plan, error) {
	s := l.Step
	var holder *lease.Holder
	reads := []func() error{
		func() error { return l.prepare(ctx) },
		func() (err error) { l.history, err = s.store.History(ctx); return err },
		func() (err error) { holder, err = s.lock.Peek(ctx, nil); return err },
	}
	// Without leave to install, not even a namespace may be created before the history is known.
	looks := !l.in.Changed || s.spec.Helm.UpgradeOnly
	if !looks {
		reads = reads[:1]
	}
	if err := kube.Together(reads...); err != nil {
		return protocol.Plan{}, err
	}
	if holder == nil && looks {
		if plan, idle, err := l.idle(ctx); idle || err != nil {
			if err == nil {
				s.last()
			}
			return plan, err
		}
	}
	if err := l.take(ctx, holder); err != nil {
		return protocol.Plan{}, err
	}
	plan, err := l.plan(s.underLock(ctx))
	plan.Locked, plan.Message = true, cmp.Or(plan.Message, l.repaired)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.planned, s.plannedAt = l.history, l.listed
	return plan, err
}

func (l *locking) prepare(ctx context.Context) (err error) {
	if l.in.Goal != protocol.GoalDeploy {
		return nil
	}
	// Rendering will need discovery, and reports its errors.
	go func() { _, _ = l.discover(context.WithoutCancel(ctx)) }()
	if l.wanted, err = l.input(ctx, l.in.Chart); err == nil {
		l.wanted.Redeploy = l.in.Redeploy
	}
	return err
}

// idle reports whether the plan needs no lock, given that nobody holds it.
func (l *locking) idle(ctx context.Context) (protocol.Plan, bool, error) {
	if err := l.checkClaim(); err != nil {
		return protocol.Plan{}, false, err
	}
	switch {
	case l.in.Goal == protocol.GoalDeploy:
		return l.unchanged(ctx, true)
	case len(l.history) > 0:
		return protocol.Plan{}, false, nil
	case l.in.Goal == protocol.GoalUninstall:
		return protocol.Plan{Work: protocol.WorkNone, Message: "it is not installed"}, true, nil
	}
	return protocol.Plan{}, false, l.notInstalled()
}

func (l *locking) notInstalled() error {
	return fault.Permanentf("there is no release %s in the namespace %s", l.spec.Name, l.spec.RecordNamespace())
}

// take queues for the Lease for as long as its holder lives.
func (l *locking) take(ctx context.Context, holder *lease.Holder) error {
	for {
		free, err := l.mayTake(ctx, holder)
		if err != nil {
			return err
		}
		if free {
			taken, err := l.lock.Take(ctx, holder)
			if fault.Absent(err) {
				err = l.createNamespace(ctx, l.spec.RecordNamespace())
			}
			if err != nil {
				return err
			}
			if taken {
				l.abandoners = l.lock.Abandoners(holder)
				return nil
			}
		} else {
			l.patience.Report("waiting for run " + holder.Run + ", which holds the lock")
			if err := sleep(ctx, lockPoll); err != nil {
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
	return err == nil && (l.wanted == nil || history.Newest().MarkOrEmpty().Digest != l.wanted.Digest), err
}

func (l *locking) createNamespace(ctx context.Context, name string) error {
	if !l.spec.CreateNamespace || l.in.Goal != protocol.GoalDeploy {
		return fault.Permanentf("the namespace %s does not exist; create it, or set createNamespace", name)
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"name": name}}}
	_, err := l.cluster.Typed.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{FieldManager: kube.FieldManager})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create the namespace %s: %w", name, err)
	}
	return nil
}

// plan holds the lock. It gets past whatever was left open, and then decides.
func (l *locking) plan(ctx context.Context) (protocol.Plan, error) {
	for {
		var err error
		l.listed = time.Now()
		if l.history, err = l.store.History(ctx); err != nil {
			return protocol.Plan{}, err
		}
		if err := cmp.Or(l.checkClaim(), l.checkExpected(), l.reconcileStatus(ctx)); err != nil {
			return protocol.Plan{}, err
		}
		if l.in.Goal == protocol.GoalDeploy {
			l.warnOfMove(ctx)
		}
		newest := l.history.Newest()
		switch decision := l.decide(); decision.Action {
		case decide.Yield:
			return protocol.Plan{}, fault.Supersededf("%s", decision.Reason)
		case decide.Await:
			l.patience.Report(decision.Reason)
			err = cmp.Or(sleep(ctx, 2*lockPoll), l.lock.Confirm(ctx))
		case decide.Repair:
			err = l.closeAbandoned(ctx, newest, decision.Reason)
		case decide.Resume:
			return l.claim(ctx, string(newest.Mark.Operation), "resumed: "+decision.Reason)
		default:
			return l.planGoal(ctx)
		}
		if err != nil {
			return protocol.Plan{}, err
		}
	}
}

func (l *locking) decide() decide.Decision {
	situation := decide.Situation{History: l.history, Owner: l.owner, StaleAfter: time.Duration(l.spec.StaleAfter), Force: l.in.Force, Now: time.Now()}
	switch l.in.Goal {
	case protocol.GoalDeploy:
		return decide.Deploy(situation, l.wanted.Input)
	case protocol.GoalRollback:
		situation.Resumes = l.isMyRollback
	case protocol.GoalUninstall:
		situation.Resumes = func(mark record.Mark) bool { return mark.Operation == record.Uninstall }
	}
	return decide.Clear(situation)
}

func (l *locking) isMyRollback(mark record.Mark) bool {
	return mark.Operation == record.Rollback && (l.in.Revision == 0 || l.in.Revision == mark.Source)
}

// checkClaim keeps two stacks from taking a release from each other in turns. Only a deploy can take one over.
func (l *locking) checkClaim() error {
	claim, run := l.history.Claim(), l.job.Run
	owner, asker := stackName(claim.Stack, claim.Environment), stackName(run.Stack, run.Environment)
	switch {
	case claim.Stack == "" || run.Stack == "" || claim.Stack == run.Stack && (claim.Environment == run.Environment || claim.Environment == ""):
		return nil
	case l.in.Goal != protocol.GoalDeploy:
		return fault.Permanentf("the release belongs to the stack %s, not to %s, and is left alone; only its own stack may %s it", owner, asker, l.in.Goal)
	case l.spec.TakeOwnership:
		return nil
	}
	return fault.Permanentf("the release belongs to the stack %s, not to %s; remove it from one of them, and set takeOwnership to move it here", owner, asker)
}

func stackName(stack, environment string) string {
	if environment == "" {
		return stack
	}
	return stack + " (environment " + environment + ")"
}

// checkExpected keeps a remediation from undoing what someone else has done since.
func (l *locking) checkExpected() error {
	newest, expect := l.history.Newest(), l.in.Expect
	switch {
	case expect == 0, newest.Revision == expect, newest.OwnedBy(l.owner):
		return nil
	case l.in.Goal == protocol.GoalRollback && newest.Revision > expect && l.isMyRollback(newest.MarkOrEmpty()):
		return nil
	case len(l.history) == 0:
		return fault.Supersededf("someone else has uninstalled the release since revision %d", expect)
	}
	return fault.Supersededf("revision %d has been followed by revision %d, which is left alone", expect, newest.Revision)
}

// Unlock gives the lock up.
func (s *Step) Unlock(ctx context.Context, _ protocol.Job) (protocol.None, error) {
	s.last()
	return protocol.None{}, s.lock.Release(ctx)
}

func isDeployed(head record.Head) bool { return head.Status == release.StatusDeployed }
