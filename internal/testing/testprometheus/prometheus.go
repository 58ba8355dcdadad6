// Package testprometheus runs a real Prometheus on loopback, which scrapes gauges that a test sets.
package testprometheus

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/internal/testing/testtool"
)

// Server is stopped when its test ends.
type Server struct {
	URL string

	t      testing.TB
	gauges sync.Map
}

// Start returns once the server answers.
func Start(t testing.TB) *Server {
	t.Helper()
	s, dir := &Server{t: t}, t.TempDir()
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for series, value := range s.gauges.Range {
			_, _ = fmt.Fprintln(w, series, value) // Prometheus asks again.
		}
	}))
	t.Cleanup(target.Close)
	config := fmt.Sprintf("scrape_configs: [{job_name: test, scrape_interval: 250ms, static_configs: [{targets: [%q]}]}]", target.Listener.Addr())
	require.NoError(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o600))
	// It does not say which port it was given for 0.
	free := httptest.NewServer(nil)
	free.Close()
	s.URL = free.URL
	cmd := exec.Command(testtool.Path(t, "prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+free.Listener.Addr().String())
	cmd.Dir = dir
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() }) // It is killed.
	s.await("1", `"1"`)
	return s
}

// Set gives a series, such as errors{cluster="eu"}, a value, and waits until queries see it.
func (s *Server) Set(series, value string) {
	s.t.Helper()
	s.gauges.Store(series, value)
	s.await(series, `,"`+value+`"]`)
}

func (s *Server) await(query, part string) {
	s.t.Helper()
	require.Eventually(s.t, func() bool {
		response, err := http.Get(s.URL + "/api/v1/query?query=" + url.QueryEscape(query))
		if err != nil {
			return false
		}
		defer func() { _ = response.Body.Close() }() // It was only read.
		body, err := io.ReadAll(response.Body)
		return err == nil && strings.Contains(string(body), part)
	}, 3*time.Minute, 100*time.Millisecond, "Prometheus gives %s for %s", part, query)
}
