package faults_test

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

// mishap is what befalls a request.
type mishap int

const (
	failedBeforeCommit mishap = iota
	replyLost
	killedStateKept
	killedStateLost
	gatewayRefused
	gatewayGaveUp
	mishaps
)

// gatewayAnswers take turns in a mishap gatewayRefused.
var gatewayAnswers = []faultproxy.Fault{
	faultproxy.Gateway(http.StatusForbidden, "text/html", "<h1>403 Forbidden</h1>"),
	faultproxy.Gateway(http.StatusNotFound, "text/plain", "404 page not found\n"),
	faultproxy.Gateway(http.StatusOK, "text/html", "<h1>Sign in</h1>"),
	faultproxy.Gateway(http.StatusUnauthorized, "application/json", `{"message": "Unauthorized"}`),
	faultproxy.Gateway(http.StatusOK, "application/json", `{"status": "maintenance"}`),
}

func (m mishap) String() string {
	return [...]string{"failed before its commit", "reply lost", "killed with the state kept", "killed with the state lost", "refused by a gateway", "given up by a gateway"}[m]
}

// request identifies a request across runs, in which their order and number vary.
type request struct {
	verb, resource, name string
	occurrence           int
}

func (r request) String() string {
	return fmt.Sprintf("%s %s/%s #%d", r.verb, r.resource, r.name, r.occurrence)
}

func (r request) writes() bool { return !slices.Contains([]string{"get", "list", "watch"}, r.verb) }

// processWide reports whether the request is discovery, which all releases of a process share.
func (r request) processWide() bool { return r.resource == "" }

// withoutSuffix drops what is random in the name of a check's Job, or of a Job's pod.
func withoutSuffix(name string) string {
	for _, prefix := range []string{"pre-", "journey-"} {
		if strings.HasPrefix(name, prefix) {
			return prefix
		}
	}
	return name
}

type counter map[request]int

func (c counter) next(r faultproxy.Request) request {
	id := request{verb: r.Verb, resource: r.Resource, name: r.Name}
	if id.processWide() {
		id.name = r.Path
	}
	id.name = withoutSuffix(id.name)
	c[id]++
	id.occurrence = c[id]
	return id
}

// trap holds one request of each namespace until all have come, so that one
// reset or one kill strikes each release at its own request and at no earlier one.
type trap struct {
	env     *harness.Env
	mishap  mishap
	victims map[string]request
	sprung  chan struct{}

	mu   sync.Mutex
	seen map[string]counter
	// arrived is when each victim came.
	arrived map[string]time.Time
	// begun has the releases that have written a record. They have finished once their lock is free.
	begun map[string]bool
}

func setTrap(e *harness.Env, m mishap, victims map[string]request) *trap {
	t := &trap{env: e, mishap: m, victims: victims, sprung: make(chan struct{}), seen: map[string]counter{}, arrived: map[string]time.Time{}}
	t.begun = map[string]bool{}
	for namespace := range victims {
		t.seen[namespace] = counter{}
	}
	e.Proxy.Intercept(t.decide)
	return t
}

func (t *trap) decide(r faultproxy.Request) faultproxy.Fault {
	namespace, caught := t.catches(r)
	switch {
	case !caught:
		return faultproxy.Pass()
	case t.mishap == failedBeforeCommit:
		t.arrive(namespace)
		return faultproxy.LeaderChanged()
	case t.mishap == gatewayRefused:
		t.arrive(namespace)
		return gatewayAnswers[r.Seq%len(gatewayAnswers)]
	case t.mishap == gatewayGaveUp:
		t.arrive(namespace)
		return faultproxy.Gateway(http.StatusGatewayTimeout, "text/html", "<h1>504 Gateway Time-out</h1>").Committed()
	}
	return faultproxy.AfterCommit(func() {
		t.arrive(namespace)
		<-t.sprung
	})
}

func (t *trap) catches(r faultproxy.Request) (string, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for namespace, victim := range t.victims {
		if cmp.Or(r.Namespace, namespace) != namespace {
			continue
		}
		if t.seen[namespace].next(r) == victim {
			return namespace, true
		}
		t.begun[namespace] = t.begun[namespace] || r.Resource == "secrets" && r.IsWrite()
	}
	return "", false
}

func (t *trap) arrive(namespace string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.arrived[namespace] = time.Now()
}

// full reports whether no release has yet to come to its request. The only one of a command is waited for to the end.
func (t *trap) full() bool {
	for namespace := range t.victims {
		t.mu.Lock()
		_, arrived := t.arrived[namespace]
		begun := t.begun[namespace]
		t.mu.Unlock()
		if !arrived && (!begun || len(t.victims) == 1 || in(t.env, namespace).Locks() != nil) {
			return false
		}
	}
	return true
}

// spring lets the mishap happen, and returns how many victims it struck.
func (t *trap) spring(command *harness.Process) (struck int) {
	defer close(t.sprung)
	for end := time.Now().Add(longTimeout); !t.full() && !command.Ended(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.env.T.Fatalf("not every release came to its request:\n%s", command.Output())
		}
	}
	kills := t.mishap == killedStateKept || t.mishap == killedStateLost
	if kills {
		command.Kill()
	}
	t.env.Proxy.Intercept(nil)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, at := range t.arrived {
		// A release whose request has timed out has gone on, and was killed elsewhere.
		if !kills || time.Since(at) < kube.RequestTimeout {
			struck++
		}
	}
	return struck
}
