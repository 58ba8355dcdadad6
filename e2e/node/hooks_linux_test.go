package node

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

// sidecar is a native one, which dies of SIGTERM.
var sidecar = "initContainers: [" + container("proxy", "trap 'exit 143' TERM; echo proxying; sleep 9999 & wait", "restartPolicy: Always") + "]"

func TestAHookThatNeverStartedBesideItsSidecarHoldsUpNoFix(t *testing.T) {
	e := newEnv(t)
	e.Chart("db", hook(beforeAll, once, never, sidecar, `containers: [{name: app, image: {{ .Values.image }}, command: ["true"]}]`))
	e.Run("upgrade", "--install", "db", "./db", "--set", "image=registry.example.com/busybox:2", "--timeout", "3s").Exits(1)
	e.Eventually("the sidecar runs", func() bool {
		return e.Kubectl("get", "pods", "-o", "jsonpath={..initContainerStatuses[0].state.running}") != ""
	})
	e.Must("upgrade", "--install", "db", "./db", "--set", "image="+testcluster.Busybox).NeverSays("earlier hook")
}

func TestAMigrationIsBlamedAndNotItsSidecar(t *testing.T) {
	e := newEnv(t)
	e.Chart("db", hook(beforeAll, once, never, sidecar, app("echo no such table; exit 3")))
	e.Run("upgrade", "--install", "db", "./db").Exits(1).Says("container app: exited with code 3", "no such table").NeverSays("code 143")
}

func TestAMigrationWhosePodIsDeletedAtItsFailureLeavesItsLog(t *testing.T) {
	e := newEnv(t)
	e.Chart("db", hook(beforeAll, "backoffLimit: {{ .Values.limit }}", "restartPolicy: OnFailure", app("echo no such table; exit 3")))
	e.Stack(`defaults: {chart: ./db, set: [limit=0]}
releases: [{name: a}, {name: b}, {name: c}, {name: d, set: [limit=1]}, {name: e, set: [limit=2]}]`)
	for _, release := range e.Run("deploy", "-o", "json").Exits(1).Status().Releases {
		require.Contains(t, release.Message, "exited with code 3")
		require.Contains(t, release.Message, "\n  no such table")
		logsOf(e, release.Name).Says("no such table").NeverSays("unable to retrieve", "failed to", notWhole)
	}
}

const notWhole = "[this is not the whole log]"

func TestALogThatWasCutSaysSo(t *testing.T) {
	e := newEnv(t)
	scripts := map[string]string{
		"long":    `head -c 40000 /dev/zero | tr '\0' x; echo; echo the end`,
		"rotated": `yes $(head -c 1000 /dev/zero | tr '\0' x) | head -n 11000; sleep 13; echo the end`,
		"quiet":   "sleep 13; echo the end",
	}
	for name, script := range scripts {
		e.Chart(name, hook(beforeAll, once, never, app(script)))
	}
	e.Stack("releases: [{name: long, chart: ./long}, {name: rotated, chart: ./rotated}, {name: quiet, chart: ./quiet}]")
	e.Must("deploy")
	logsOf(e, "long").Says("the end", notWhole)
	logsOf(e, "rotated").Says("the end", notWhole)
	logsOf(e, "quiet").Says("the end").NeverSays(notWhole)
}

func TestTheLogOfAFailedTestOutlastsTheUninstallThatFollows(t *testing.T) {
	e := newEnv(t)
	e.Chart("db", hook("test", once, never, app("echo no answer; exit 1")))
	e.Stack("releases: [{name: db, chart: ./db, test: true, onInstallFailure: uninstall}]")
	e.Run("deploy").Exits(1)
	e.WantHistory("db", "")
	logsOf(e, "db").Says("no answer")
}

func TestAPasswordInAJobChecksOwnManifestIsMasked(t *testing.T) {
	e := newEnv(t)
	e.Chart("db", "")
	e.Write("check.yaml", "{apiVersion: batch/v1, kind: Job, metadata: {name: check}, spec: {"+once+", template: {spec: {"+
		app("echo got $DB_PASSWORD; exit 1", "env: [{name: DB_PASSWORD, value: "+marker+"}]")+"}}}}")
	e.Stack("checks: {prints: {job: check.yaml}}\nreleases: [{name: db, chart: ./db, soak: {for: 1s, checks: [prints]}}]")
	e.Run("deploy").Exits(1).Says("got [redacted]").NeverSays(marker)
}
