package shared

import (
	"fmt"
	"syscall"
	"testing"
)

func TestAWorkerWithAnotherKeyTakesNoWorkUntilTheOthersHaveGone(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	first := e.worker()
	e.job.Must("upgrade", "--install", "web", "./app")
	e.CreateNamespace(e.Namespace + "-stray")
	stray := e.Shared(e.server).With("KUBECONFIG="+e.Proxy.Kubeconfig).Start("worker", "--cluster", e.Namespace, "--namespace", e.Namespace+"-stray", "--listen=")
	stray.Await("taking no work: other workers serve the cluster .* with another key")
	for i := range 8 {
		e.job.Must("upgrade", "web", "./app", "--set", fmt.Sprint("message=m", i))
	}
	first.Signal(syscall.SIGTERM)
	stray.Await(`"serving"`)
	e.job.Must("upgrade", "web", "./app")
}
