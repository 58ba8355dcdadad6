//go:build soak

package shared

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/testing/testtemporal"
	"github.com/helmflow/helmflow/starter"
)

// A history grows by rounds and not by time, so the day's 2,880 are taken with no pause between them.
func TestSoakADaysSamplesStayInsideTemporalsLimits(t *testing.T) {
	const day = 24 * 60 * 2
	e := newTeamOn(t, ownServer(t, testtemporal.Options{QuickTimers: true}))
	e.worker()
	var asked atomic.Int64
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if n := asked.Add(1); n%2 == 0 || n > day { // A verdict that turns each time is what adds most to the parents' histories.
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	defer service.Close()
	run, err := starter.New(e.server.Client()).Deploy(t.Context(), api.Stack{
		Name: "day", Cluster: e.Namespace, Releases: []api.Release{{Name: "api", Namespace: e.Namespace, Chart: api.Chart{Path: e.Dir + "/app"}}},
		Soak: &api.Soak{For: api.Duration(24 * time.Hour), Failures: day / 2, Checks: []api.Check{{Name: "smoke", HTTP: &api.HTTPCheck{URL: service.URL}, Every: 1}}},
	}, starter.Options{})
	e.Check(err)
	status, err := run.Follow(t.Context(), nil)
	e.Check(err)
	require.Equal(t, api.PhaseFailed, status.Phase)
	require.EqualValues(t, day+1, asked.Load())
	all, err := outcome.List(t.Context(), e.server.Client(), "", 0, nil)
	e.Check(err)
	var events, size int64
	for _, info := range all {
		events, size = max(events, info.GetHistoryLength()), max(size, info.GetHistorySizeBytes())
	}
	t.Logf("the longest of %d histories has %d events, and the largest %d bytes", len(all), events, size)
	// Temporal begins to warn at these, and ends a workflow at five times as much.
	require.Less(t, events, int64(10_240))
	require.Less(t, size, int64(10<<20))
}
