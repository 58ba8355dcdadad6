package node

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

// failure is a way in which a release's pod fails. Its message has all that it says, and nothing that it spares.
type failure struct {
	template     string
	says, spares []string
}

// deployFailures deploys each as a release, and holds the messages to what someone on call needs. One whose pod has
// not come to its failure within the timeout gets a longer one.
func deployFailures(e *harness.Env, failures map[string]failure) {
	messages := map[string]string{}
	for timeout := 20 * time.Second; len(failures) > 0; timeout *= 2 {
		require.Less(e.T, timeout, harness.Timeout/2, "%q", messages)
		stack := fmt.Sprintf("defaults: {timeout: %s}\nreleases:\n", timeout)
		for name, f := range failures {
			e.Chart(name, f.template)
			stack += fmt.Sprintf("  - {name: %s, chart: ./%[1]s}\n", name)
		}
		e.Stack(stack)
		e.Kubectl("delete", "jobs", "--all", "--wait=false") // A deploy would wait for the hooks of the last try.
		for _, release := range e.Run("deploy", "-o", "json").Exits(1).Status().Releases {
			e.T.Logf("%s: %s", release.Name, release.Message)
			has := func(text string) bool { return strings.Contains(release.Message, text) }
			f := failures[release.Name]
			assert.False(e.T, slices.ContainsFunc(f.spares, has), release.Message)
			if messages[release.Name] = release.Message; !slices.ContainsFunc(f.says, func(text string) bool { return !has(text) }) {
				delete(failures, release.Name)
				delete(messages, release.Name)
			}
		}
	}
}

func probe(kind, script string) string {
	return kind + "Probe: {exec: {command: [sh, -c, " + strconv.Quote(script) + "]}, periodSeconds: 1, timeoutSeconds: 10, failureThreshold: 1}"
}

func TestEachWayInWhichAPodDoesNotStartIsNamed(t *testing.T) {
	e := newEnv(t)
	e.Write("class.yaml", "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: absent}, handler: absent}")
	e.Kubectl("apply", "-f", "class.yaml")
	image := func(fields string) string { return deployment("containers: [{name: app, " + fields + "}]") }
	says := func(template string, texts ...string) failure { return failure{template: template, says: texts} }
	deployFailures(e, map[string]failure{
		"no-image":     says(image("image: registry.example.com/busybox:2"), "container app: ", "Image", "busybox:2", "not found"),
		"never-pulled": says(image("image: registry.example.com/other:1, imagePullPolicy: Never"), "ErrImageNeverPull", "other:1"),
		"bad-name":     says(image("image: registry.example.com/Upper::1"), "InvalidImageName"),
		"no-secret":    says(deployment(app(sleeps, "envFrom: [{secretRef: {name: absent}}]")), `CreateContainerConfigError: secret "absent" not found`),
		"root":         says(deployment(app(sleeps, "securityContext: {runAsNonRoot: true}")), "image will run as root"),
		"no-program":   says(image("image: "+testcluster.Busybox+", command: [absent]"), `"absent": executable file not found`),
		"no-volume": says(deployment(app(sleeps, "volumeMounts: [{name: v, mountPath: /v}]"), "volumes: [{name: v, configMap: {name: absent}}]"),
			"FailedMount", `configmap "absent" not found`),
		"no-runtime": says(deployment(app(sleeps), "runtimeClassName: absent"), "FailedCreatePodSandBox", `"absent"`),
		"no-account": says(deployment(app(sleeps), "serviceAccountName: absent"), `serviceaccount "absent" not found`),
		"no-node":    says(deployment(app(sleeps), "nodeSelector: {disk: ssd}"), "Unschedulable", "didn't match Pod's node affinity/selector"),
		"too-large":  says(deployment(app(sleeps, "resources: {requests: {cpu: 999}}")), "Insufficient cpu"),
		"held-back":  says(deployment(app(sleeps), "schedulingGates: [{name: example.com/quota}]"), "SchedulingGated"),
		"refused": says(hook(beforeAll, once, never, app("true"), `securityContext: {sysctls: [{name: kernel.msgmax, value: "1"}]}`),
			"SysctlForbidden", "kernel.msgmax"),
		"job-account": says(hook(beforeAll, once, never, app("true"), "serviceAccountName: absent"), "FailedCreate", `"absent" not found`),
	})
}

