package node

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/e2e/harness"
)

// rollout is an environment whose wave soaks.
type rollout struct {
	*harness.Env
	// samples counts those of a check that always passes.
	samples atomic.Int64
	url     string
}

func newRollout(t *testing.T) *rollout {
	r := &rollout{Env: newEnv(t)}
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { r.samples.Add(1) }))
	t.Cleanup(server.Close)
	r.url, r.Env = server.URL, r.With("HELMFLOW_ENVIRONMENT=production")
	return r
}

// asks writes a stack with a wave's soak of that length, if it has one.
func (r *rollout) asks(soak, releases string) {
	if soak != "" {
		soak = "rollout: {soak: {for: " + soak + ", checks: [counts]}, onFailure: rollback}, "
	}
	r.Stack(`checks: {counts: {http: {url: "` + r.url + `"}, every: 1s}}
releases: [` + releases + `]
environments: {production: {` + soak + `clusters: [{name: ` + r.Context() + `}]}}`)
}

// soaking starts a deploy, and returns when its soak has had its first look: the second round has begun.
func (r *rollout) soaking(args ...string) *harness.Process {
	r.T.Helper()
	r.samples.Store(0)
	deploy := r.Start(append([]string{"deploy"}, args...)...)
	r.Eventually("it soaks", func() bool { return r.samples.Load() > 1 || deploy.Ended() })
	return deploy
}

func (r *rollout) exec(release, script string) {
	r.Kubectl("exec", "deployment/"+release, "--", "sh", "-c", script)
}

// versioned is a chart whose pod is ready while it has no file /tmp/sick, and crashes once it has /tmp/crash.
var versioned = deployment(app(
	"trap exit TERM; until [ -e /tmp/crash ]; do sleep 0.3; done; echo out of connections; exit 7",
	probe("readiness", "[ ! -e /tmp/sick ]"), "env: [{name: VERSION, value: {{ quote .Values.version }} }]",
))

func TestASoakSeesAPodThatWasUnreadyBetweenTwoLooks(t *testing.T) {
	r := newRollout(t)
	r.Chart("api", versioned)
	r.asks("5m", "{name: api, chart: ./api}")
	deploy := r.soaking()
	deploy.Signal(syscall.SIGSTOP) // So it takes no look meanwhile.
	r.exec("api", "touch /tmp/sick")
	r.Kubectl("wait", "pod", "-l", "app=api", "--for", "condition=Ready=false", "--timeout", "2m")
	r.exec("api", "rm /tmp/sick")
	r.Kubectl("wait", "pod", "-l", "app=api", "--for", "condition=Ready", "--timeout", "2m")
	deploy.Signal(syscall.SIGCONT)
	deploy.Wait().Exits(1).Says("Deployment/api was not ready for a time")
}

func TestASoakThatCatchesACrashKeepsItsLogAndItsCode(t *testing.T) {
	r := newRollout(t)
	r.Chart("api", versioned)
	r.asks("", "{name: api, chart: ./api, set: [version=1]}")
	r.Must("deploy")
	r.asks("5m", "{name: api, chart: ./api, set: [version=2]}")
	deploy := r.soaking()
	r.exec("api", "touch /tmp/crash")
	deploy.Wait().Exits(1).Says("exited with code 7", "out of connections", "rolled-back")
	logsOf(r.Env, "api").Says("revision 2", "out of connections")
}

func TestASoakDoesNotProveWhatSomebodyHasPutInItsPlace(t *testing.T) {
	r := newRollout(t)
	r.Chart("api", deployment(app(sleeps, "env: [{{ if .Values.old }}{name: OLD, value: set}{{ end }}]")))
	r.asks("", "{name: api, chart: ./api, set: [old=true]}")
	r.Must("deploy")
	r.asks("5m", "{name: api, chart: ./api}")
	deploy := r.soaking()
	r.Kubectl("rollout", "undo", "deployment/api")
	deploy.Wait().Exits(3).Says("the pods of Deployment/api are no longer those of revision 2", "--redeploy")
	r.Run("deploy").Exits(3).Says("are no longer those of revision 2")
	r.asks("8s", "{name: api, chart: ./api}")
	deploy = r.soaking("--redeploy")
	r.Kubectl("rollout", "restart", "deployment/api")
	deploy.Wait().Exits(0)
}

