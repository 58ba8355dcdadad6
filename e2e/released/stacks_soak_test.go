//go:build soak

package released_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"

	"github.com/helmflow/helmflow/e2e/harness"
)

// defaults let a release wait for as long as a test takes.
const defaults = "defaults: {chart: ./app, timeout: 1h}\n"

// production returns an environment whose first wave is eu, and whose second is us. Both are the one test cluster,
// where us has its releases in the namespace of inUS. fields are further ones, each with its comma.
func production(e *harness.Env, fields string, releases ...string) string {
	var overlays []string
	for _, name := range releases {
		overlays = append(overlays, fmt.Sprintf("%s: {namespace: %s, createNamespace: true}", name, inUS(e).Namespace))
	}
	us := "{name: us, wave: 2, releases: {" + strings.Join(overlays, ", ") + "}}"
	return "\nenvironments: {production: {" + fields + " clusters: [{name: eu}, " + us + "]}}"
}

// inUS returns the environment in the namespace of the cluster us.
func inUS(e *harness.Env) *harness.Env {
	us := e.With()
	us.Namespace += "-us"
	return us
}

// health answers a stack's check "healthy", which is unknown until a test gives it a verdict.
type health struct {
	url string

	mu sync.Mutex
	// verdicts and samples are by "/CLUSTER/TAG".
	verdicts map[string]bool
	samples  map[string]int
}

func startHealth(e *harness.Env) *health {
	h := &health{verdicts: map[string]bool{}, samples: map[string]int{}}
	server := httptest.NewServer(h)
	e.T.Cleanup(server.Close)
	h.url = server.URL
	return h
}

func (h *health) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples[r.URL.Path]++
	verdict, known := h.verdicts[r.URL.Path]
	if known {
		_, _ = fmt.Fprintf(w, `{"ok": %t}`, verdict) // The worker may have been killed.
	}
}

// declaration is the part of a stack file that has the check, and the variable "tag".
func (h *health) declaration() string {
	check := "{http: {url: '" + h.url + "/$(helmflow.cluster)/$(vars.tag)'}, pass: json.ok, every: 2s}"
	return "vars: {tag: old}\nchecks: {healthy: " + check + "}\n"
}

// soak is the field of a soak that waits for the check's verdict.
const soak = "soak: {for: 2s, checks: [healthy], unknowns: 9999}"

func (h *health) set(cluster, tag string, healthy bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.verdicts["/"+cluster+"/"+tag] = healthy
}

// awaitSample waits until the check is asked once more.
func (h *health) awaitSample(e *harness.Env, cluster, tag string) {
	e.T.Helper()
	count := func() int {
		h.mu.Lock()
		defer h.mu.Unlock()
		return h.samples["/"+cluster+"/"+tag]
	}
	before := count()
	e.Eventually("the check is sampled", func() bool { return count() > before })
}

// failInSecondWave deploys the tag "old" everywhere, and lets "new" pass on eu alone.
// fields are further ones of the release app.
func failInSecondWave(e *harness.Env, fields string) {
	h := startHealth(e)
	h.set("eu", "old", true)
	h.set("us", "old", true)
	h.set("eu", "new", true)
	h.set("us", "new", false)
	releases := "releases: [{name: db}, {name: app, needs: [db], set: [message=$(vars.tag)], " + fields + "}]"
	rollout := "rollout: {" + soak + ", onFailure: rollback},"
	e.Stack(defaults + h.declaration() + releases + production(e, rollout, "db", "app"))
	e.Must("deploy", "-e", "production")
}
