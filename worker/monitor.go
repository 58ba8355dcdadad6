package worker

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/uber-go/tally/v4"
	tallyprometheus "github.com/uber-go/tally/v4/prometheus"
	"go.temporal.io/sdk/client"
	sdktally "go.temporal.io/sdk/contrib/tally"
)

// seconds are the buckets of every duration: from one request to a long migration.
var seconds = []float64{.01, .05, .25, 1, 5, 15, 60, 300, 1800}

const unconnected = "not connected to Temporal"

// monitor is a worker's health, readiness and metrics.
type monitor struct {
	logger   *slog.Logger
	registry *prometheus.Registry
	metrics  client.MetricsHandler
	scope    io.Closer
	server   http.Server
	// refusal says why the worker takes no work, if it takes none.
	refusal atomic.Pointer[string]
}

func newMonitor(logger *slog.Logger) *monitor {
	m := &monitor{logger: logger, registry: prometheus.NewRegistry()}
	m.refusal.Store(new(unconnected))
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reporter := tallyprometheus.NewReporter(tallyprometheus.Options{
		Registerer: m.registry, DefaultTimerType: tallyprometheus.HistogramTimerType, DefaultHistogramBuckets: seconds,
		OnRegisterError: func(err error) { logger.Debug("a metric was dropped", "error", err.Error()) },
	})
	sanitize := sdktally.PrometheusSanitizeOptions
	sanitize.ValueCharacters.Characters = []rune("_-./")
	scope, closer := tally.NewRootScope(tally.ScopeOptions{
		CachedReporter: reporter, Separator: tallyprometheus.DefaultSeparator, SanitizeOptions: &sanitize, OmitCardinalityMetrics: true,
	}, time.Second)
	m.metrics, m.scope = sdktally.NewMetricsHandler(sdktally.NewPrometheusNamingScope(scope)), closer
	return m
}

// listen serves the endpoints. Health does not depend on Temporal or the
// cluster: restarting a worker mends neither.
func (m *monitor) listen(address string, c client.Client) error {
	if address == "" {
		return nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("listen for health checks and metrics: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if refusal := m.refusal.Load(); refusal != nil {
			http.Error(w, *refusal, http.StatusServiceUnavailable)
		} else if checkTemporal(r.Context(), c) != nil {
			http.Error(w, unconnected, http.StatusServiceUnavailable)
		}
	})
	m.server.Handler, m.server.ReadHeaderTimeout = mux, 10*time.Second
	m.logger.Info("listening", "address", listener.Addr().String())
	go func() { _ = m.server.Serve(listener) }() // It ends with close.
	return nil
}

func (m *monitor) close() {
	_, _ = m.server.Close(), m.scope.Close() // Nothing is left to lose.
}
