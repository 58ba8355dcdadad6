//go:build soak

package browser

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	uiserver "github.com/temporalio/ui-server/v2/server"
	uiconfig "github.com/temporalio/ui-server/v2/server/config"
	uioptions "github.com/temporalio/ui-server/v2/server/server_options"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testtemporal"
)

// inBothModes gives a test the clusters eu and us, and the address of the Web UI's list.
func inBothModes(t *testing.T, test func(t *testing.T, e *harness.Env, list string)) {
	t.Run("local", func(t *testing.T) {
		e := harness.New(t)
		list := e.Start("ui").Await(link)
		test(t, e.WithFleet(harness.Fleet{Clusters: 2}), list)
	})
	t.Run("shared", func(t *testing.T) {
		e := harness.New(t)
		temporal, err := testtemporal.Start(testtemporal.Options{SearchAttributes: true})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, temporal.Stop()) })
		e.StartWorker(temporal, "eu")
		e.StartWorker(temporal, "us")
		ui := serveUI(t, temporal)
		test(t, e.Shared(temporal).With("HELMFLOW_UI_URL="+ui), ui+"/namespaces/default/workflows")
	})
}

// serveUI runs Temporal's own server of the Web UI, as a shared Temporal has it.
func serveUI(t *testing.T, temporal *testtemporal.Server) string {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	ui := uiserver.NewServer(uioptions.WithConfigProvider(&uiconfig.Config{
		Host: "127.0.0.1", Port: free.Addr().(*net.TCPAddr).Port, TemporalGRPCAddress: temporal.Address,
		EnableUI: true, HideLogs: true, DisableNewsFetch: true, CORS: uiconfig.CORS{CookieInsecure: true},
	}))
	go func() { _ = ui.Start() }() // It ends with an error when it is stopped.
	t.Cleanup(ui.Stop)
	return "http://" + free.Addr().String()
}

const clusters = "clusters: [{name: eu, kubeContext: c0}, {name: us, kubeContext: c1, wave: 2}]"

func defaults(e *harness.Env) string {
	return "vars: {}\ndefaults: {chart: ./app, namespace: " + e.Namespace + "-$(helmflow.cluster), createNamespace: true}\n"
}

func TestSoakAFinishedRolloutSaysWhatHasFailedAndWasUndoneAndEachLinkLeadsSomewhere(t *testing.T) {
	inBothModes(t, func(t *testing.T, e *harness.Env, list string) {
		var broken atomic.Bool
		service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if broken.Load() && r.URL.Path == "/us" {
				w.WriteHeader(http.StatusInternalServerError)
			}
		}))
		defer service.Close()
		e.Stack(defaults(e) + `checks: {smoke: {http: {url: "` + service.URL + `/$(helmflow.cluster)"}, every: 1s}}
releases: [{name: db}, {name: api, needs: [db]}]
environments: {production: {rollout: {soak: {for: 1s, checks: [smoke]}, onFailure: rollback}, ` + clusters + "}}")
		e.Must("deploy", "-e", "production")
		broken.Store(true)
		deploy := e.Start("deploy", "-e", "production", "--set", "api:message=bad")
		deploy.Wait().Exits(1)

		b := newBrowser(e)
		b.open(deploy.Await(link))
		b.reads("to production: rolled-back", "the check smoke has failed", "1 taken back ("+e.Namespace+"-eu/api)", "If this tab has no table")
		b.screenshot("undone")
		seen, pages := map[string]bool{}, ""
		for todo := b.links(); len(todo) > 0; todo = todo[1:] {
			if !seen[todo[0]] {
				seen[todo[0]] = true
				b.open(todo[0])
				b.reads("In a terminal:", "Detail")
				e.Eventually("the page has its table", func() bool { return regexp.MustCompile(`(Step|Phase) Detail`).MatchString(b.text()) })
				todo, pages = append(todo, b.links()...), pages+b.text()
			}
		}
		require.Contains(t, pages, "Undone: 1 taken back")
		require.Contains(t, pages, "/api taken back")
		require.Contains(t, pages, "failed: the check smoke has failed", "the cluster's own deploy is linked too")

		for filter, want := range map[string]string{
			`HelmflowEnvironment="production" AND HelmflowKind="run"`:         "2 Workflows",
			`HelmflowRun="` + deploy.RunID() + `" AND HelmflowKind="release"`: "4 Workflows",
		} {
			b.open(list + "?query=" + url.QueryEscape(filter))
			b.reads(want)
		}
	})
}

func TestSoakNoOrderNeedsDataAndNoneDoesMoreThanThePageHasShown(t *testing.T) {
	inBothModes(t, func(t *testing.T, e *harness.Env, list string) {
		e.Stack(defaults(e) + `releases: [{name: db, onInstallFailure: pause}]
environments:
  production:
    approval: {waves: [1, 2]}
    clusters: [{name: eu, kubeContext: c0}, {name: us, kubeContext: c1, wave: 2, releases: {db: {values: [{migration: {enabled: true, outcome: fail}}]}}}]`)
		deploy := e.Start("deploy", "-e", "production")
		deploy.Await("Wave 1 will do this")
		b := newBrowser(e)
		b.open(deploy.Await(link))
		b.reads("approve-wave-1 lets")
		e.Must("approve", deploy.RunID())
		deploy.Await("Wave 2 will do this")
		b.signal("approve", "")
		b.reads("look again, and send approve-wave-2")
		b.open(deploy.Await(link))
		b.reads("approve-wave-2 lets")
		b.signal("approve-wave-2", "")
		deploy.Await("db.*paused")

		b.open(list + "?query=" + url.QueryEscape(`HelmflowPhase="paused" AND HelmflowKind="run"`))
		b.reads("1 Workflow")
		b.open(deploy.Await(link))
		b.follow("us")
		b.follow(e.Namespace + "-us/db")
		b.reads("skip gives the release up")
		b.signal("skip", "")
		deploy.Wait().Exits(0)
		b.open(deploy.Await(link))
		b.reads("skip " + e.Namespace + "-us/db on us")
		require.NotContains(t, b.text(), "took an order")
	})
}

func TestSoakTheBrokenReleasesOfALargeRunComeFirstAtEachLoad(t *testing.T) {
	e := harness.New(t)
	e.Start("ui").Await(link)
	e.Chart("small", `{{ if .Values.broken }}{{ fail "broken" }}{{ end }}`)
	var releases []string
	for i := range 130 {
		releases = append(releases, fmt.Sprintf("{name: r%d, values: [{broken: %t}]}", i, i == 86 || i == 129))
	}
	e.Stack("defaults: {chart: ./small}\nreleases: [" + strings.Join(releases, ", ") + "]")
	deploy := e.Start("deploy")
	deploy.Wait().Exits(1)
	b := newBrowser(e)
	for range 10 {
		b.open("about:blank")
		b.open(deploy.Await(link))
		e.Eventually("the table shows with no refresh", func() bool { return strings.Contains(b.text(), "and 105 more") })
		require.Regexp(t, `Step Detail \S+/r86 failed [^/]+/templates.* \S+/r129 failed .*/r0 deployed`, b.text())
	}
}
