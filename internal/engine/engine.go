// Package engine does the steps of a release on a cluster. Each is safe to
// repeat, by this process or another, and knows nothing of Temporal.
package engine

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/apply"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/chart"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/lease"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/ready"
	"github.com/helmflow/helmflow/internal/record"
	"github.com/helmflow/helmflow/internal/render"
)

// sessionIdle is how long a session outlives its last step on this worker.
const sessionIdle = 30 * time.Second

// Engine holds what all releases share. Its exported fields must be set before use.
type Engine struct {
	// Cluster returns the connection for a kubeconfig's context.
	Cluster  func(name string) (*kube.Cluster, error)
	Driver   record.Driver
	Bundles  bundle.Store
	Charts   *chart.Fetcher
	Renderer *render.Pool
	// LeaseDuration is lease.DefaultDuration when zero.
	LeaseDuration time.Duration
	// RunsPrograms allows executable post-renderers.
	RunsPrograms bool

	mu       sync.Mutex
	sessions map[string]*session
}

// session is what one worker remembers between the steps of one workflow. It
// only saves requests: any step may find none.
type session struct {
	cluster *kube.Cluster
	store   *record.Store
	lock    *lease.Lock
	owner   record.Owner
	secrets secrets

	mu sync.Mutex
	// since is no later than the end of the release's dependencies, by this machine's clock.
	since  time.Time
	fences map[protocol.Ref]*record.Fence
	// planned is the history that the plan rests on, read under the lock at plannedAt.
	planned   record.History
	plannedAt time.Time

	// users and idle are guarded by Engine.mu.
	users int
	idle  *time.Timer
}

// Step is one attempt at one step of one release.
type Step struct {
	*session
	engine       *Engine
	job          protocol.Job
	spec         api.Release
	repositories []api.Repository
	patience     ready.Patience
	// leaving has the other releases that a plan supposes to be uninstalled.
	leaving map[apply.Release]bool
	// siblings are all the releases of the bundle.
	siblings []api.Release
	onEnd    []func()
}

// Begin prepares a step, which must be ended.
func (e *Engine) Begin(ctx context.Context, job protocol.Job, owner record.Owner, patience ready.Patience) (*Step, error) {
	s := &Step{engine: e, job: job, spec: job.Release, patience: patience}
	if job.Bundle != "" {
		b, err := e.Bundles.Load(ctx, job.Bundle)
		if err != nil {
			return nil, err
		}
		var ok bool
		if s.spec, ok = b.Release(job.Release.ID()); !ok {
			return nil, fault.Permanentf("the run's bundle has no release %s", job.Release.ID())
		}
		s.repositories, s.siblings = b.Stack.Repositories, b.Stack.Releases
	}
	if err := s.spec.Validate(); err != nil {
		return nil, fault.Permanentf("%w", err)
	}
	s.spec.Policy = s.spec.WithDefaults()
	cluster, err := e.Cluster(job.Context)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(cluster.Admit(s.spec.Namespace), cluster.Admit(s.spec.RecordNamespace())); err != nil {
		return nil, err
	}
	e.attach(s, cluster, owner)
	report := patience.Report
	s.patience.Report = func(message string) { report(s.Mask(message)) }
	return s, nil
}

func (e *Engine) attach(s *Step, cluster *kube.Cluster, owner record.Owner) {
	key := owner.Token + "/" + s.spec.ID()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.sessions == nil {
		e.sessions = map[string]*session{}
	}
	if s.session = e.sessions[key]; s.session == nil {
		namespace := s.spec.RecordNamespace()
		s.session = &session{
			cluster: cluster, owner: owner, since: time.Now(), fences: map[protocol.Ref]*record.Fence{},
			store: record.NewStore(cluster, e.Driver, namespace, s.spec.Name),
			lock:  lease.New(cluster, namespace, s.spec.Name, owner, cmp.Or(e.LeaseDuration, lease.DefaultDuration)),
		}
		if len(s.spec.Needs) == 0 {
			s.since = s.since.Add(-time.Duration(s.job.RunAge)) // All such releases share one discovery.
		}
		s.idle = time.AfterFunc(sessionIdle, func() { e.forget(key) })
		e.sessions[key] = s.session
	}
	s.users++
	s.onEnd = append(s.onEnd, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		s.users--
		s.idle.Reset(sessionIdle)
	})
}

func (e *Engine) forget(key string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if session := e.sessions[key]; session != nil && session.users == 0 {
		session.idle.Stop()
		delete(e.sessions, key)
	}
}

// End ends the step. err is what it came to.
func (s *Step) End(err error) {
	if err != nil {
		// A write may have landed unseen, and discovery may be what was wrong.
		s.mu.Lock()
		clear(s.fences)
		s.since, s.plannedAt = time.Now(), time.Time{}
		s.mu.Unlock()
	}
	for _, end := range s.onEnd {
		end()
	}
}

// last has End drop the session too.
func (s *Step) last() {
	s.onEnd = append(s.onEnd, func() { s.engine.forget(s.owner.Token + "/" + s.spec.ID()) })
}

// underLock keeps the Lease alive, and returns a context whose writes need it.
func (s *Step) underLock(ctx context.Context) context.Context {
	s.onEnd = append(s.onEnd, s.lock.Keep())
	return kube.WithGuard(ctx, s.lock.Confirm)
}

// owned is the record that a step works on.
type owned struct {
	fence *record.Fence
	head  record.Head
	body  *record.Body
}

// own checks the fence, keeps the Lease alive, and returns a context whose writes need the fence.
func (s *Step) own(ctx context.Context, ref protocol.Ref) (context.Context, *owned, error) {
	return s.ownBy(ctx, ref, (*record.Fence).Check)
}

func (s *Step) ownBy(ctx context.Context, ref protocol.Ref, first func(*record.Fence, context.Context) (record.Head, error)) (context.Context, *owned, error) {
	o := &owned{fence: s.fence(ref)}
	s.onEnd = append(s.onEnd, s.lock.Keep())
	check := func(ctx context.Context) error {
		_, err := o.fence.Check(ctx)
		return err
	}
	s.patience.Check = check
	var err error
	if o.head, err = first(o.fence, ctx); err != nil {
		return nil, nil, err
	}
	o.body, err = s.body(ctx, o.head)
	return kube.WithGuard(ctx, check), o, err
}

func (s *Step) fence(ref protocol.Ref) *record.Fence {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fences[ref] == nil {
		s.fences[ref] = record.NewFence(s.store, s.owner, ref.Number, ref.UID)
	}
	return s.fences[ref]
}

// body reads a payload, and learns what in it must be masked.
func (s *Step) body(ctx context.Context, head record.Head) (*record.Body, error) {
	body, err := s.store.Body(ctx, head)
	if err == nil {
		s.secrets.addRecord(body)
	}
	return body, err
}

// Mask returns a message without the release's values.
func (s *Step) Mask(message string) string { return s.secrets.masker(s.spec).Message(message) }