func TestEachWayInWhichAPodStopsWorkingIsNamed(t *testing.T) {
	e := newEnv(t)
	const unready = "readinessProbe: {tcpSocket: {port: 1}}"
	deployFailures(e, map[string]failure{
		"crashes":  {deployment(app("echo no database; exit 3", unready)), []string{"exited with code 3", "restarted", "  no database"}, []string{"Back-off"}},
		"ends":     {deployment(app("echo done", unready)), []string{"exited with code 0 (Completed)", "restarted"}, nil},
		"says-why": {deployment(app("echo no licence >/dev/termination-log; exit 1", unready)), []string{"exited with code 1", "its last words: no licence"}, nil},
		"not-alive": {
			deployment(app("echo up; "+sleeps, unready, probe("liveness", "echo stuck; false"))),
			[]string{"killed, as its liveness probe has failed: stuck", "  up"}, []string{"Back-off"},
		},
		"not-started": {deployment(app(sleeps, probe("startup", "false"))), []string{"killed, as its startup probe has failed"}, nil},
		"not-ready": {
			deployment(app("echo warming; "+sleeps, probe("readiness", "echo cold; false"))),
			[]string{"running, not ready", "Readiness probe failed: cold", "  warming"}, nil,
		},
		"gated":      {deployment(app(sleeps), "readinessGates: [{conditionType: example.com/routed}]"), []string{"readiness gate example.com/routed"}, nil},
		"post-start": {deployment(app(sleeps, `lifecycle: {postStart: {exec: {command: ["false"]}}}`)), []string{"PostStartHook"}, nil},
		"init-fails": {
			deployment(app(sleeps), "initContainers: ["+container("setup", "echo no schema; exit 4")+"]"),
			[]string{"container setup: exited with code 4", "  no schema"}, nil,
		},
		"init-waits": {
			deployment(app(sleeps), "initContainers: ["+container("setup", "echo waiting for db; "+sleeps)+"]"),
			[]string{"container setup: still running", "  waiting for db"}, nil,
		},
		"fails-first": {
			hook(beforeAll, once, never, "containers: ["+container("a-proxy", "sleep 4; exit 1")+", "+container("migrate", "echo no table; exit 3")+"]"),
			[]string{"container migrate: exited with code 3", "  no table"}, nil,
		},
		"killed": {
			hook(beforeAll, once, never, "initContainers: ["+container("proxy", "trap 'exit 1' TERM; sleep 999 & wait", "restartPolicy: Always")+"]", app("exit 137")),
			[]string{"container app: exited with code 137"}, nil,
		},
		"hook-hangs": {hook(beforeAll, once, never, app("echo locking; "+sleeps)), []string{"timed out", "still running", "  locking"}, nil},
		"job-deadline": {
			hook(beforeAll, "activeDeadlineSeconds: 15", never, app("echo locking; "+sleeps)), []string{"DeadlineExceeded", "  locking"}, nil,
		},
		"pod-deadline": {
			hook(beforeAll, once, never, "activeDeadlineSeconds: 10", app("echo locking; "+sleeps)), []string{"DeadlineExceeded", "  locking"}, nil,
		},
		"evicted": {
			hook(beforeAll, once, never, "volumes: [{name: v, emptyDir: {sizeLimit: 1Mi}}]",
				app("head -c 3000000 /dev/zero >/v/file; "+sleeps, "volumeMounts: [{name: v, mountPath: /v}]")),
			[]string{"Evicted", `"v" exceeds the limit`}, nil,
		},
	})
}
