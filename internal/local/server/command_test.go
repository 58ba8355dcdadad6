package server

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/internal/local/statedir"
)

// The test binary doubles as a helmflow command, given a job and a state directory.
const jobVariable = "LOCALSERVER_TEST_JOB"

func TestMain(m *testing.M) {
	// Or else each process hashes its whole binary before its first workflow.
	worker.SetBinaryChecksum("test")
	job := os.Getenv(jobVariable)
	if job == "" {
		os.Exit(m.Run())
	}
	if err := runJob(job, os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runJob(job, path string) error {
	ctx := context.Background()
	c, err := startCommand(ctx, path)
	if err != nil {
		return err
	}
	defer c.Close()
	if job != "hold" {
		return c.run(ctx, job+"-"+c.session.ID, job)
	}
	if _, err := c.start(ctx, "held", "await"); err != nil {
		return err
	}
	fmt.Println(c.UIURL())
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// command is what a helmflow command sets up in local mode.
type command struct {
	*statedir.Connection
	session *statedir.Session
	worker  worker.Worker
}

func startCommand(ctx context.Context, path string) (*command, error) {
	dir, err := statedir.Open(path)
	if err != nil {
		return nil, err
	}
	c := &command{}
	if c.session, err = dir.NewSession(); err != nil {
		return nil, err
	}
	if c.Connection, err = dir.Connect(ctx, statedir.ConnectOptions{Server: Start}); err != nil {
		return nil, errors.Join(err, c.session.Close())
	}
	c.worker = worker.New(c.Client, c.session.Queue(), worker.Options{MaxConcurrentWorkflowTaskPollers: 8})
	for name, definition := range map[string]func(workflow.Context) error{
		"empty": func(workflow.Context) error { return nil },
		"sleep": func(ctx workflow.Context) error { return workflow.Sleep(ctx, time.Second) },
		"steps": steps, "children": children, "await": await, "retry": retry,
	} {
		c.worker.RegisterWorkflowWithOptions(definition, workflow.RegisterOptions{Name: name})
	}
	c.worker.RegisterActivityWithOptions(func(ctx context.Context, failures int32) error {
		if activity.GetInfo(ctx).Attempt <= failures {
			return errors.New("not yet")
		}
		return nil
	}, activity.RegisterOptions{Name: "step"})
	return c, c.worker.Start()
}

func (c *command) start(ctx context.Context, id, kind string) (client.WorkflowRun, error) {
	return c.Client.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: id, TaskQueue: c.session.Queue(), EnableEagerStart: true}, kind)
}

func (c *command) run(ctx context.Context, id, kind string) error {
	run, err := c.start(ctx, id, kind)
	if err != nil {
		return err
	}
	return run.Get(ctx, nil)
}

func steps(ctx workflow.Context) error {
	ctx = workflow.WithRetryPolicy(workflow.WithStartToCloseTimeout(ctx, time.Minute), temporal.RetryPolicy{MaximumAttempts: 1})
	for range 7 {
		if err := workflow.ExecuteActivity(ctx, "step", 0).Get(ctx, nil); err != nil {
			return err
		}
	}
	return nil
}

func children(ctx workflow.Context) (err error) {
	var futures []workflow.Future
	for range 50 {
		futures = append(futures, workflow.ExecuteChildWorkflow(ctx, "steps"))
	}
	for _, future := range futures {
		err = errors.Join(err, future.Get(ctx, nil))
	}
	return err
}

func await(ctx workflow.Context) error {
	workflow.SetCurrentDetails(ctx, "**waiting** for `cancel`")
	workflow.GetSignalChannel(ctx, "cancel").Receive(ctx, nil)
	return nil
}

func retry(ctx workflow.Context) error {
	ctx = workflow.WithRetryPolicy(workflow.WithStartToCloseTimeout(ctx, time.Minute),
		temporal.RetryPolicy{InitialInterval: 20 * time.Millisecond, BackoffCoefficient: 1})
	return workflow.ExecuteActivity(ctx, "step", 10).Get(ctx, nil)
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still not true: %s", what)
		}
	}
}

// here runs a command in the test's own process.
func here(t testing.TB, path string) *command {
	t.Helper()
	c := must(startCommand(t.Context(), path))(t)
	t.Cleanup(func() {
		c.worker.Stop()
		c.Close()
		<-c.Released()
		check(t, c.session.Close())
	})
	return c
}

func process(t testing.TB, job, path string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], path)
	cmd.Env = append(os.Environ(), jobVariable+"="+job)
	return cmd
}

// finish runs a command to its end. It must leave the terminal alone.
func finish(t testing.TB, job, path string) *os.ProcessState {
	t.Helper()
	cmd := process(t, job, path)
	if out, err := cmd.CombinedOutput(); err != nil || len(out) > 0 {
		t.Errorf("%s: %v, output %q", job, err, out)
	}
	return cmd.ProcessState
}

// holder is another process, whose workflow "held" stays open.
type holder struct {
	*exec.Cmd
	stdin io.Closer
	uiURL string
}

func hold(t *testing.T, path string) holder {
	t.Helper()
	h := holder{Cmd: process(t, "hold", path)}
	h.Stderr = os.Stderr
	h.stdin = must(h.StdinPipe())(t)
	out := must(h.StdoutPipe())(t)
	check(t, h.Start())
	t.Cleanup(func() { _ = h.Wait() }) // The end of the test's context kills it.
	h.uiURL = strings.TrimSpace(must(bufio.NewReader(out).ReadString('\n'))(t))
	return h
}
