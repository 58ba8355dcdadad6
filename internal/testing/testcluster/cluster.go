// Package testcluster runs a real Kubernetes control plane as processes, with one node. Tests, the demo
// and the benchmark share it, so it does not import testing.
//
// With Options.RealNode the node is a kubelet with containerd and kube-proxy. It has logs, probes, Services
// and a registry. It has no DNS and no volumes but a pod's own, and it enforces no limit on CPU or memory.
//
// Otherwise all listens on loopback, kwok plays the node, and pods are simulated. A long-lived pod becomes Ready at once, and one whose restart policy is
// Never or OnFailure succeeds at once. An image that contains "does-not-exist" stays in
// ImagePullBackOff. These annotations on a pod change its life:
//
//	sim.helmflow.io/ready-after: 3s      a long-lived pod runs this long before its outcome
//	sim.helmflow.io/run-for: 4s          a one-shot pod runs this long before its outcome
//	sim.helmflow.io/outcome: fail        CrashLoopBackOff, or failure if it may never restart
//	sim.helmflow.io/outcome: crash-loop  the same
//	sim.helmflow.io/outcome: hold        it runs (a long-lived one unready) until Cluster.Finish
//
// Pods have no address, Services have no endpoints, and a PersistentVolumeClaim is Bound at once
// unless it has the annotation for an outcome.
package testcluster

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Options configures Start. The zero value is a good cluster.
type Options struct {
	// Dir is where the cluster makes its own directory. It defaults to the temporary directory.
	Dir string
	// EtcdMembers defaults to one.
	EtcdMembers int
	// RealNode runs pods in containers. It needs Sandbox, which holds one such cluster.
	RealNode bool
}

// Cluster is a running test cluster. Its methods are safe for concurrent use.
type Cluster struct {
	// Kubeconfig is the path of a kubeconfig for the user "admin", with one context, "test".
	Kubeconfig string

	dir         string
	authority   *authority
	admin       *User
	client      kubernetes.Interface // left out of the audit log
	apiPort     int
	kubeletPort int
	files       atomic.Int64
	audit       auditLog

	// A real node also has the tools' folder, the variables that its programs need, and a registry.
	real        bool
	tools       string
	environment []string
	registry    *httptest.Server

	mu          sync.Mutex // held while processes start and stop
	stopped     bool
	etcd        []*etcdMember
	apiServer   *process
	controllers []*process
	node        []*process
}

var errStopped = errors.New("the test cluster has been stopped")

// Start returns once the cluster has run a pod. The context bounds only the start.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	if options.EtcdMembers < 0 {
		return nil, fmt.Errorf("start test cluster: EtcdMembers is %d; it cannot be negative", options.EtcdMembers)
	}
	dir, err := makeDir(options.Dir)
	if err != nil {
		return nil, fmt.Errorf("start test cluster: %w", err)
	}
	c := &Cluster{dir: dir, real: options.RealNode}
	c.audit.path = c.path("audit.log")
	if err := c.start(ctx, max(options.EtcdMembers, 1)); err != nil {
		return nil, errors.Join(fmt.Errorf("start test cluster: %w", err), c.Stop())
	}
	return c, nil
}

func makeDir(parent string) (string, error) {
	if parent == "" {
		parent = os.TempDir()
	}
	parent, err := filepath.Abs(parent)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, "helmflow-cluster-")
}

func (c *Cluster) start(ctx context.Context, etcdMembers int) error {
	ports, err := freePorts(2 + 2*etcdMembers)
	if err != nil {
		return err
	}
	c.apiPort, c.kubeletPort = ports[0], ports[1]
	if err := c.startEtcd(ports[2:]); err != nil {
		return err
	}
	if c.real {
		if err := c.prepareRealNode(); err != nil {
			return err
		}
	}
	if err := c.writeCredentials(); err != nil {
		return err
	}
	if err := c.writeConfig(); err != nil {
		return err
	}
	if _, err := c.awaitEtcdLeader(ctx); err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	return c.addNode(ctx)
}

// Stop kills every process and removes the cluster's directory. Calling it again does nothing.
func (c *Cluster) Stop() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopped = true
	c.killControlPlane()
	for _, process := range c.node {
		process.kill() // The containers end with the sandbox.
	}
	for _, member := range c.etcd {
		member.process.kill()
	}
	return os.RemoveAll(c.dir)
}

// RESTConfig returns a new configuration for the user "admin", with no client-side rate limit.
func (c *Cluster) RESTConfig() *rest.Config {
	return c.admin.RESTConfig()
}

// URL is the apiserver's address, which stays the same across restarts.
func (c *Cluster) URL() string {
	return "https://" + loopback(c.apiPort)
}

func (c *Cluster) path(name string) string {
	return filepath.Join(c.dir, name)
}
