package kube

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/helmflow/helmflow/internal/fault"
)

const (
	// MaxInFlight bounds the requests under way to one cluster, watches aside.
	MaxInFlight = 64
	// RequestTimeout outlasts the slowest admission webhook that the apiserver allows.
	RequestTimeout = 40 * time.Second
)

type (
	guardKey    struct{}
	guardingKey struct{}
	readOnlyKey struct{}
)

// WithGuard returns a context whose writes are sent only once guard has agreed.
// The guard runs as late as possible, after the request has queued, so that a
// process that was frozen asks again before it writes.
func WithGuard(ctx context.Context, guard func(context.Context) error) context.Context {
	return context.WithValue(ctx, guardKey{}, guard)
}

// ReadOnly returns a context whose writes are refused, unless they are dry runs.
func ReadOnly(ctx context.Context) context.Context {
	return context.WithValue(ctx, readOnlyKey{}, true)
}

type transport struct {
	base  http.RoundTripper
	slots chan struct{}
	confinement
}

func newTransport(base http.RoundTripper, prefix string, allowed []string) *transport {
	return &transport{base: base, slots: make(chan struct{}, MaxInFlight), confinement: confinement{prefix, allowed}}
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := t.admitPath(req.URL.Path); err != nil {
		return nil, err
	}
	ctx, writes := req.Context(), req.Method != http.MethodGet && !req.URL.Query().Has("dryRun")
	if ctx.Value(readOnlyKey{}) != nil && writes {
		return nil, fault.Permanentf("internal error in helmflow: an inspection has tried to %s %s", req.Method, req.URL.Path)
	}
	// A guard's own reads use the slot of the write that waits for them.
	if ctx.Value(guardingKey{}) != nil || isWatch(req) {
		return t.base.RoundTrip(req)
	}
	select {
	case t.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	done := sync.OnceFunc(func() { cancel(); <-t.slots })

	if guard, ok := ctx.Value(guardKey{}).(func(context.Context) error); ok && req.Method != http.MethodGet {
		if err := guard(context.WithValue(ctx, guardingKey{}, true)); err != nil {
			done()
			return nil, err
		}
	}
	if writes && ctx.Err() == nil {
		// A write that is on its way lands whether or not it is awaited, so a cancellation waits for its answer.
		deadline, _ := ctx.Deadline()
		awaited, answered := context.WithDeadline(context.WithoutCancel(ctx), deadline)
		free := done
		ctx, done = awaited, func() { answered(); free() }
	}
	resp, err := t.base.RoundTrip(req.WithContext(ctx))
	if err != nil {
		done()
		return nil, err
	}
	resp.Body = body{resp.Body, done}
	return resp, nil
}

type body struct {
	io.ReadCloser
	done func()
}

func (b body) Close() error {
	defer b.done()
	return b.ReadCloser.Close()
}