func TestASoakWatchesWhatNeedsTheChangeAndWasWell(t *testing.T) {
	r := newRollout(t)
	r.Chart("api", versioned)
	r.Chart("broken", deployment(app("exit 1")))
	stack := func(soak, version string) {
		r.asks(soak, `{name: db, chart: ./api, set: [version=`+version+`]}, {name: api, chart: ./api, needs: [db]},
  {name: web, chart: ./api, needs: [api]}, {name: other, chart: ./api}, {name: broken, chart: ./broken, needs: [db], wait: false}`)
	}
	r.asks("", "{name: broken, chart: ./broken, wait: false}")
	r.Must("deploy")
	r.Eventually("it is in a crash loop", func() bool {
		return r.Kubectl("get", "events", "--field-selector", "reason=BackOff", "-o", "name") != ""
	})
	stack("", "1")
	r.Must("deploy")

	stack("12s", "2")
	deploy := r.soaking("-l", "name=db")
	r.exec("other", "touch /tmp/crash")
	deploy.Wait().Exits(0)

	stack("5m", "3")
	deploy = r.soaking("-l", "name=db")
	r.exec("web", "touch /tmp/crash")
	deploy.Wait().Exits(1).Says("/web, which needs what has changed", "exited with code 7", "rolled-back")
}

func TestAnUninstallIsSoakedOnWhatHasNeededIt(t *testing.T) {
	r := newRollout(t)
	r.Chart("api", versioned)
	r.asks("1s", "{name: db, chart: ./api}, {name: api, chart: ./api, needs: [db]}")
	r.Must("deploy")
	r.asks("5m", "{name: api, chart: ./api}")
	deploy := r.soaking("--prune")
	r.exec("api", "touch /tmp/crash")
	deploy.Wait().Exits(1).Says("/api, which needs what has changed", "rolled-back")
	r.Kubectl("get", "deployment", "db")
}

func TestAJobsPodWithAWorkloadsLabelsIsNotTheWorkloads(t *testing.T) {
	r := newRollout(t)
	r.Chart("api", versioned)
	r.asks("12s", "{name: api, chart: ./api}")
	deploy := r.soaking()
	r.Write("job.yaml", `{apiVersion: batch/v1, kind: Job, metadata: {name: report}, spec: {template: {
  metadata: {labels: {app: api}}, spec: {restartPolicy: OnFailure, `+app("exit 1")+`}}}}`)
	r.Kubectl("apply", "-f", "job.yaml")
	deploy.Wait().Exits(0)
	require.NotEqual(t, "0", r.Kubectl("get", "pods", "-l", "job-name=report", "-o", "jsonpath={..restartCount}"))
}

func TestASoakSeesAnEvictionThatLeavesNoPodBehind(t *testing.T) {
	r := newRollout(t)
	filler := deployment("volumes: [{name: v, emptyDir: {sizeLimit: 1Mi}}]", app(sleeps, "volumeMounts: [{name: v, mountPath: /v}]"))
	r.Chart("db", strings.Replace(filler, "kind: Deployment", "kind: StatefulSet", 1))
	r.asks("5m", "{name: db, chart: ./db}")
	deploy := r.soaking()
	r.Kubectl("exec", "db-0", "--", "sh", "-c", "head -c 3000000 /dev/zero >/v/file")
	deploy.Wait().Exits(1).Says("Evicted", "exceeds the limit")
}

func TestASoakProvesNoRevisionThatNoPodRuns(t *testing.T) {
	r := newRollout(t)
	r.Chart("api", versioned)
	r.asks("", "{name: api, chart: ./api, set: [version=1]}")
	r.Must("deploy")
	r.Kubectl("rollout", "pause", "deployment/api")
	r.asks("3s", "{name: api, chart: ./api, set: [version=2]}")
	deploy := r.Start("deploy")
	deploy.Await("has no pod of this revision: it is paused")
	deploy.Kill()
	r.Kubectl("rollout", "resume", "deployment/api")
	r.Kubectl("rollout", "status", "deployment/api")
	r.NewMachine().Must("deploy")
}

func TestASoakDoesNotProveWhatSomebodyHasAddedTo(t *testing.T) {
	r := newRollout(t)
	r.Chart("api", versioned)
	r.asks("2m", "{name: api, chart: ./api}")
	deploy := r.soaking()
	r.Kubectl("set", "env", "deployment/api", "NEW_FEATURE=off")
	deploy.Wait().Exits(3).Says("kubectl-set has changed /spec/template/spec/containers/0/env")
	deploy = r.soaking("--redeploy")
	r.Kubectl("patch", "deployment/api", "-p", `{"spec": {"template": {"metadata": {"annotations": {"mesh": "off"}}}}}`)
	deploy.Wait().Exits(3).Says("kubectl-patch has changed /spec/template/metadata/annotations")
}

