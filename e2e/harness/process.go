package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

// Process is a program that has been started. It is killed when its test ends.
type Process struct {
	env            *Env
	cmd            *exec.Cmd
	stdout, stderr buffer
	ended          chan struct{}
}

type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(data)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// Spawn starts any program in the environment. stdin may be nil.
func (e *Env) Spawn(stdin io.Reader, program string, args ...string) *Process {
	e.T.Helper()
	p := &Process{env: e, cmd: exec.Command(program, args...), ended: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = e.Dir, e.Vars, stdin, &p.stdout, &p.stderr, time.Second
	e.Check(p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // Result has the exit code.
		close(p.ended)
	}()
	e.T.Cleanup(p.Kill)
	return p
}

// Start starts helmflow.
func (e *Env) Start(args ...string) *Process { e.T.Helper(); return e.Spawn(nil, e.Binary, args...) }

// Run runs helmflow to its end.
func (e *Env) Run(args ...string) Result { e.T.Helper(); return e.Start(args...).Wait() }

// Must runs helmflow, which must succeed.
func (e *Env) Must(args ...string) Result { e.T.Helper(); return e.Run(args...).Exits(0) }

// Tool runs one of the test programs as an administrator, past the proxy.
func (e *Env) Tool(name string, args ...string) Result {
	e.T.Helper()
	return e.With("KUBECONFIG="+e.Cluster.Kubeconfig).Spawn(nil, testtool.Path(e.T, name), args...).Wait()
}

// Helm runs Helm 3, which must succeed, and returns its output.
func (e *Env) Helm(args ...string) string {
	e.T.Helper()
	return e.Tool("helm3", args...).Exits(0).Stdout
}

// Kubectl runs kubectl in the namespace, which must succeed, and returns its output.
func (e *Env) Kubectl(args ...string) string {
	e.T.Helper()
	return e.Tool("kubectl", append([]string{"--namespace", e.Namespace}, args...)...).Exits(0).Stdout
}

// PID is the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill is kill -9, and returns once the process is gone.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.ended
}

// Ended reports whether the process has ended.
func (p *Process) Ended() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// Output is what the process has written so far, to both streams.
func (p *Process) Output() string { return p.stderr.String() + p.stdout.String() }

// Await waits until the output matches a regular expression, and returns the match's last group.
func (p *Process) Await(pattern string) string {
	p.env.T.Helper()
	expression := regexp.MustCompile(pattern)
	for end := time.Now().Add(Timeout); ; time.Sleep(20 * time.Millisecond) {
		ended := p.Ended()
		if match := expression.FindStringSubmatch(p.Output()); match != nil {
			return match[len(match)-1]
		}
		if ended || time.Now().After(end) {
			p.env.T.Fatalf("%v never wrote %q:\n%s", p.cmd.Args[1:], pattern, p.Output())
		}
	}
}

// RunID waits until helmflow has named its run.
func (p *Process) RunID() string {
	p.env.T.Helper()
	return p.Await(`(?m)^(?:Run|Attached to the open run) ([\w.-]+)`)
}

// Wait waits for the process's end.
func (p *Process) Wait() Result { p.env.T.Helper(); return p.WaitFor(Timeout) }

// WaitFor is Wait with a timeout of its own.
func (p *Process) WaitFor(timeout time.Duration) Result {
	p.env.T.Helper()
	select {
	case <-p.ended:
	case <-time.After(timeout):
		p.env.T.Fatalf("%v did not end:\n%s", p.cmd.Args[1:], p.Output())
	}
	return Result{p.env, p.cmd.Args[1:], p.cmd.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String(), p.cmd.ProcessState}
}

// Result is what a program has done.
type Result struct {
	env            *Env
	args           []string
	Code           int
	Stdout, Stderr string
	State          *os.ProcessState
}

func (r Result) String() string {
	return fmt.Sprintf("%v exited with %d\n%s%s", r.args, r.Code, r.Stderr, r.Stdout)
}

// Exits ends the test unless the program exited with that code.
func (r Result) Exits(code int) Result {
	r.env.T.Helper()
	if r.Code != code {
		r.env.T.Fatalf("want exit code %d, but %s", code, r)
	}
	return r
}

// Says fails the test unless the output, on either stream, holds every text.
func (r Result) Says(texts ...string) Result {
	r.env.T.Helper()
	for _, text := range texts {
		if !strings.Contains(r.Stderr+r.Stdout, text) {
			r.env.T.Errorf("want %q in the output, but %s", text, r)
		}
	}
	return r
}

// NeverSays fails the test if the output holds any of the texts.
func (r Result) NeverSays(texts ...string) Result {
	r.env.T.Helper()
	for _, text := range texts {
		if strings.Contains(r.Stderr+r.Stdout, text) {
			r.env.T.Errorf("want no %q in the output, but %s", text, r)
		}
	}
	return r
}

// Status reads the output of a command that was given -o json.
func (r Result) Status() (status api.RunStatus) {
	r.env.T.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), &status); err != nil {
		r.env.T.Fatalf("%v, as %s", err, r)
	}
	return status
}

// Release returns a release's status from the output of a command that was given -o json.
func (r Result) Release(name string) api.ReleaseStatus {
	r.env.T.Helper()
	for _, release := range r.Status().Releases {
		if release.Name == name {
			return release
		}
	}
	r.env.T.Fatalf("want a release %s, but %s", name, r)
	return api.ReleaseStatus{}
}

// Phases fails the test unless the releases ended as "db:deployed api:blocked" says.
func (r Result) Phases(want string) Result {
	r.env.T.Helper()
	var got []string
	for _, release := range r.Status().Releases {
		got = append(got, release.Name+":"+string(release.Phase))
	}
	if strings.Join(got, " ") != want {
		r.env.T.Fatalf("want %s, but %s", want, r)
	}
	return r
}
