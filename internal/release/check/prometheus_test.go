package check

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/view"
	"github.com/helmflow/helmflow/internal/testing/testprometheus"
)

// A proxy stands in for the apiserver's, which passes answers on as they are. e2e/node has the real one.
func TestPrometheusIsReachedThroughAServicesProxy(t *testing.T) {
	target, err := url.Parse(testprometheus.Start(t).URL)
	require.NoError(t, err)
	apiserver := httptest.NewServer(http.StripPrefix("/api/v1/namespaces/monitoring/services/prometheus:9090/proxy", httputil.NewSingleHostReverseProxy(target)))
	defer apiserver.Close()
	cluster, err := kube.New(&rest.Config{Host: apiserver.URL}, nil)
	require.NoError(t, err)
	sampler := Sampler{draft.Source{View: &view.View{Cluster: cluster}}}
	for _, c := range [][3]string{
		{"prometheus:9090", "vector(0.5)", "pass: result 0.5"},
		{"prometheus:9090", "1 + 1", "fail: result 2"},
		{"prometheus:9090", "absent_metric", "unknown: no data"},
		{"prometheus:9090", "sum(", "unknown: Prometheus refuses the query with status 400"},
		{"other:9090", "1", "unknown: status 404, and no answer of Prometheus"},
	} {
		check := api.Check{Pass: "result < 1", Prometheus: &api.PrometheusCheck{Service: "monitoring/" + c[0], Query: c[1]}}
		require.Equal(t, c[2], told(sampler.Take(t.Context(), check)))
	}
}
