package estate_test

import (
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
	"github.com/helmflow/helmflow/internal/testing/testreceiver"
)

// notified gives the user the variables of a CI job with all four services.
func (s *estate) notified() *testreceiver.Server {
	to := testreceiver.Start(s.T)
	s.Env = s.With("SLACK="+to.URL+testreceiver.SlackPath, "HOOK="+to.URL+"/hook", "KEY="+testreceiver.Key, "TOKEN="+testreceiver.Token,
		"GITHUB_API_URL="+to.URL+"/github", "GITHUB_REPOSITORY="+testreceiver.Project, "CI_API_V4_URL="+to.URL+"/gitlab", "CI_PROJECT_ID="+testreceiver.Project,
		"HELMFLOW_COMMIT=1a2b3c", "HELMFLOW_PIPELINE=https://ci.example.com/7", "HELMFLOW_ENVIRONMENT=production")
	return to
}

const toHook = "notify:\n  - webhook: {urlEnv: HOOK, secretEnv: KEY}\n"

func (s *estate) awaitKinds(to *testreceiver.Server, service, want string) {
	s.T.Helper()
	s.Eventually(service+" has got "+want, func() bool { return len(strings.Fields(to.Kinds(service))) >= len(strings.Fields(want)) })
	if got := to.Kinds(service); got != want {
		s.T.Fatalf("%s has got %s, want %s", service, got, want)
	}
}

func TestAnIncidentIsOneMessageAndItsEndAnotherFromAnyMachine(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu us", func(t *testing.T, s *estate) {
		to := s.notified()
		s.Kubectl("create", "secret", "generic", "gitlab", "--from-literal=token="+testreceiver.Token)
		s.Chart("bad", `{{ if .Values.broken }}{{ fail (print "<!channel> " .Values.password) }}{{ end }}`)
		s.Stack(toHook + `  - {events: [failed], slack: {urlEnv: SLACK}}
  - github: {tokenEnv: TOKEN}
defaults: {chart: ./bad, retries: 1, values: [{password: a-secret-greeting}]}
releases: [{name: a}, {name: b}, {name: c}]
environments:
  production:
    notify: [{gitlab: {secret: ` + s.Namespace + `/gitlab}}]
    clusters: [{name: eu}, {name: us, wave: 2}]`)
		broken := []string{"deploy", "--set", "a:broken=true", "--set", "b:broken=true", "-o", "json"}
		run := s.Run(broken...).Exits(1).NeverSays("Warning").Status().ID
		s.awaitKinds(to, "webhook", "started failed")
		s.awaitKinds(to, "github", "pending failure")
		s.awaitKinds(to, "gitlab", "running failed")
		s.Eventually("Slack is told", func() bool { return len(to.Got("slack")) > 0 })
		next := "helmflow status " + s.Namespace + "/a --kube-context eu"
		if s.temporal != nil {
			next = "helmflow status " + run
		}
		for _, message := range []string{to.Got("slack")[0].Text, to.Got("webhook")[1].Text} {
			t.Log(message)
			require.Regexp(t, regexp.QuoteMeta(next)+`("|\n|$)`, message)
			headline := "deploy of " + s.Namespace + " (production) has failed"
			for _, text := range []string{headline, s.Namespace + "/a", s.Namespace + "/b", "!channel", "https://ci.example.com/7"} {
				if !strings.Contains(message, text) || strings.Contains(message, "a-secret-greeting") {
					t.Errorf("want %q and no value", text)
				}
			}
		}
		s.Eventually("the cluster knows that Slack was told", func() bool { return strings.Contains(s.Kubectl("get", "leases", "-o", "yaml"), "told") })
		if s.temporal != nil {
			metric := regexp.MustCompile(`helmflow_release_outcomes_total\{.*environment="production".*phase="failed".*stack="` + s.Namespace + `".*\} 2`)
			s.Eventually("the metric names the stack", func() bool { return metric.MatchString(s.workers["eu"].Metrics()) })
			require.NotRegexp(t, "secret-path|whsec_|forge-secret|a-secret-greeting|"+to.URL, s.temporalHistories())
		}

		s.NewMachine().Run(broken...).Exits(1)
		s.awaitKinds(to, "webhook", "started failed started failed")
		s.Must("deploy", "-l", "name=c", "--cluster", "eu")
		s.awaitKinds(to, "github", "pending failure pending failure pending failure")
		s.NewMachine().Must("deploy")
		s.Eventually("Slack hears of the end", func() bool { return len(to.Got("slack")) > 1 })
		s.Must("deploy")
		s.awaitKinds(to, "webhook", "started failed started failed started succeeded started succeeded started succeeded")
		if got := to.Got("slack"); len(got) != 2 || !strings.Contains(got[1].Text, "Mended") || !strings.Contains(got[1].Text, run) || strings.Contains(to.Got("webhook")[9].Text, "mends") {
			t.Errorf("Slack has got %v", got)
		}
	})
}

