//go:build soak

package browser

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

func TestMain(m *testing.M) { harness.Main(m) }

const link = `Web UI: (\S+)`

// signal sends one through the dialog of the open run. payload may be empty.
func (b *browser) signal(name, payload string) {
	b.e.T.Helper()
	b.click(`//button[contains(., "More Actions")]`)
	b.click(`//*[@data-testid="signal-button"]`)
	b.click(`//dialog[@open]//*[@data-testid="signal-select-button"]`)
	b.click(`//*[@role="option"][.//span[text()="` + name + `"]]`)
	if payload != "" {
		b.enter(`//dialog[@open]//*[@role="textbox"]`, payload)
	}
	// The editor lays its JSON out when it loses the focus, which moves the button from under the first click.
	const submit = `//dialog[@open]//*[@data-testid="confirm-modal-button"]`
	b.e.Eventually("the dialog has closed", func() bool { return !b.try(submit, "click", object{}) && len(b.find(submit)) == 0 })
}

func TestSoakAPersonReadsAndSteersARunInTheWebUI(t *testing.T) {
	e := harness.New(t)
	list := e.Start("ui").Await(link)
	var outage atomic.Bool
	outage.Store(true)
	e.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
		if r.Resource == "configmaps" && r.Name == "cache" && r.IsWrite() && outage.Load() {
			return faultproxy.LeaderChanged()
		}
		return faultproxy.Pass()
	})
	e.Stack(`defaults: {timeout: 1h, transientTimeout: 1h}
releases:
  - {name: db, chart: ./app, onInstallFailure: pause, values: [{migration: {enabled: true, outcome: fail}}]}
  - {name: cache, chart: ./app, values: [{migration: {enabled: true}}]}
  - {name: api, chart: ./app, needs: [db], values: [{migration: {enabled: true, outcome: hold}}]}
  - {name: web, chart: ./app, needs: [api]}`)
	deploy := e.With("HELMFLOW_ACTOR=<b>release</b> *bot*").Start("deploy", "-o", "json")
	deploy.Await("db.*paused")
	deploy.Await("leader changed")
	ns := e.Namespace + "/"

	b := newBrowser(e)
	b.open(deploy.Await(link))
	b.reads(ns+"db paused", "--action", ns+"api waiting waiting for "+ns+"db", "retrying:", "leader changed", "Started by <b>release</b> *bot*", "force-remediate", "cancel stops the whole run")
	b.screenshot("stack")

	b.open(list + "/release%2Ftest%2F" + e.Namespace + "%2Fcache")
	b.reads("hook • pre-install Job/cache-migrate")
	b.screenshot("timeline")
	b.click(`//a[contains(., "Pending Activities")]`)
	b.reads("leader changed")
	b.screenshot("retries")
	outage.Store(false)

	b.open(deploy.Await(link))
	b.reads(ns + "db paused")
	b.signal("force-remediate", `{"release": "db", "action": "skip"}`)
	b.signal("cancel", "") // The form shows that data again, and sends none.
	b.reads("cancel came with no data")
	e.AwaitRunning("hook=api-migrate")
	deploy.Await("cache.*deployed")
	b.reads(ns+"db skipped", ns+"api progressing hook pre-install Job/api-migrate")
	b.follow(ns + "api")
	b.reads("release/test/"+ns+"api", "hook pre-install Job/api-migrate")
	b.signal("cancel", "")
	deploy.Wait().Exits(3).Phases("db:skipped cache:deployed api:cancelled web:blocked")

	// The command has gone, and its worker with it.
	b.open(deploy.Await(link))
	b.reads(ns+"cache deployed", ns+"api cancelled")
	b.screenshot("finished")
}

func TestSoakTheWebUIShowsTheShopInMidRun(t *testing.T) {
	e := harness.New(t)
	e.Check(os.CopyFS(e.Dir, os.DirFS(filepath.Join(harness.Root(), "examples", "shop"))))
	deploy := e.With("HELMFLOW_ACTOR=ci").Start("deploy", "--set", "api:migration.simulatedRunTime=1h")
	deploy.Await("api.*waiting for Job/")
	b := newBrowser(e)
	b.open(deploy.Await(link))
	b.reads("shop/database deployed", "shop/api progressing hook pre-install Job/", "waiting for Job/", "shop/frontend waiting waiting for shop/api")
	b.screenshot("shop")
}

