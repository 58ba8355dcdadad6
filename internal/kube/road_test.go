package kube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/internal/fault"
)

type answer struct {
	code          int
	media, body   string
	signed, short bool
}

func (a answer) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", a.media)
	w.Header().Set("Location", "/login")
	if a.signed {
		w.Header().Set(auditID, "1")
	}
	if a.short {
		w.Header().Set("Content-Length", "1000")
	}
	w.WriteHeader(a.code)
	_, _ = io.WriteString(w, a.body)
}

func listThrough(t *testing.T, config *rest.Config) (*Cluster, error) {
	t.Helper()
	cluster, err := New(config, nil)
	require.NoError(t, err)
	return cluster, cluster.Typed.CoreV1().RESTClient().Get().Resource("secrets").MaxRetries(0).Do(t.Context()).Into(&metav1.Status{})
}

func TestWhatAGatewaySaysIsNeverTakenForTheAPIServersWord(t *testing.T) {
	const html, plain, asJSON = "text/html; charset=utf-8", "text/plain", "application/json"
	const denial = `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 403, "message": "exceeded quota"}`
	type verdict struct {
		class  fault.Class
		barred bool
	}
	outage, barred := verdict{fault.ClassTransient, false}, verdict{fault.ClassTransient, true}
	for name, c := range map[string]struct {
		answer
		want verdict
	}{
		"a firewall's page":            {answer{code: 403, media: html, body: "<h1>hunter2 denied the request</h1>"}, barred},
		"one that keeps the headers":   {answer{code: 403, media: html, body: "hunter2", signed: true}, barred},
		"a gateway's own JSON":         {answer{code: 403, media: asJSON, body: `{"message": "hunter2"}`}, barred},
		"its JSON with a kind":         {answer{code: 403, media: asJSON, body: `{"kind": "AccessDenied", "message": "hunter2"}`}, barred},
		"its 404 with a kind":          {answer{code: 404, media: asJSON, body: `{"kind": "RouteNotFound", "message": "hunter2"}`}, barred},
		"Go's 404 for every path":      {answer{code: 404, media: plain, body: "404 page not found\n"}, barred},
		"a redirect to itself":         {answer{code: 307, media: plain}, barred},
		"a body that is too large":     {answer{code: 413, media: plain, body: "hunter2"}, barred},
		"no route":                     {answer{code: 404, media: plain, body: "hunter2"}, barred},
		"a login page":                 {answer{code: 200, media: html, body: "hunter2"}, barred},
		"JSON that is no empty list":   {answer{code: 200, media: asJSON, body: `{"ok": "hunter2"}`}, barred},
		"an empty answer":              {answer{code: 200}, barred},
		"a redirect to a login":        {answer{code: 302, media: plain}, barred},
		"no upstream":                  {answer{code: 503, media: html, body: "hunter2 field is immutable"}, outage},
		"an answer that breaks off":    {answer{code: 200, media: asJSON, body: "{", signed: true, short: true}, outage},
		"the apiserver's denial":       {answer{code: 403, media: asJSON, body: denial}, verdict{class: fault.ClassPermanent}},
		"an API that it does not have": {answer{code: 404, media: plain, body: "404 page not found\n", signed: true}, verdict{class: fault.ClassDoubtful}},
	} {
		server := httptest.NewServer(c.answer)
		cluster, err := listThrough(t, &rest.Config{Host: server.URL})
		server.Close()
		require.Error(t, err, name)
		got := fault.Classify(err)
		require.Equal(t, c.want, verdict{got.Class, got.Barred}, "%s: %v", name, err)
		require.NotContains(t, err.Error(), "hunter2", name)
		require.Equal(t, c.short, cluster.Worked(), name)
	}
}

func TestABare404IsTheAPIServersOnlyWhereItsHeaderIsAlwaysStripped(t *testing.T) {
	for _, signedBefore := range []bool{false, true} {
		r := &road{prefix: "/cluster", base: sending(func(req *http.Request) (*http.Response, error) {
			require.Equal(t, "/cluster/api", req.URL.Path)
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
		})}
		r.signed.Store(signedBefore)
		own, err := r.fromAPIServer(httptest.NewRequest(http.MethodGet, "/apis/example.com/v1", nil),
			&http.Response{StatusCode: http.StatusNotFound, Body: io.NopCloser(strings.NewReader("404 page not found\n"))})
		require.NoError(t, err)
		require.Equal(t, !signedBefore, own)
	}
}

func TestALongPauseIsNamedAtOnceAndBounded(t *testing.T) {
	for _, code := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		for asked, want := range map[string]time.Duration{"5": 5 * time.Second, "3600": 32 * time.Second} {
			err := send(t.Context(), newTransport(&road{base: sending(func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: code, Header: http.Header{"Retry-After": {asked}}, Body: http.NoBody}, nil
			})}, "", nil), http.MethodGet, "/api")
			require.ErrorContains(t, err, "asks for a pause of "+asked+" s")
			require.Equal(t, fault.Treatment{Class: fault.ClassTransient, Cause: fault.CauseThrottled, RetryAfter: want}, fault.Classify(err))
		}
	}
}

func TestAProxyThatDoesNotConnectIsNoFaultOfTheReleases(t *testing.T) {
	for code, barred := range map[int]bool{502: false, 503: false, 403: true, 407: true} {
		proxy := httptest.NewServer(answer{code: code})
		_, err := listThrough(t, &rest.Config{Host: "https://127.0.0.1:1", Proxy: func(*http.Request) (*url.URL, error) { return url.Parse(proxy.URL) }})
		proxy.Close()
		got := fault.Classify(err)
		require.True(t, got.Class == fault.ClassTransient && got.Barred == barred, "%d: %v is %+v", code, err, got)
	}
}

type sending func(*http.Request) (*http.Response, error)

func (s sending) RoundTrip(req *http.Request) (*http.Response, error) { return s(req) }

func TestACredentialPluginThatHangsIsNamedAndItsLateAnswerIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Int32
		answered := make(chan struct{})
		slowServer := wire{sending(func(req *http.Request) (*http.Response, error) {
			time.Sleep(2 * loginTime)
			return &http.Response{Body: http.NoBody}, context.Cause(req.Context())
		})}
		through := newTransport(&login{source: "the plugin", base: sending(func(req *http.Request) (*http.Response, error) {
			asked.Add(1)
			<-answered
			if err := req.Context().Err(); err != nil {
				return nil, err
			}
			return slowServer.RoundTrip(req)
		})}, "", nil)
		for range 3 {
			err := send(t.Context(), through, http.MethodGet, "/api")
			require.ErrorContains(t, err, "the plugin has not answered")
			require.Equal(t, fault.Treatment{Class: fault.ClassTransient, Cause: fault.CauseCredentials}, fault.Classify(err))
		}
		require.EqualValues(t, 1, asked.Load())
		close(answered)
		require.NoError(t, send(t.Context(), through, http.MethodGet, "/api"))
	})
}

func TestACredentialPluginThatFailsBarsTheWay(t *testing.T) {
	through := newTransport(&login{source: "the plugin", base: sending(func(*http.Request) (*http.Response, error) { return nil, errors.New("exit 1") })}, "", nil)
	require.True(t, fault.Classify(send(t.Context(), through, http.MethodGet, "/api")).Barred)
}

func TestAPanicInOneTaskIsItsError(t *testing.T) {
	var others atomic.Int32
	err := Together(func() error { panic("odd") }, func() error { others.Add(1); return nil })
	require.ErrorContains(t, err, "internal error in helmflow: odd")
	require.EqualValues(t, 1, others.Load())
}
