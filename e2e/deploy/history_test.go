package deploy_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestLargeStackContinuesAsNewWithoutLosingItsOpenReleases(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	c := e.LocalTemporal()
	var stack strings.Builder
	stack.WriteString("defaults: {chart: ./app}\nreleases:\n  - {name: app, " + heldMigration + "}\n  - {name: web, needs: [app]}\n")
	stack.WriteString("  - {name: stuck, timeout: 1h, values: [{image: " + missingImage + "}]}\n")
	for i := range 100 {
		fmt.Fprintf(&stack, "  - {name: idle-%d, state: ignored}\n", i)
	}
	e.Stack(stack.String())
	run := e.Start("deploy", "-o", "json")
	id := run.RunID()
	e.AwaitRunning("hook=app-migrate")

	// Signals that change nothing are the cheapest way to a long history.
	e.Eventually("the stack has continued as new", func() bool {
		var senders errgroup.Group
		for range 100 {
			senders.Go(func() error { return c.SignalWorkflow(t.Context(), id, "", string(protocol.OvertakeSignal), nil) })
		}
		e.Check(senders.Wait())
		described, err := c.DescribeWorkflowExecution(t.Context(), id, "")
		e.Check(err)
		info := described.GetWorkflowExecutionInfo()
		return info.GetFirstRunId() != info.GetExecution().GetRunId()
	})
	e.Must("cancel", e.Namespace+"/stuck")
	e.Finish("hook=app-migrate", true)
	result := run.Wait().Exits(3)
	for name, phase := range map[string]string{"app": "deployed", "web": "deployed", "stuck": "cancelled", "idle-0": "skipped"} {
		if got := result.Release(name); string(got.Phase) != phase {
			t.Errorf("%s ended %+v", name, got)
		}
	}
	e.WantHistory("app", "1:deployed")
	e.WantDid("create", "jobs", 1)
	if runs := e.Must("runs").Stdout; strings.Count(runs, id) != 1 {
		t.Errorf("the runs are:\n%s", runs)
	}
}

func TestApprovalInAnotherTerminalLetsALocalRolloutGoOn(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Stack("releases: [{name: app, chart: ./app}]\nenvironments:\n  live: {approval: {waves: [1]}, clusters: [{name: test, wave: 1}]}")
	run := e.Start("deploy", "-e", "live", "-o", "json")
	run.Await("approval")
	e.Must("runs", "--open").Says("waiting")
	e.WantHistory("app", "")
	e.Must("approve", run.RunID())
	run.Wait().Exits(0).Phases("app:deployed")
}