func TestAMessageArrivesUnderOneIDThroughAnOutageAndAWorkersDeath(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.share("eu", "us")
	to := s.notified()
	var mu sync.Mutex
	var ids []string
	var times []time.Time
	hung := make(chan struct{})
	to.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		mu.Lock()
		ids, times = append(ids, r.Header.Get("webhook-id")), append(times, time.Now())
		try := len(ids)
		mu.Unlock()
		switch try {
		case 1:
			w.Header().Set("Retry-After", "4")
			w.WriteHeader(http.StatusServiceUnavailable)
		case 2:
			close(hung)
			<-r.Context().Done()
		}
		return try <= 2
	})
	s.Stack(toHook + "releases: [{name: web, chart: ./app}]\nenvironments: {production: {approval: {waves: [2]}, clusters: [{name: eu}, {name: us, wave: 2}]}}")
	deploy := s.Start("deploy", "--override", "why not")
	deploy.Await("helmflow approve")
	<-hung
	s.workers["eu"].Kill()
	s.awaitKinds(to, "webhook", "started override approval")
	mu.Lock()
	if ids[0] != ids[1] || ids[1] != to.Got("webhook")[0].ID || times[1].Sub(times[0]) < 4*time.Second {
		t.Errorf("the tries were %v at %v", ids, times)
	}
	mu.Unlock()
	s.startWorker("eu")
	s.Must("pause", deploy.RunID())
	s.awaitKinds(to, "webhook", "started override approval paused")
	s.Check(s.client().TerminateWorkflow(t.Context(), deploy.RunID(), "", "a test"))
	s.awaitKinds(to, "webhook", "started override approval paused interrupted")
}

func TestAClusterThatIsDownIsToldOfAndSoIsItsReturn(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu", func(_ *testing.T, s *estate) {
		to := s.notified()
		s.Stack("notify: [{events: [interrupted], webhook: {urlEnv: HOOK, secretEnv: KEY}}]\nreleases: [{name: web, chart: ./app, transientTimeout: 1s, values: [{outcome: hold}]}]\n" + onEU)
		deploy := s.Start("deploy")
		s.AwaitRunning("app=web")
		s.Proxy.Intercept(func(faultproxy.Request) faultproxy.Fault { return faultproxy.LeaderChanged() })
		s.Finish("app=web", true)
		deploy.Wait().Exits(4)
		s.awaitKinds(to, "webhook", "interrupted")
		s.Proxy.Intercept(nil)
		s.Must("deploy")
		s.awaitKinds(to, "webhook", "interrupted succeeded")
	})
}

func TestADeadReceiverIsAWarningAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	to := s.notified()
	s.Stack(toHook + "  - slack: {urlEnv: DEAD}\n  - slack: {urlEnv: GONE}\nreleases: [{name: web, chart: ./app}]\n" + onEU)
	s.Run("deploy").Exits(2).Says("helmflow.yaml:5", "DEAD is empty or not set")
	s.Write("pasted.yaml", "{apiVersion: helmflow/v1, name: a, releases: [], notify: [{github: {tokenEnv: ghp_pasted}}]}")
	s.With("HELMFLOW_ENVIRONMENT=").Run("deploy", "-f", "pasted.yaml").Exits(2).Says("that is named here is empty").NeverSays("ghp_pasted")
	deploy := s.With("DEAD=http://127.0.0.1:1"+testreceiver.SlackPath, "GONE="+to.URL+"/gone").Start("deploy")
	deploy.Await("deployed in .*: 1 deployed")
	s.awaitKinds(to, "webhook", "started succeeded")
	deploy.Wait().Exits(0).Says("Warning: slack 1 has not got its messages: the connection is refused", `slack 2 has not got the message "started"`).NeverSays(testreceiver.SlackPath)
}

func TestAScheduleTellsOfDriftOnceAndLeavesAFrozenReleaseAlone(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.share("eu")
	to := s.notified()
	s.Stack("notify: [{events: [drift], webhook: {urlEnv: HOOK, secretEnv: KEY}}]\nreleases: [{name: web, chart: ./app, drift: {mode: correct}}]\n" + onEU)
	s.Must("deploy")
	s.Must("freeze", "--reason", "patched by hand")
	s.Kubectl("patch", "configmap", "web", "-p", `{"data":{"message":"edited"}}`)
	s.Must("drift", "--every", "1s")
	s.awaitKinds(to, "webhook", "drift")
	checks := func() int {
		described, err := s.client().ScheduleClient().GetHandle(t.Context(), "drift/eu/"+s.Namespace+"/production").Describe(t.Context())
		s.Check(err)
		return described.Info.NumActions
	}
	before := checks()
	s.Eventually("more checks have run", func() bool { return checks() > before+2 })
	if got := to.Got("webhook"); len(got) != 1 || !strings.Contains(got[0].Text, "patched by hand") || s.Message("web") != "edited" {
		t.Fatalf("the message is %q, and the webhook has got %v", s.Message("web"), got)
	}
	s.Must("unfreeze")
	s.awaitKinds(to, "webhook", "drift drift")
	if got := to.Got("webhook")[1].Text; !strings.Contains(got, "Mended") || s.Message("web") != "hello" {
		t.Errorf("the message is %q after %s", s.Message("web"), got)
	}
	s.Must("drift", "--remove")
}

