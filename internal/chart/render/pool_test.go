package render

import (
	"context"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/internal/fault"
)

const endless = `{{ range 1000000000000 }}{{ end }}`

func newPool(t *testing.T) *Pool {
	t.Helper()
	pool := NewPool(1)
	t.Cleanup(pool.Close)
	return pool
}

// onlyChild returns the child that the pool's next render will use.
func onlyChild(t *testing.T, pool *Pool) *process {
	t.Helper()
	require.Equal(t, "well", rendered(t, pool, notes(t, "well")).Info.Notes)
	require.Len(t, pool.idle, 1)
	return pool.idle[0]
}

// calling returns a request that calls f and then never ends.
func calling(t *testing.T, f func()) Request {
	t.Helper()
	request := notes(t, `{{ lookup "v1" "Widget" "" "" }}`+endless)
	request.Lookup = roundTripper(func(r *http.Request) (*http.Response, error) {
		if r.URL.Path == "/api/v1" {
			f()
		}
		return cluster(200, "")(r)
	})
	return request
}

func TestARunawayTemplateFailsAloneAndForGood(t *testing.T) {
	pool := newPool(t)
	for _, test := range []struct {
		template, want string
		limits         limits
	}{
		{`{{ define "a" }}{{ include "a" . }}{{ end }}{{ include "a" . }}`, "nested reference", defaultLimits},
		{`{{ define "a" }}{{ template "a" . }}{{ end }}{{ template "a" . }}`, "stack|depth", defaultLimits},
		{`{{ $d := dict }}{{ $_ := set $d "self" $d }}{{ $d }}`, "MiB of stack", defaultLimits},
		{`{{ tpl .Values.again . }}`, "MiB of (memory|stack)", limits{time.Minute, 128 << 20}},
		{`{{ $s := "x" }}{{ range 64 }}{{ $s = print $s $s }}{{ end }}`, "128 MiB of memory", limits{time.Minute, 128 << 20}},
		{endless, "CPU time", limits{200 * time.Millisecond, 1 << 30}},
	} {
		pool.limits = test.limits
		err := refused(t, pool, notes(t, test.template, "values.yaml", `again: "{{ tpl .Values.again . }}"`), fault.ClassPermanent, "")
		require.Regexp(t, test.want, err.Error())
		require.Less(t, len(err.Error()), 1000)
	}
	pool.limits = defaultLimits
	onlyChild(t, pool)
}

func TestAChildKilledFromOutsideIsTransient(t *testing.T) {
	pool := newPool(t)
	_ = refused(t, pool, calling(t, onlyChild(t, pool).kill), fault.ClassTransient, "stopped from outside")
	onlyChild(t, pool).stop()
	onlyChild(t, pool)
}

func TestAChildIsReusedAndOutlivesAnInterrupt(t *testing.T) {
	pool := newPool(t)
	pool.Warm()
	child := onlyChild(t, pool)
	require.NoError(t, child.cmd.Process.Signal(os.Interrupt))
	require.Same(t, child, onlyChild(t, pool))
}

func TestABusyChildExitsWhenItsStdinCloses(t *testing.T) {
	child, err := startProcess()
	require.NoError(t, err)
	defer child.stop()
	require.NoError(t, awaitReady(t.Context(), child, defaultLimits))
	child.send(toChild{Job: &job{Request: notes(t, endless), Limits: defaultLimits}})
	require.NoError(t, child.stdin.Close())
	_, open := <-child.messages
	require.False(t, open)
	require.Zero(t, child.cmd.ProcessState.ExitCode())
}

func TestCancellationAndCloseEndARender(t *testing.T) {
	pool := newPool(t)
	ctx, cancel := context.WithCancel(t.Context())
	_, err := pool.Render(ctx, calling(t, cancel))
	require.ErrorIs(t, err, context.Canceled)
	_ = refused(t, pool, calling(t, func() { go pool.Close() }), fault.ClassTransient, "shutting down")
}

func TestLongRendersStarveNoShortOneAndStillFinish(t *testing.T) {
	pool := newPool(t)
	pool.slow, pool.quickTime = make(chan struct{}, 1), 300*time.Millisecond
	const long = 3
	began, release, errs := make(chan struct{}, 2*long), make(chan struct{}), make(chan error, long)
	request := notes(t, `{{ lookup "v1" "Widget" "" "" }}`)
	request.Lookup = roundTripper(func(r *http.Request) (*http.Response, error) {
		select {
		case <-release:
			return cluster(200, "")(r)
		case began <- struct{}{}:
		}
		select {
		case <-release:
			return cluster(200, "")(r)
		case <-r.Context().Done():
			return nil, r.Context().Err()
		}
	})
	for range long {
		go func() {
			_, err := pool.Render(t.Context(), request)
			errs <- err
		}()
	}
	<-began
	require.Eventually(t, func() bool { return len(pool.slow) == 1 }, time.Minute, time.Millisecond)
	// On a crowded machine even a short render may outstay so short a time.
	require.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		_, err := pool.Render(ctx, notes(t, "short"))
		return err == nil
	}, time.Minute, time.Millisecond)
	require.Empty(t, errs)
	close(release)
	for range long {
		require.NoError(t, <-errs)
	}
}
