package testcluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/helmflow/helmflow/internal/testing/testtool"
)

const (
	pollInterval = 25 * time.Millisecond
	// awaitLimit is generous because a machine that runs tests in parallel can be very slow.
	awaitLimit  = 3 * time.Minute
	logTailSize = 3000
)

type process struct {
	name   string
	log    string
	cmd    *exec.Cmd
	exited chan struct{}
}

// run starts an installed program, appending its output to NAME.log in the cluster's directory.
func (c *Cluster) run(name, program string, args ...string) (*process, error) {
	path, err := testtool.Find(program)
	if err != nil {
		return nil, err
	}
	p := &process{name: name, log: c.path(name + ".log"), cmd: exec.Command(path, args...), exited: make(chan struct{})}
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	p.cmd.Stdout, p.cmd.Stderr = log, log
	p.cmd.Dir = c.dir
	// Nothing is inherited: KUBECONFIG, ETCD_* and KWOK_* would reconfigure these programs.
	p.cmd.Env = append([]string{"HOME=" + c.dir, "GOGC=200"}, c.environment...)
	p.cmd.SysProcAttr = childAttributes()

	started := make(chan error)
	go p.supervise(started)
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	return p, nil
}

// supervise keeps its thread for the child's whole life, because Linux sends the parent-death
// signal when the thread that forked exits, not the process.
func (p *process) supervise(started chan<- error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(p.exited)
	err := p.cmd.Start()
	started <- err
	if err == nil {
		_ = p.cmd.Wait() // reported from ProcessState
	}
}

// kill returns once the process is gone. A nil process was never started.
func (p *process) kill() {
	if p == nil {
		return
	}
	_ = p.cmd.Process.Kill() // fails only if it has exited already
	<-p.exited
}

func (p *process) checkAlive() error {
	select {
	case <-p.exited:
		log, _ := os.ReadFile(p.log)
		return fmt.Errorf("%s ended (%s); its log ends:\n%s", p.name, p.cmd.ProcessState, log[max(0, len(log)-logTailSize):])
	default:
		return nil
	}
}

// await repeats check until it passes. It gives up at once if one of the processes exits.
func await(ctx context.Context, what string, processes []*process, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, awaitLimit)
	defer cancel()
	var last error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if ctx.Err() == nil {
			last = err
		}
		for _, p := range processes {
			if err := p.checkAlive(); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w", what, errors.Join(ctx.Err(), last))
		case <-time.After(pollInterval):
		}
	}
}

// freePorts picks ports below the range that the kernel hands out, so that no outgoing
// connection or ":0" listener takes one while its server is down.
func freePorts(count int) ([]int, error) {
	const first, last, attempts = 10000, 32000, 1000
	var ports []int
	for range attempts {
		port := first + rand.IntN(last-first)
		listener, err := net.Listen("tcp", loopback(port))
		if err != nil {
			continue
		}
		if err := listener.Close(); err != nil {
			return nil, err
		}
		if !slices.Contains(ports, port) {
			ports = append(ports, port)
		}
		if len(ports) == count {
			return ports, nil
		}
	}
	return nil, fmt.Errorf("cannot find %d free ports on 127.0.0.1 between %d and %d", count, first, last)
}

func loopback(port int) string {
	return "127.0.0.1:" + strconv.Itoa(port)
}
