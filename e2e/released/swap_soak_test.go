//go:build soak

package released_test

import (
	"strings"
	"sync"
	"syscall"
	"testing"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/testing/testtemporal"
)

// All of a version's stories share one swap of workers, so they run side by side.
// They do not use t.Parallel, whose limit would keep some from ever reaching the swap that the others wait for.
func TestSoakRunsThatReleasedWorkersLeaveOpenFinishUnderTodays(t *testing.T) {
	server := ownTemporal(t)
	preparing := make(chan struct{}, preparingAtOnce)
	var swaps sync.WaitGroup
	for _, v := range versions {
		for name, signal := range map[string]syscall.Signal{"stopped": syscall.SIGTERM, "killed": syscall.SIGKILL} {
			swaps.Go(func() {
				t.Run(v.name+"-"+name, func(t *testing.T) {
					s := &swap{team: newTeam(t, server), version: v, signal: signal, preparing: preparing}
					s.run(t)
				})
			})
		}
	}
	swaps.Wait()
}

// preparingAtOnce bounds the stories that have the released program at work.
const preparingAtOnce = 4

// team is a Temporal namespace for the clusters eu and us. Its Env is that of their workers.
type team struct {
	*harness.Env
	server   *testtemporal.Server
	temporal client.Client
}

func newTeam(t *testing.T, server *testtemporal.Server) *team {
	e := harness.New(t)
	e.Check(server.AddNamespace(e.Namespace, true))
	c, err := client.NewClientFromExisting(server.Client(), client.Options{Namespace: e.Namespace})
	e.Check(err)
	t.Cleanup(c.Close)
	return &team{Env: e.With("TEMPORAL_NAMESPACE=" + e.Namespace), server: server, temporal: c}
}

// startWorkers runs the program of an environment that derives from the team's.
func (t *team) startWorkers(e *harness.Env) []*harness.Worker {
	return []*harness.Worker{e.StartWorker(t.server, "eu"), e.StartWorker(t.server, "us")}
}

// newJob returns a CI job with today's program, and with a namespace of its own for its releases.
func (t *team) newJob(test *testing.T) *harness.Env {
	job := harness.New(test).Shared(t.server)
	return job.With("TEMPORAL_NAMESPACE="+t.Namespace, "HELMFLOW_WORKER_TIMEOUT="+harness.Timeout.String())
}

// swap replaces a version's workers by today's, once each story is ready for that.
type swap struct {
	*team
	version   version
	signal    syscall.Signal
	preparing chan struct{}

	// ready counts the stories that still need the old workers, and idle those that still need none to be up.
	ready, idle sync.WaitGroup
	// stopped is closed when the old workers have gone, and started when today's are up.
	stopped, started chan struct{}
}

func (s *swap) run(t *testing.T) {
	old := s.startWorkers(s.version.in(s.Env))
	s.stopped = make(chan struct{})
	s.started = make(chan struct{})
	var stories sync.WaitGroup
	defer stories.Wait()
	defer close(s.started)
	for name, tell := range storiesOf(s.version) {
		s.ready.Add(1)
		s.idle.Add(1)
		stories.Go(func() { s.runStory(t, name, tell) })
	}

	s.ready.Wait()
	for _, worker := range old {
		worker.Signal(s.signal)
	}
	s.awaitEnd(old)
	s.idle.Wait()
	s.startWorkers(s.Env)
}

func (s *swap) awaitEnd(workers []*harness.Worker) {
	defer close(s.stopped)
	for _, worker := range workers {
		worker.Wait()
	}
}

// runStory holds up no other story if this one fails, or if -run leaves it out.
func (s *swap) runStory(t *testing.T, name string, tell func(*story)) {
	s.preparing <- struct{}{}
	ready := sync.OnceFunc(func() {
		<-s.preparing
		s.ready.Done()
	})
	idle := sync.OnceFunc(s.idle.Done)
	defer idle()
	defer ready()
	t.Run(name, func(t *testing.T) {
		job := s.newJob(t)
		tell(&story{Env: job, old: s.version.in(job), swap: s, ready: ready, idle: idle})
	})
}

