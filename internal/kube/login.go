package kube

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	clienttransport "k8s.io/client-go/transport"

	"github.com/helmflow/helmflow/internal/fault"
)

// loginTime is how long a request waits for its credentials before it says so.
const loginTime = 5 * time.Second

type sentKey struct{}

// wire lies below the client's authentication, and so sees only the requests that have their credentials.
type wire struct{ base http.RoundTripper }

func (w wire) RoundTrip(req *http.Request) (*http.Response, error) {
	if sent, ok := req.Context().Value(sentKey{}).(*atomic.Bool); ok {
		sent.Store(true)
	}
	resp, err := w.base.RoundTrip(req)
	if err != nil {
		return nil, onTheWire(err)
	}
	return resp, nil
}

// WrappedRoundTripper lets the client find the transport below.
func (w wire) WrappedRoundTripper() http.RoundTripper { return w.base }

// login lies above the client's authentication, which runs a plugin with no regard for a request's
// context. The plugin goes on while requests give up: it may be waiting for a person in a browser.
type login struct {
	base http.RoundTripper
	// source names where the credentials come from.
	source string

	mu sync.Mutex
	// stuck is closed when the request that was last given up has returned.
	stuck <-chan struct{}
}

// authenticated returns the client's transport, with errors that say where they are from.
func authenticated(config *rest.Config) (http.RoundTripper, error) {
	config = rest.CopyConfig(config)
	config.Wrap(func(base http.RoundTripper) http.RoundTripper { return wire{base} })
	// Left to itself, the client goes on sending a refused token for a minute after its file has a new one.
	tokens := clienttransport.NewCachedFileTokenSource(config.BearerTokenFile)
	if _, err := tokens.Token(); err == nil && config.ExecProvider == nil && config.AuthProvider == nil {
		config.BearerToken, config.BearerTokenFile = "", ""
		config.Wrap(clienttransport.ResettableTokenSourceWrapTransport(tokens))
	}
	base, err := rest.TransportFor(config)
	switch {
	case err != nil:
		return nil, err
	case config.ExecProvider != nil:
		return &login{base: base, source: fmt.Sprintf("the kubeconfig's credential plugin %q", config.ExecProvider.Command)}, nil
	case config.AuthProvider != nil:
		return &login{base: base, source: fmt.Sprintf("the kubeconfig's auth-provider %q", config.AuthProvider.Name)}, nil
	}
	return base, nil
}

func (l *login) RoundTrip(req *http.Request) (*http.Response, error) {
	slow := time.NewTimer(loginTime)
	defer slow.Stop()
	l.mu.Lock()
	stuck := l.stuck
	l.mu.Unlock()
	if stuck != nil {
		select {
		case <-stuck:
		case <-slow.C:
			return nil, l.silence()
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}
	var sent atomic.Bool
	var resp *http.Response
	var err error
	ctx, cancel := context.WithCancel(context.WithValue(req.Context(), sentKey{}, &sent))
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		resp, err = l.base.RoundTrip(req.WithContext(ctx)) //nolint:bodyclose // The caller or giveUp does.
	}()
	giveUp := func(why error) (*http.Response, error) {
		cancel() // That also closes a late answer's connection.
		l.mu.Lock()
		defer l.mu.Unlock()
		l.stuck = returned
		return nil, why
	}
	for {
		select {
		case <-returned:
			return l.answer(resp, err, sent.Load(), cancel)
		case <-ctx.Done():
			return giveUp(ctx.Err())
		case <-slow.C:
			if !sent.Load() {
				return giveUp(l.silence())
			}
		}
	}
}

func (l *login) answer(resp *http.Response, err error, sent bool, done func()) (*http.Response, error) {
	if err == nil {
		resp.Body = body{resp.Body, done}
		return resp, nil
	}
	if done(); !sent {
		err = fault.Barredf(fault.CauseCredentials, "%s: %w", l.source, err)
	}
	return nil, err
}

func (l *login) silence() error {
	return fault.Transientf(fault.CauseCredentials, "%s has not answered; it may be waiting for a login", l.source)
}