func TestAPasswordThatOnlyAPodStillHoldsIsNotShown(t *testing.T) {
	for _, how := range []string{"by hand", "by an earlier run", "deleted"} {
		t.Run(how, func(t *testing.T) {
			r := newRollout(t)
			r.Chart("db", "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {PASSWORD: {{ .Values.password }} }}")
			r.Chart("api", deployment(app("until [ -e /tmp/crash ]; do sleep 0.3; done; echo got $PASSWORD | tee /dev/termination-log; exit 7",
				"envFrom: [{secretRef: {name: db}}]")))
			stack := func(soak, password, version string) {
				r.asks(soak, "{name: db, chart: ./db, set: [password="+password+"]}, {name: api, chart: ./api, needs: [db], set: [v="+version+"]}")
			}
			stack("", "old"+marker, "1")
			r.Must("deploy")
			started := time.Now()
			r.Eventually("the cluster's clock tells later from now", func() bool { return time.Now().Unix() > started.Unix() })
			const want = "the Secret db has changed since it started"
			switch how {
			case "by hand":
				r.Kubectl("patch", "secret", "db", "-p", `{"stringData":{"PASSWORD":"another"}}`)
			case "deleted":
				r.Kubectl("delete", "secret", "db")
			default:
				stack("", "third", "1")
				r.Must("deploy")
			}
			stack("1m", "third", "2")
			deploy := r.soaking("-l", "name=api")
			r.exec("api", "touch /tmp/crash")
			deploy.Await("exited with code 7.*" + want)
			deploy.Kill() // Without its Secret, the rollback would not get ready.
			require.NotContains(t, deploy.Output(), marker)
			logsOf(r.NewMachine(), "api").Says(want).NeverSays(marker)
		})
	}
}

func TestAPasswordThatTheStackFileNoLongerHasIsMasked(t *testing.T) {
	r := newRollout(t)
	r.Chart("db", "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} }, data: {{ toJson .Values }} }")
	r.Chart("api", deployment(app("until [ -e /tmp/crash ]; do sleep 0.3; done; echo token $OLD $LEFT $DB_PASSWORD; exit 7",
		"envFrom: [{configMapRef: {name: db}}, {configMapRef: {name: left}}]")))
	stack := func(soak, old, more string) {
		r.asks(soak, "{name: db, chart: ./db, set: [OLD="+old+"]}, {name: api, chart: ./api, needs: [db]}"+more)
	}
	stack("1s", "old"+marker, ", {name: left, chart: ./db, set: [LEFT=left"+marker+"]}")
	r.Must("deploy")
	r.Kubectl("set", "env", "deployment/api", "DB_PASSWORD=hand"+marker)
	r.Kubectl("rollout", "status", "deployment/api")
	r.Eventually("the old pod is gone", func() bool { return len(strings.Fields(r.Kubectl("get", "pods", "-o", "name"))) == 1 })
	stack("", "second", "")
	r.Must("deploy")
	stack("1m", "third", "")
	deploy := r.soaking()
	r.exec("api", "touch /tmp/crash")
	deploy.Wait().Exits(1).Says("token [redacted] [redacted] [redacted]").NeverSays(marker)
}

func TestAnUnselectedDependentThatOnceHadAHardStartIsWatchedAndMasked(t *testing.T) {
	r := newRollout(t)
	r.Chart("db", "{apiVersion: v1, kind: ConfigMap, metadata: {name: db}, data: {WORD: {{ .Values.word }}, v: v{{ .Values.v }} }}")
	const script = "echo >>/v/starts; [ $(wc -l </v/starts) -ge 3 ] || exit 1; until [ -e /tmp/crash ]; do sleep 0.3; done; echo got $WORD; exit 7"
	r.Chart("api", deployment("volumes: [{name: v, emptyDir: {}}]",
		app(script, "volumeMounts: [{name: v, mountPath: /v}]", "envFrom: [{configMapRef: {name: db}}]")))
	stack := func(soak, version string) {
		r.asks(soak, "{name: db, chart: ./db, set: [word="+marker+", v="+version+"]}, {name: api, chart: ./api, needs: [db]}")
	}
	stack("", "1")
	r.Must("deploy")
	r.Eventually("it has run for a while", func() bool {
		started, err := time.Parse(time.RFC3339, r.Kubectl("get", "pods", "-o", "jsonpath={..containerStatuses[?(@.restartCount==2)].state.running.startedAt}"))
		return err == nil && time.Since(started) > 5*time.Second
	})
	stack("2m", "2")
	deploy := r.soaking("-l", "name=db")
	r.exec("api", "touch /tmp/crash")
	deploy.Wait().Exits(1).Says("exited with code 7").NeverSays(marker)
}