func TestAfterAnOutageOldNewsDoesNotOvertakeNew(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.share("eu")
	to := s.notified()
	var refused atomic.Bool
	to.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		first := refused.CompareAndSwap(false, true)
		if first {
			w.Header().Set("Retry-After", "8")
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return first
	})
	s.Chart("bad", `{{ if .Values.broken }}{{ fail "broken" }}{{ end }}`)
	s.Stack(toHook + "releases: [{name: web, chart: ./bad}]\n" + onEU)
	s.Run("deploy", "--set", "web:broken=true").Exits(1)
	s.Must("deploy")
	s.awaitKinds(to, "webhook", "started failed started succeeded")
}

func TestALeaseKeepsNoCredentialFromTheAddressOfACISystem(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	to := s.notified()
	s.Kubectl("create", "secret", "generic", "forge", "--from-literal=token="+testreceiver.Token)
	s.Stack("notify: [{github: {secret: " + s.Namespace + "/forge}}, {gitlab: {secret: " + s.Namespace + "/forge}}]\nreleases: [{name: web, chart: ./app}]\n" + onEU)
	address := strings.Replace(to.URL, "//", "//ci:a-password@", 1)
	s.With("GITHUB_API_URL="+address+"/github", "CI_API_V4_URL="+address+"/gitlab").Must("deploy")
	s.awaitKinds(to, "github", "pending success")
	require.NotContains(t, s.Kubectl("get", "leases", "-o", "yaml"), "a-password")
}

func TestARollbackIsToldAfterHelmAndOnASlowCluster(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	to, web := s.notified(), "eu:"+s.Namespace+"/web"
	s.Stack(toHook + "releases: [{name: web, chart: ./app}]\n" + onEU)
	s.Must("deploy")
	s.Helm("upgrade", "web", "./app", "--set", "message=by-hand")
	var slowed atomic.Bool
	s.Proxy.Intercept(func(faultproxy.Request) (none faultproxy.Fault) {
		if slowed.CompareAndSwap(false, true) {
			time.Sleep(3500 * time.Millisecond)
		}
		return none
	})
	s.Must("rollback", web).NeverSays("Warning")
	s.awaitKinds(to, "webhook", "started succeeded started succeeded")
	s.Must("runs", "-e", "production").Says("rollback")

	s.Proxy.Intercept(func(faultproxy.Request) faultproxy.Fault {
		return faultproxy.Reject(metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: "forbidden"})
	})
	s.Run("rollback", s.Namespace+"/web", "--cluster", "eu").Says("a notification may be missing")
}

func TestARollbackToTheNewestRevisionLeavesItsCommitGreen(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	to, web := s.notified(), "eu:"+s.Namespace+"/web"
	s.Stack("notify: [{github: {tokenEnv: TOKEN}}]\nreleases: [{name: web, chart: ./app}]\n" + onEU)
	s.Must("deploy")
	s.Must("rollback", web, "1")
	s.Must("deploy", "--set", "web:message=two")
	s.Must("rollback", web, "1")
	s.awaitKinds(to, "github", "pending success pending success failure")
}

func TestADeployThatAnOrderCutsShortLeavesItsCommitNotGreen(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	to := s.notified()
	s.Stack("notify: [{github: {tokenEnv: TOKEN}}]\nreleases: [{name: web, chart: ./app}]\n" + onEU)
	for _, action := range []string{"skip", "uninstall"} {
		deploy := s.Start("deploy", "--set", "web:image=does-not-exist")
		deploy.Await("ImagePullBackOff")
		s.Must("remediate", s.Namespace+"/web", "--action", action, "--by", "eve")
		deploy.Wait().Exits(0)
	}
	s.awaitKinds(to, "github", "pending error pending error")
	require.Contains(t, to.Got("github")[3].Text, "uninstall asked by eve")
}

func TestAFreezeLeavesWhatIsOwedToOtherReceiversToTheNextCommand(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	to := s.notified()
	s.Stack(toHook + "  - github: {tokenEnv: TOKEN}\nreleases: [{name: web, chart: ./app}]\n" + onEU)
	to.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	})
	killed := s.Start("deploy")
	killed.Await("1 deployed")
	killed.Kill()
	to.Intercept(nil)
	s.Must("freeze", "--reason", "an incident")
	s.Must("unfreeze")
	s.Must("deploy")
	s.Must("deploy")
	s.awaitKinds(to, "github", "pending success pending success pending success")
	s.awaitKinds(to, "webhook", "started succeeded frozen unfrozen started succeeded started succeeded")
}
