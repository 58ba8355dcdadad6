package render

import (
	"bufio"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

// process is the worker's view of a child.
type process struct {
	cmd    *exec.Cmd
	stdin  io.Closer
	in     *gob.Encoder
	stderr capped
	// messages is closed once the child has exited and been waited for.
	messages chan fromChild
	ready    bool
}

func startProcess() (*process, error) {
	self, err := executable()
	if err != nil {
		return nil, err
	}
	p := &process{cmd: exec.Command(self), stderr: capped{limit: 4 << 10}, messages: make(chan fromChild, 1)}
	p.cmd.Args = []string{"helmflow-render"}
	p.cmd.Env = append(os.Environ(), childVariable+"=1", "GOTRACEBACK=none")
	p.cmd.Stderr = &p.stderr
	p.cmd.SysProcAttr = ownGroup()
	stdin, inErr := p.cmd.StdinPipe()
	stdout, outErr := p.cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	p.stdin, p.in = stdin, gob.NewEncoder(stdin)
	go p.read(stdout)
	return p, nil
}

// executable prefers the name that outlives an upgrade of the file on disk.
func executable() (string, error) {
	const running = "/proc/self/exe"
	if _, err := os.Stat(running); err == nil && runtime.GOOS == "linux" {
		return running, nil
	}
	return os.Executable()
}

func (p *process) read(stdout io.Reader) {
	defer close(p.messages)
	out := gob.NewDecoder(bufio.NewReader(stdout))
	for {
		var message fromChild
		if out.Decode(&message) != nil {
			break
		}
		p.messages <- message
	}
	p.kill()
	_ = p.cmd.Wait() // death reads the outcome.
}

// send reports no error, for a dead child shows in messages.
func (p *process) send(message toChild) {
	if p.in.Encode(message) != nil {
		p.kill()
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It may have exited.
}

// stop kills the child and waits for it.
func (p *process) stop() {
	_ = p.stdin.Close()
	p.kill()
	for range p.messages { // Draining.
	}
}

// alive polls an idle child.
func (p *process) alive() bool {
	for {
		select {
		case _, open := <-p.messages:
			if !open {
				return false
			}
			p.ready = true
		default:
			return true
		}
	}
}

// death explains why the child exited during a render. Its stderr may hold
// values, so it is searched and never quoted.
func (p *process) death(t task, l limits) error {
	stderr := p.stderr.data.String()
	work, advice := "rendering", "look for a template that loops or recurses without end"
	if t != taskRender {
		work, advice = "reading it", "look for YAML that is very large or has many aliases"
	}
	switch code := p.cmd.ProcessState.ExitCode(); {
	case !p.ready:
		return fault.Transientf(fault.CauseRenderer, "the rendering process ended as it started: %s", p.cmd.ProcessState)
	case code == exitCPU:
		return fault.Permanentf("%s passed its limit of %s of CPU time: %s", redact.Own(work), l.CPU, redact.Own(advice))
	case code == exitMemory, strings.Contains(stderr, "out of memory"), strings.Contains(stderr, "cannot allocate memory"):
		return fault.Permanentf("%s passed its limit of %d MiB of memory: %s", redact.Own(work), l.Memory>>20, redact.Own(advice))
	case strings.Contains(stderr, "stack overflow"), strings.Contains(stderr, "stack exceeds"):
		return fault.Permanentf("rendering passed its limit of %d MiB of stack: look for a template that recurses without end, or a value that holds itself", maxStackBytes>>20)
	case strings.Contains(stderr, "panic: "), strings.Contains(stderr, "fatal error: "):
		return fault.Permanentf("the chart crashed Helm's renderer: try it with \"helm template\"")
	}
	return fault.Transientf(fault.CauseRenderer, "the rendering process was stopped from outside: %s", p.cmd.ProcessState)
}
