package kube

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

func TestARequestCannotChooseWhomItActsAs(t *testing.T) {
	arrived := make(chan http.Header, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		arrived <- r.Header
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(`{"kind":"Status","apiVersion":"v1"}`))
	}))
	defer server.Close()
	for account, want := range map[string]http.Header{"": {}, "tenant": {"Impersonate-User": {"tenant"}}} {
		cluster, err := New(&rest.Config{Host: server.URL, Impersonate: rest.ImpersonationConfig{UserName: account}}, nil)
		require.NoError(t, err)
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/version", nil)
		require.NoError(t, err)
		for _, name := range []string{"Impersonate-User", "impersonate-group", "IMPERSONATE-UID", "Impersonate-Extra-Scopes", "X-Kept"} {
			request.Header[name] = []string{"admin"}
		}
		response, err := cluster.RoundTrip(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		got := <-arrived
		require.Equal(t, "admin", got.Get("X-Kept"))
		maps.DeleteFunc(got, func(name string, _ []string) bool { return !strings.HasPrefix(name, "Impersonate-") })
		require.Equal(t, want, got)
	}
}
