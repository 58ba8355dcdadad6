package kube

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

// counter answers every request, and counts them.
type counter struct{ atomic.Int32 }

func (c *counter) RoundTrip(*http.Request) (*http.Response, error) {
	c.Add(1)
	return &http.Response{Body: http.NoBody}, nil
}

// begin sends a request, and leaves its answer unread.
func begin(ctx context.Context, through *transport, method, path string) (end func() error, err error) {
	request, err := http.NewRequestWithContext(ctx, method, path, nil)
	if err != nil {
		return nil, err
	}
	response, err := through.RoundTrip(request) //nolint:bodyclose // end does.
	if err != nil {
		return nil, err
	}
	return func() error { return response.Body.Close() }, nil
}

func send(ctx context.Context, through *transport, method, path string) error {
	end, err := begin(ctx, through, method, path)
	if err != nil {
		return err
	}
	return end()
}

func TestAConfinedWorkerSendsNothingOutsideItsNamespaces(t *testing.T) {
	for path, allowed := range map[string]bool{
		"/api/v1/namespaces/shop/secrets/a":            true,
		"/api/v1/namespaces/shop":                      true,
		"/apis/apps/v1/namespaces/shop/deployments":    true,
		"/apis/apps/v1":                                true,
		"/version":                                     true,
		"/api/v1/secrets":                              false,
		"/api/v1/namespaces":                           false,
		"/api/v1/namespaces/shop-2/secrets":            false,
		"/api/v1/namespaces/shop/../other/secrets":     false,
		"/apis/example.com/v1/widgets/namespaces/shop": false,
		"/metrics": false,
	} {
		for _, prefix := range []string{"", "/gateway/one"} {
			var sent counter
			err := send(t.Context(), newTransport(&sent, prefix, []string{"shop"}), http.MethodGet, prefix+path)
			require.Equal(t, [2]bool{allowed, allowed}, [2]bool{err == nil, sent.Load() == 1}, prefix+path)
		}
	}
}

func TestAnInspectionSendsOnlyReadsAndDryRuns(t *testing.T) {
	var sent counter
	ctx, through := ReadOnly(t.Context()), newTransport(&sent, "", nil)
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		require.ErrorContains(t, send(ctx, through, method, "/api/v1/namespaces"), "an inspection has tried")
	}
	require.Zero(t, sent.Load())
	require.NoError(t, send(ctx, through, http.MethodGet, "/api/v1/namespaces"))
	require.NoError(t, send(ctx, through, http.MethodPost, "/api/v1/namespaces?dryRun=All"))
}

func TestAGuardIsAskedAfterAWriteHasQueuedAndMayReadThoughAllSlotsAreTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent counter
		through := newTransport(&sent, "", nil)
		var ends []func() error
		for range MaxInFlight {
			end, err := begin(t.Context(), through, http.MethodGet, "/api")
			require.NoError(t, err)
			ends = append(ends, end)
		}
		superseded, result := errors.New("superseded"), make(chan error)
		ctx := WithGuard(t.Context(), func(ctx context.Context) error {
			return errors.Join(send(ctx, through, http.MethodGet, "/api"), superseded)
		})
		go func() { result <- send(ctx, through, http.MethodPost, "/api") }()
		synctest.Wait()
		require.EqualValues(t, MaxInFlight, sent.Load(), "the guard has not looked yet")
		require.NoError(t, ends[0]())
		require.ErrorIs(t, <-result, superseded)
		require.EqualValues(t, MaxInFlight+1, sent.Load(), "the guard's read was sent, and the write was not")
		require.NoError(t, send(ctx, through, http.MethodGet, "/api"), "the slot is free again, and a read needs no guard")
	})
}