func TestAPodThatCompletesDoesNotFailASoak(t *testing.T) {
	r := newRollout(t)
	r.Chart("once", "{apiVersion: v1, kind: Pod, metadata: {name: once}, spec: {"+never+", "+app("until [ -e /tmp/end ]; do sleep 0.3; done")+"}}")
	r.asks("8s", "{name: once, chart: ./once}")
	deploy := r.soaking()
	r.Kubectl("exec", "once", "--", "touch", "/tmp/end")
	deploy.Wait().Exits(0)
}

func TestASoakDoesNotPassWhileSomebodyHasStoppedItsPods(t *testing.T) {
	r := newRollout(t)
	r.Chart("api", versioned)
	r.asks("1m", "{name: api, chart: ./api}")
	deploy := r.soaking()
	r.Kubectl("scale", "deployment/api", "--replicas=0")
	deploy.Await("has been scaled to no pods")
}

func TestASoakSeesACrashWhosePodSomebodyHasDeleted(t *testing.T) {
	r := newRollout(t)
	r.Chart("api", versioned)
	r.asks("5m", "{name: api, chart: ./api}")
	deploy := r.soaking()
	deploy.Signal(syscall.SIGSTOP) // So it takes no look meanwhile.
	r.exec("api", "touch /tmp/crash")
	r.Eventually("the restart is on record", func() bool {
		return r.Kubectl("get", "events", "--field-selector", "reason=Started", "-o", "jsonpath={..count}") == "2"
	})
	r.Kubectl("delete", "pods", "-l", "app=api")
	deploy.Signal(syscall.SIGCONT)
	deploy.Wait().Exits(1).Says("restarted")
}

func TestASoakWatchesADependentByTheFileWhateverBecameOfItsLastUpgrade(t *testing.T) {
	r := newRollout(t)
	r.Chart("api", versioned)
	r.asks("", "{name: db, chart: ./api}, {name: api, chart: ./api}")
	r.Must("deploy")
	r.Chart("broken", `{apiVersion: v1, kind: ConfigMap, metadata: {name: x, annotations: {helm.sh/hook: pre-upgrade}}, data: {"no key": x}}`)
	r.Run("upgrade", "api", "./broken").Exits(1)
	r.asks("5m", "{name: db, chart: ./api, set: [version=2]}, {name: api, chart: ./api, needs: [db]}")
	deploy := r.soaking("-l", "name=db")
	r.exec("api", "touch /tmp/crash")
	deploy.Wait().Exits(1).Says("/api, which needs what has changed")
}

func TestASoakProvesNoDaemonSetThatItsRevisionHasTakenOffAllNodes(t *testing.T) {
	r := newRollout(t)
	set := strings.Replace(deployment("nodeSelector: {kubernetes.io/os: {{ .Values.os }} }", app(sleeps)), "kind: Deployment", "kind: DaemonSet", 1)
	r.Chart("agent", set)
	r.asks("", "{name: agent, chart: ./agent, set: [os=linux]}")
	r.Must("deploy")
	r.asks("5m", "{name: agent, chart: ./agent, set: [os=none]}")
	r.Start("deploy").Await("has no pod of this revision")
}

func TestAFixThatNothingWaitsForIsNotBlamedForThePodThatItReplaces(t *testing.T) {
	r := newRollout(t)
	r.Chart("api", deployment(app(
		"[ $VERSION = 2 ] || exit 7; sleep 3; touch /tmp/up; "+sleeps,
		probe("readiness", "[ -e /tmp/up ]"), "env: [{name: VERSION, value: {{ quote .Values.version }} }]",
	)))
	r.asks("", "{name: api, chart: ./api, wait: false, set: [version=1]}")
	r.Must("deploy")
	r.Kubectl("wait", "pod", "-l", "app=api", "--for", "jsonpath={.status.containerStatuses[0].restartCount}=1", "--timeout", "2m")
	r.asks("2s, unknowns: 99", "{name: api, chart: ./api, wait: false, set: [version=2]}")
	r.Must("deploy")
}