// story is what happens to one stack before and after a swap. Its Env has today's program.
type story struct {
	*harness.Env
	// old has the released program.
	old  *harness.Env
	swap *swap
	// ready and idle count the story off from the swap's groups of those names.
	ready, idle func()

	// run is the ID of the run that is left open, and command is the released program that has started it.
	run     string
	command *harness.Process
	// follower is today's program.
	follower *harness.Process
}

// onEU is for the commands of a stack that has no environment.
const onEU = "--cluster=eu"

// deploy starts the run that is left open.
func (s *story) deploy(flags ...string) *harness.Process {
	s.command = s.old.Start(append([]string{"deploy"}, flags...)...)
	s.run = s.command.RunID()
	return s.command
}

// swapWorkers returns once today's workers have the story's run, if there is one.
func (s *story) swapWorkers() {
	s.T.Helper()
	s.stopOldWorkers()
	s.startTodaysWorkers()
}

func (s *story) stopOldWorkers() {
	if s.command != nil {
		s.command.Kill()
	}
	s.ready()
	<-s.swap.stopped
}

func (s *story) startTodaysWorkers() {
	s.T.Helper()
	// One swap of each version has its runs followed from before their restart, and the other from after it.
	if s.run != "" && s.swap.signal == syscall.SIGKILL {
		s.follow()
	}
	s.idle()
	<-s.swap.started
	if s.run != "" {
		s.Eventually("the run has today's format, or has ended", s.isRestarted)
	}
}

func (s *story) isRestarted() bool {
	switch s.workflowStatus(s.run) {
	case enums.WORKFLOW_EXECUTION_STATUS_COMPLETED, enums.WORKFLOW_EXECUTION_STATUS_FAILED,
		enums.WORKFLOW_EXECUTION_STATUS_CANCELED:
		return true
	}
	input, err := outcome.Input[struct{ Version int }](s.T.Context(), s.swap.temporal, s.run, "")
	s.Check(err)
	return input.Version >= protocol.Version
}

// workflowStatus is that of the workflow's newest execution.
func (s *story) workflowStatus(id string) enums.WorkflowExecutionStatus {
	described, err := s.swap.temporal.DescribeWorkflowExecution(s.T.Context(), id, "")
	s.Check(err)
	return described.GetWorkflowExecutionInfo().GetStatus()
}

func (s *story) awaitCompleted(id string) {
	s.T.Helper()
	s.Eventually(id+" has completed", func() bool {
		return s.workflowStatus(id) == enums.WORKFLOW_EXECUTION_STATUS_COMPLETED
	})
}

func (s *story) follow() {
	if s.follower == nil {
		s.follower = s.Start("status", s.run, "--watch", "-o", "json")
	}
}

// end waits for the run's end, and returns what its follower has printed.
func (s *story) end() harness.Result {
	s.T.Helper()
	s.follow()
	return s.follower.Wait()
}

// awaitStatus waits until the run is in a phase, and its status has a text.
func (s *story) awaitStatus(phase api.Phase, text string) {
	s.T.Helper()
	s.Eventually("the run is "+string(phase)+" and says "+text, func() bool {
		result := s.Must("status", s.run, "-o", "json")
		current := result.Status().Phase
		if current.Final() {
			s.T.Fatalf("want the run %s, but %s", phase, result)
		}
		return current == phase && strings.Contains(result.Stdout, text)
	})
}

// wantOrders checks the run's record against "pause:ada resume:bob". The first version has kept none.
func (s *story) wantOrders(result harness.Result, want string) {
	s.T.Helper()
	if s.swap.version == v1 {
		return
	}
	var got []string
	for _, order := range result.Status().Orders {
		got = append(got, order.Name+":"+order.By)
	}
	if strings.Join(got, " ") != want {
		s.T.Errorf("want the orders %s, but %s", want, result)
	}
}
