package node

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
	"github.com/helmflow/helmflow/internal/testing/testtemporal"
)

var (
	// program finds one that was built for the sandbox.
	program  func(name string) string
	temporal *testtemporal.Server
)

func TestMain(m *testing.M) {
	program = harness.EnterSandbox("./deploy/image", "./e2e/node/gateway")
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// run stops nothing: all ends with the sandbox.
func run(m *testing.M) (err error) {
	if temporal, err = testtemporal.Start(testtemporal.Options{SearchAttributes: true}); err != nil {
		return err
	}
	if harness.Cluster, err = testcluster.Start(context.Background(), testcluster.Options{RealNode: true}); err != nil {
		return err
	}
	if err = harness.Cluster.PushProgram(program("gateway")); err == nil {
		m.Run()
	}
	return err
}

func newEnv(t *testing.T) *harness.Env {
	t.Parallel()
	return harness.New(t)
}

// reachable returns an address at which pods reach a server on loopback.
func reachable(e *harness.Env, address string) string {
	listener, err := net.Listen("tcp", testcluster.NodeAddress+":0")
	e.Check(err)
	e.T.Cleanup(func() { _ = listener.Close() })
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // Either side may hang up.
		_ = to.Close()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", address); err == nil {
				go pass(server, client)
				go pass(client, server)
			}
		}
	}()
	return listener.Addr().String()
}

// container is one of that name, in YAML's flow style, that runs a script and has more fields.
func container(name, script string, fields ...string) string {
	command := "command: [sh, -c, " + strconv.Quote(script) + "]"
	return "{" + strings.Join(append([]string{"name: " + name, "image: " + testcluster.Busybox, command}, fields...), ", ") + "}"
}

// sleeps ends a script that is to run until its pod is deleted.
const sleeps = "trap exit TERM; sleep 9999 & wait"

// app is a pod's field for its one container.
func app(script string, fields ...string) string {
	return "containers: [" + container("app", script, fields...) + "]"
}

// deployment is a template for one that is named after the release, from the fields of its pods.
func deployment(pod ...string) string {
	return `---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }} }
spec:
  selector: {matchLabels: {app: {{ .Release.Name }} }}
  template:
    metadata: {labels: {app: {{ .Release.Name }} }}
    spec: {terminationGracePeriodSeconds: 1, ` + strings.Join(pod, ", ") + "}\n"
}

// service is a template for the one of deployment.
func service(port int) string {
	return fmt.Sprintf(`---
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }} }
spec: {selector: {app: {{ .Release.Name }} }, ports: [{port: %d}]}
`, port)
}

// hook is a template for a Job that runs at those events, from a field of its own and those of its pods.
func hook(events, field string, pod ...string) string {
	return `---
apiVersion: batch/v1
kind: Job
metadata: {name: {{ .Release.Name }}-migrate, annotations: {helm.sh/hook: "` + events + `"}}
spec:
  ` + field + `
  template:
    spec: {terminationGracePeriodSeconds: 1, ` + strings.Join(pod, ", ") + "}\n"
}

const (
	beforeAll = "pre-install,pre-upgrade"
	once      = "backoffLimit: 0"
	never     = "restartPolicy: Never"
)

// logsOf returns what "helmflow logs" has kept of a release.
func logsOf(e *harness.Env, release string) harness.Result {
	e.T.Helper()
	return e.Must("logs", e.Namespace+"/"+release)
}
