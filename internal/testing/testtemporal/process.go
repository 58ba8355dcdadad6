package testtemporal

import (
	"os"
	"os/exec"
	"runtime"

	"github.com/helmflow/helmflow/internal/testing/testtool"
)

type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

func (s *Server) launch() error {
	program, err := testtool.Find("temporal-server")
	if err != nil {
		return err
	}
	log, err := os.OpenFile(s.path("server.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }() // The child has its own descriptor.
	p := &process{cmd: exec.Command(program, "--config-file", "server.yaml", "--allow-no-auth", "start"), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = s.options.Dir, []string{"GOGC=200"}, log, log, childAttributes()
	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the thread that forked exits.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		started <- p.cmd.Start()
		_ = p.cmd.Wait() // The log says why.
	}()
	if err := <-started; err != nil {
		return err
	}
	s.process = p
	return nil
}

// kill does nothing to a nil process, which was never started.
func (p *process) kill() {
	if p != nil {
		_ = p.cmd.Process.Kill() // It may have ended already.
		<-p.exited
	}
}

func (p *process) ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}