func TestSoakARolloutsPageIsEnoughForWhoeverIsOnCall(t *testing.T) {
	e := harness.New(t)
	list := e.Start("ui").Await(link)
	e = e.WithFleet(harness.Fleet{Clusters: 2})
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer service.Close()
	e.Stack(`vars: {tag: "1.4"}
checks: {smoke: {http: {url: "` + service.URL + `"}, every: 1s}}
defaults: {chart: ./app, namespace: ` + e.Namespace + `-$(helmflow.cluster), createNamespace: true}
releases: [{name: db}, {name: api, needs: [db]}]
environments:
  production:
    rollout: {soak: {for: 1h, checks: [smoke]}, onFailure: rollback}
    clusters: [{name: eu, kubeContext: c0}, {name: us, kubeContext: c1, releases: {api: {set: [image=does-not-exist]}}}]`)
	deploy := e.Start("deploy", "-e", "production")
	deploy.Await("ImagePullBackOff")
	b := newBrowser(e)
	b.open(deploy.Await(link))
	b.reads("eu progressing soak:", "left, until", "smoke: pass (status 200)", "us progressing "+e.Namespace+"-us/api:", "ImagePullBackOff", "Variables tag=1.4", "onFailure rollback")
	b.screenshot("rollout")
	b.follow("us")
	b.reads("/db deployed app-1.0.0, revision 1", "/api progressing wait until ", "Wave 1")
	b.screenshot("cluster")
	b.follow(e.Namespace + "-us/api")
	b.reads("Policy timeout 5m")

	deploy.Kill()
	const filter = `HelmflowPhase="interrupted"`
	c := e.LocalTemporal()
	e.Eventually("the run, its clusters and its open release have been ended", func() bool {
		found, _ := outcome.List(t.Context(), c, filter, 0, nil)
		return len(found) == 4
	})
	b.open(list + "?query=" + url.QueryEscape(filter))
	b.reads("4 Workflows")
	b.screenshot("interrupted")
}

func TestSoakAnApproverSeesWhatAWaveWillDoAndAnswersInTheWebUI(t *testing.T) {
	e := harness.New(t)
	e.Start("ui").Await(link)
	const production = "\nenvironments: {production: {approval: {waves: [1]}, clusters: [{name: test}]}}"
	e.Stack("defaults: {chart: ./app}\nreleases: [{name: web}, {name: old}]" + production)
	first := e.Start("deploy", "-e", "production")
	e.Must("approve", first.RunID())
	first.Wait().Exits(0)

	e.Stack("defaults: {chart: ./app}\nreleases: [{name: new}, {name: web}]" + production)
	deploy, ns := e.Start("deploy", "-e", "production", "--prune"), e.Namespace+"/"
	deploy.Await("helmflow approve")
	b := newBrowser(e)
	b.open(deploy.Await(link))
	b.reads("Wave 1 will do this", "UNINSTALL "+ns+"old app-1.0.0 test", "install "+ns+"new app-1.0.0 test", "reject-wave-1 ends the run")
	e.Helm("upgrade", "web", "./app", "--set", "message=by-hand")
	b.signal("approve-wave-1", `{"by": "<b>ada</b>", "reason": "looks *fine*"}`)
	deploy.Await("asks again")
	b.open(deploy.Await(link))
	b.reads("it asks again", "upgrade "+ns+"web app-1.0.0 test", "approve wave 1 <b>ada</b> looks *fine* wave 1 may go on")
	b.screenshot("approval")
	b.signal("approve-wave-1", "")
	b.reads("refused: wave 1 would now do something that was not shown", "approve-wave-1-showing-2 lets")
	b.signal("reject-wave-1", "")
	deploy.Wait().Exits(3).Says("wave 1 was rejected")
	e.WantHistory("old", "1:deployed")
}
