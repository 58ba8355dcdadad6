package render

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

const (
	// defaultQuickTime is how long a render may hold a place in the quick lane.
	defaultQuickTime = 2 * time.Second
	minSlowPlaces    = 4
)

var (
	errClosed   = fault.Transientf(fault.CauseRenderer, "the worker is shutting down")
	errOverstay = redact.Errorf("the render outstayed the quick lane")
)

// Pool renders in child processes, which it starts on demand and keeps.
//
// Every render begins in the quick lane. One that runs long moves to the slow
// lane or, if that is full, is stopped and queues there to start again. So the
// number of children is bounded, and long renders cannot starve short ones.
type Pool struct {
	quick, slow chan struct{}
	quickTime   time.Duration
	limits      limits

	closing context.Context
	cancel  context.CancelFunc
	busy    sync.WaitGroup

	mu   sync.Mutex
	idle []*process
}

// NewPool returns a pool that runs size short renders at once, and as many long
// ones (at least four) beside them.
func NewPool(size int) *Pool {
	closing, cancel := context.WithCancel(context.Background())
	return &Pool{
		quick:     make(chan struct{}, max(size, 1)),
		slow:      make(chan struct{}, max(size, minSlowPlaces)),
		quickTime: defaultQuickTime,
		limits:    defaultLimits,
		closing:   closing,
		cancel:    cancel,
	}
}

// Warm starts one child, without waiting for it to be ready.
func (p *Pool) Warm() {
	// Render meets the same error and reports it.
	if child, err := p.take(); err == nil {
		p.put(child)
	}
}

// Close stops every child and waits for them. Renders end with a transient error.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	for _, child := range idle {
		child.stop()
	}
	p.busy.Wait()
}

// Render renders one revision. The result is never nil. An error of a lookup is
// wrapped as it is; every other error but the context's carries a treatment.
func (p *Pool) Render(ctx context.Context, request Request) (*Result, error) {
	s := &session{job: job{Request: request}}
	release, err := p.do(ctx, s)
	if s.rejected && request.HelmVersion != api.Helm4 {
		err = p.adviseHelm4(ctx, request, err)
	}
	return &Result{Release: release, LookedUp: s.lookedUp, Warnings: s.warnings}, err
}

func (p *Pool) do(ctx context.Context, s *session) ([]byte, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.closing, func() { cancel(errClosed) })()

	result, err := p.renderIn(ctx, p.quick, s)
	if errors.Is(err, errOverstay) {
		return p.renderIn(ctx, p.slow, s)
	}
	return result, err
}

func (p *Pool) renderIn(ctx context.Context, lane chan struct{}, s *session) ([]byte, error) {
	select {
	case lane <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	defer func() { <-lane }()
	child, err := p.take()
	if err != nil {
		return nil, err
	}
	if err := awaitReady(ctx, child, p.limits); err != nil {
		p.put(child)
		return nil, err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var release []byte
	done := make(chan struct{})
	go func() {
		defer close(done)
		release, err = s.run(ctx, child, p.limits)
	}()
	if lane == p.quick && !closesWithin(done, p.quickTime) {
		select {
		case p.slow <- struct{}{}:
			<-lane
			lane = p.slow
		default:
			cancel(errOverstay)
		}
	}
	<-done
	p.put(child)
	return release, err
}

func awaitReady(ctx context.Context, child *process, l limits) error {
	if child.ready {
		return nil
	}
	select {
	case _, child.ready = <-child.messages:
		if !child.ready {
			return child.death(taskRender, l)
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func closesWithin(done <-chan struct{}, quickTime time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(quickTime):
		return false
	}
}

// take returns a child, which must go back through put, dead or alive.
func (p *Pool) take() (*process, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closing.Err() != nil {
		return nil, errClosed
	}
	for len(p.idle) > 0 {
		child := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		if child.alive() {
			p.busy.Add(1)
			return child, nil
		}
	}
	child, err := startProcess()
	if err != nil {
		return nil, fault.Transientf(fault.CauseRenderer, "start the rendering process: %w", err)
	}
	p.busy.Add(1)
	return child, nil
}

func (p *Pool) put(child *process) {
	defer p.busy.Done()
	p.mu.Lock()
	keep := p.closing.Err() == nil && len(p.idle) < cap(p.quick) && child.alive()
	if keep {
		p.idle = append(p.idle, child)
	}
	p.mu.Unlock()
	if !keep {
		child.stop()
	}
}
