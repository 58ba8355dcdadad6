//go:build unix

package faults_test

import (
	"fmt"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

func TestAThawedProcessLeavesItsSuccessorsWorkAlone(t *testing.T) {
	t.Parallel()
	const timeout = 3 * time.Second
	for name, c := range map[string]struct{ successor, history, message string }{
		"it finds a rollout that is ready": {"{message: three}", "1:superseded 2:failed 3:deployed", "three"},
		"it finds its timeout over":        {"{message: three, outcome: hold}", "1:superseded 2:failed 3:deployed", "three"},
		"its own revision was finished":    {"{message: two, outcome: hold}", "1:superseded 2:deployed", "two"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t).With(shortLease)
			stack := func(fields string) { e.Stack("releases: [{name: web, chart: ./app, " + fields + "}]") }
			stack("wait: false")
			e.Must("deploy")

			stack(fmt.Sprintf("timeout: %s, onUpgradeFailure: rollback, values: [{message: two, outcome: hold}]", timeout))
			started, frozen := make(chan *harness.Process, 1), make(chan time.Time, 1)
			freeze := sync.OnceFunc(func() {
				(<-started).Signal(syscall.SIGSTOP)
				frozen <- time.Now()
			})
			e.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
				if awaitsRollout(r) {
					freeze()
				}
				return faultproxy.Pass()
			})
			sleeper := e.Start("deploy")
			started <- sleeper
			e.Eventually("it is frozen", func() bool { return len(frozen) > 0 })

			stack("wait: false, values: [" + c.successor + "]")
			e.NewMachine().Must("deploy")
			e.WantHistory("web", c.history)
			written, since := len(e.Writes()), <-frozen
			e.Eventually("its timeout is over", func() bool { return time.Since(since) > timeout })

			sleeper.Signal(syscall.SIGCONT)
			sleeper.Wait().Exits(3).Says("superseded")
			e.WantHistory("web", c.history)
			if late := e.Writes()[written:]; len(late) > 0 || e.Message("web") != c.message {
				t.Errorf("after the thaw it wrote %v, and the live message is %q", late, e.Message("web"))
			}
		})
	}
}
