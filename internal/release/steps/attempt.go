// Package steps changes a release on a cluster. Each step is a function that is
// safe to repeat, by this process or another.
package steps

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/engine"
	"github.com/helmflow/helmflow/internal/release/lease"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/view"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

// sessionIdle is how long a session outlives its last step on this worker.
const sessionIdle = 30 * time.Second

// Sessions begins the steps of all releases on one worker. Its exported fields must be set before use.
type Sessions struct {
	Engine *engine.Engine
	// LeaseDuration is lease.DefaultDuration when zero.
	LeaseDuration time.Duration

	mu   sync.Mutex
	open map[string]*session
}

// session is what one worker remembers between the steps of one workflow. It
// only saves requests: any step may find none.
type session struct {
	*engine.Memory
	owner record.Owner

	mu     sync.Mutex
	fences map[protocol.Ref]*record.Fence
	// decidedOn is the history that AcquireLock has read under the lock, at decidedAt.
	decidedOn record.History
	decidedAt time.Time
	// unrecorded is the error of FollowThrough, which is RecordPending's to report.
	unrecorded error
	// earlier holds the records before a revision, as RecordPending has seen them.
	earlier map[protocol.Ref]record.History

	// users and idle are guarded by Sessions.mu.
	users int
	idle  *time.Timer
}

// Attempt is one try at one step of one release. A step gets from it what it needs: the
// release's source, its lock (underLock), or its own revision (own).
type Attempt struct {
	*session
	drafter *draft.Drafter
	engine  *engine.Engine
	stack   api.Stack
	wait    ready.Wait
	onEnd   []func()
	// forget drops the session, if nobody uses it.
	forget func()
}

// Begin prepares an attempt, which must be ended.
func (s *Sessions) Begin(ctx context.Context, call protocol.Call, owner record.Owner, wait ready.Wait) (*Attempt, error) {
	r, err := s.Engine.Find(ctx, call)
	if err != nil {
		return nil, err
	}
	key := owner.Token + "/" + call.Cluster + "/" + r.Spec.ID() + call.Leave.Secret // A rollout looks at one release on several clusters.
	a := &Attempt{engine: s.Engine, wait: wait, stack: r.Stack, forget: func() { s.forget(key) }}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[string]*session{}
	}
	if a.session = s.open[key]; a.session == nil {
		a.session = &session{
			Memory: r.NewMemory(owner, cmp.Or(s.LeaseDuration, lease.DefaultDuration)),
			owner:  owner, idle: time.AfterFunc(sessionIdle, a.forget),
			fences: map[protocol.Ref]*record.Fence{}, earlier: map[protocol.Ref]record.History{},
		}
		s.open[key] = a.session
	}
	a.users++
	a.onEnd = append(a.onEnd, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		a.users--
		a.idle.Reset(sessionIdle)
	})
	a.drafter = r.Drafter(a.Memory, owner.Turn, wait)
	a.wait.Pods = a.drafter.Pods
	a.wait.Mask = a.Mask
	return a, nil
}

func (s *Sessions) forget(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if session := s.open[key]; session != nil && session.users == 0 {
		session.idle.Stop()
		delete(s.open, key)
	}
}

// End ends the attempt. err is what it came to.
func (a *Attempt) End(err error) {
	if err != nil {
		a.doubt()
	}
	for _, end := range a.onEnd {
		end()
	}
}

// doubt follows an error: a write may have landed unseen, and discovery may be what was wrong.
func (s *session) doubt() {
	s.Discovery.Renew()
	s.Lock.Doubt()
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.fences)
	clear(s.earlier)
	s.decidedAt = time.Time{}
}

// Mask returns a message without the run's values.
func (a *Attempt) Mask(message redact.Text) string { return a.drafter.Mask(message) }

// last has End drop the session too.
func (a *Attempt) last() { a.onEnd = append(a.onEnd, a.forget) }

// View is the release as the attempt sees it.
func (a *Attempt) View() *view.View { return a.drafter.View }

