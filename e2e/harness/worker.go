package harness

import (
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/internal/testing/testtemporal"
)

// Shared returns the environment of a CI job: it knows Temporal, has a home of its own, and has no kubeconfig.
func (e *Env) Shared(server *testtemporal.Server) *Env {
	job := e.With()
	job.Vars = slices.DeleteFunc(job.Vars, func(v string) bool {
		return strings.HasPrefix(v, "KUBECONFIG=") || strings.HasPrefix(v, "HELMFLOW_STATE_DIR=")
	})
	return job.With("HOME="+e.T.TempDir(), "TMPDIR="+e.T.TempDir()).With(server.Env()...)
}

// Worker is a running "helmflow worker".
type Worker struct {
	*Process
	address string
}

// StartWorker starts a worker in folders of its own, and waits until it is ready. It reaches the
// cluster through the environment's proxy, and keeps its key and bundles in the environment's namespace.
func (e *Env) StartWorker(server *testtemporal.Server, cluster string, args ...string) *Worker {
	e.T.Helper()
	return e.Shared(server).With("KUBECONFIG=" + e.Proxy.Kubeconfig).Serve(append([]string{"worker", "--cluster", cluster, "--namespace", e.Namespace}, args...)...)
}

// Serve is StartWorker with the environment as it is, and with the whole command line given.
func (e *Env) Serve(args ...string) *Worker {
	e.T.Helper()
	machine := e.With()
	machine.Dir = e.T.TempDir()
	return e.AwaitWorker(machine.Start(append(slices.Clone(args), Loopback, "--cache-dir="+e.T.TempDir())...))
}

// Loopback is the flag that has a worker listen where AwaitWorker finds it.
const Loopback = "--listen=127.0.0.1:0"

// AwaitWorker waits until a worker that has been started is ready.
func (e *Env) AwaitWorker(process *Process) *Worker {
	e.T.Helper()
	w := &Worker{Process: process}
	w.address = w.Await(`listening.*address\W+(127\.0\.0\.1:\d+)`)
	e.Eventually("the worker is ready", func() bool {
		if w.Ended() {
			e.T.Fatalf("the worker has ended:\n%s", w.Output())
		}
		status, _ := w.Get("/readyz")
		return status == http.StatusOK
	})
	return w
}

// Get asks one of the worker's endpoints. The status is zero if it does not answer.
func (w *Worker) Get(path string) (status int, body string) {
	response, err := http.Get("http://" + w.address + path)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(data)
}

// Metrics returns the worker's metrics, which lag by up to a second.
func (w *Worker) Metrics() string {
	w.env.T.Helper()
	status, body := w.Get("/metrics")
	if status != http.StatusOK {
		w.env.T.Fatalf("read the metrics: %d %s", status, body)
	}
	return body
}