// Records returns the release's history and its ledger. With decided, they are those that AcquireLock has gone by.
func (a *Attempt) Records(ctx context.Context, decided bool) (history record.History, _ *ledger.Ledger, err error) {
	a.mu.Lock()
	history = a.decidedOn
	a.mu.Unlock()
	if !decided {
		a.Lock.Doubt()
		history, err = a.Store.History(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	books, err := a.drafter.Ledger(ctx, history)
	return history, books, err
}

func (a *Attempt) keeper() keeper { return keeper{a.drafter.View, a.Store, a.Lock} }

// underLock keeps the Lease alive, and returns a context whose writes need it.
func (a *Attempt) underLock(ctx context.Context) context.Context {
	a.onEnd = append(a.onEnd, a.Lock.Keep())
	return kube.WithGuard(ctx, a.Lock.Confirm)
}

// owned is the revision that a step works on.
type owned struct {
	keeper
	wait  ready.Wait
	fence *record.Fence
	head  record.Head
	body  *record.Body
	// history is there if it was asked for.
	history record.History
}

// look is how own makes sure of the revision.
type look int

const (
	// byHead reads as little as will do.
	byHead look = iota
	// byHistory also finds the records before it.
	byHistory
	// byMemory trusts any earlier look, for a step that writes nothing and checks as it goes.
	byMemory
	// toConclude is byHistory for the one step that may find its revision ended.
	toConclude
)

// own checks the fence, keeps the Lease alive, and returns a context whose writes need the fence.
func (a *Attempt) own(ctx context.Context, ref protocol.Ref, how look) (_ context.Context, o *owned, err error) {
	o = &owned{keeper: a.keeper(), wait: a.wait, fence: a.fence(ref)}
	if how == byHistory || how == toConclude {
		if o.history, err = a.historyOf(ctx, ref, how == toConclude); err != nil {
			return nil, nil, err
		}
	}
	a.onEnd = append(a.onEnd, a.Lock.Keep())
	o.wait.Check = func(ctx context.Context) error {
		_, err := o.fence.Check(ctx)
		return err
	}
	first := o.fence.Check
	if how == byMemory {
		first = o.fence.Last
	}
	if o.head, err = first(ctx); err != nil {
		return nil, nil, err
	}
	if how != toConclude && !o.head.UnderWay() {
		o.fence.Doubt() // Another worker may have begun a new operation on the record a moment ago.
		if o.head, err = o.fence.Check(ctx); err != nil {
			return nil, nil, err
		} else if !o.head.UnderWay() {
			return nil, nil, fault.Supersededf("revision %d has since been marked %s", o.head.Revision, o.head.Status)
		}
	}
	o.body, err = o.Body(ctx, o.head)
	return kube.WithGuard(ctx, func(ctx context.Context) error { return o.fence.Unmoved(ctx, o.head) }), o, err
}

// isPartOf refuses a step that is no part of what the revision is for. The record says what that is, and no workflow.
func (o *owned) isPartOf(fits bool) error {
	if fits {
		return nil
	}
	return fault.Permanentf("this step is no part of the %s of revision %d", o.head.Mark.Verb, o.head.Revision)
}

// historyOf spares a list where it can, which costs an apiserver far more than reading by name. Only a newer
// revision changes the earlier records, and the fence finds that. Writes to them are conditional all the same.
func (a *Attempt) historyOf(ctx context.Context, ref protocol.Ref, afresh bool) (record.History, error) {
	fence := a.fence(ref)
	a.mu.Lock()
	earlier, known := a.earlier[ref]
	a.mu.Unlock()
	if !known {
		return fence.History(ctx)
	}
	if afresh {
		fence.Doubt()
	}
	head, err := fence.Check(ctx)
	return append(slices.Clone(earlier), head), err
}

func (a *Attempt) fence(ref protocol.Ref) *record.Fence {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.fences[ref] == nil {
		a.fences[ref] = record.NewFence(a.Store, a.owner, ref.Number, ref.UID)
	}
	return a.fences[ref]
}

// FetchChart resolves the chart's version, once for the whole workflow.
func FetchChart(ctx context.Context, a *Attempt, _ protocol.Call) (protocol.Chart, error) {
	fetched, err := a.drafter.Fetch(ctx, protocol.Chart{})
	if err != nil {
		return protocol.Chart{}, err
	}
	return a.drafter.Resolved(fetched), nil
}

// Unlock gives the lock up, and brings the ledger up to the records.
func Unlock(ctx context.Context, a *Attempt, step protocol.UnlockStep) (_ protocol.Remarks, err error) {
	if step.Failure != nil {
		err = closeUnreported(ctx, a, step)
	}
	if err == nil {
		if err := a.keeper().putCRDsBack(ctx); err != nil {
			warn.Printf(ctx, "its crds/ may stay as they were updated: %v", err)
		}
	}
	a.last()
	return protocol.Remarks{}, cmp.Or(a.keeper().release(ctx), err)
}

// unlockAtOnce is one try at Unlock, which spares a step. history has all the records, as the step has left them.
func (a *Attempt) unlockAtOnce(ctx context.Context, history record.History) protocol.StatusResult {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	a.last()
	return protocol.StatusResult{Unlocked: a.Lock.Release(ctx, a.keeper().edit(history, nil)) == nil}
}
