package testcluster

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
)

// controllers leaves out those that need real nodes, volumes or pod addresses.
var controllers = []string{
	"clusterrole-aggregation", "cronjob", "daemonset", "deployment", "disruption", "garbagecollector",
	"job", "namespace", "replicaset", "replicationcontroller", "resourcequota", "serviceaccount",
	"serviceaccount-token", "statefulset", "ttl-after-finished",
}

// KillAPIServer kills the apiserver with SIGKILL and returns once it is gone.
func (c *Cluster) KillAPIServer() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.killControlPlane()
}

// killControlPlane takes the controllers down with the apiserver. Left running, they would
// back off for up to half a minute after its return; new ones are at work in about a second.
func (c *Cluster) killControlPlane() {
	c.apiServer.kill()
	c.apiServer = nil
	c.killControllers()
}

func (c *Cluster) killControllers() {
	for _, controller := range c.controllers {
		controller.kill()
	}
	c.controllers = nil
}

// StartAPIServer starts the apiserver on the port that it had, and returns once it is ready.
// Simulated pods keep their deadlines across the outage.
func (c *Cluster) StartAPIServer(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return errStopped
	}
	if c.apiServer != nil {
		return errors.New("the apiserver is running already: call KillAPIServer first")
	}
	err := c.startControlPlane(ctx)
	if err != nil {
		c.killControlPlane()
	}
	return err
}

func (c *Cluster) startControlPlane(ctx context.Context) (err error) {
	if c.apiServer, err = c.run("kube-apiserver", "kube-apiserver", c.apiServerArgs()...); err != nil {
		return err
	}
	err = await(ctx, "the apiserver", append(c.etcdProcesses(), c.apiServer), func(ctx context.Context) error {
		return c.client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
	if err != nil {
		return err
	}
	return c.restartControllers(ctx)
}

// restartControllers tries thrice, since kwok 0.8 now and then crashes on a data race before it listens.
func (c *Cluster) restartControllers(ctx context.Context) (err error) {
	for range 3 {
		c.killControllers()
		if err = c.startControllers(ctx); err == nil || ctx.Err() != nil {
			break
		}
	}
	return err
}

func (c *Cluster) startControllers(ctx context.Context) error {
	for _, command := range c.controllerCommands() {
		controller, err := c.run(command[0], command[0], command[1:]...)
		if err != nil {
			return err
		}
		c.controllers = append(c.controllers, controller)
	}
	if c.real {
		return nil
	}
	return await(ctx, "kwok", c.controllers, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", loopback(c.kubeletPort))
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func (c *Cluster) apiServerArgs() []string {
	var etcd []string
	for _, member := range c.etcd {
		etcd = append(etcd, member.clientURL)
	}
	// With Services on loopback, webhooks and APIServices can dial nothing else.
	network := []string{
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--service-cluster-ip-range=127.1.0.0/16",
		"--endpoint-reconciler-type=none",
	}
	if c.real {
		network = []string{
			"--advertise-address=" + NodeAddress, "--service-cluster-ip-range=" + realServices,
			"--kubelet-client-certificate=system.crt", "--kubelet-client-key=system.key",
		}
	}
	return append(network, []string{
		"--etcd-servers=" + strings.Join(etcd, ","),
		"--secure-port=" + strconv.Itoa(c.apiPort),
		"--kubelet-preferred-address-types=InternalIP",
		"--kubelet-certificate-authority=ca.crt",
		"--tls-cert-file=server.crt",
		"--tls-private-key-file=server.key",
		"--client-ca-file=ca.crt",
		"--authorization-mode=RBAC",
		"--service-account-issuer=" + c.URL(),
		"--service-account-key-file=tokens.key",
		"--service-account-signing-key-file=tokens.key",
		// Each adds a taint or a finalizer that only an absent controller would remove.
		"--disable-admission-plugins=TaintNodesByCondition,StorageObjectInUseProtection",
		"--allow-privileged",
		"--enable-priority-and-fairness=false",
		"--max-requests-inflight=0",
		"--max-mutating-requests-inflight=0",
		"--profiling=false",
		"--audit-policy-file=audit-policy.yaml",
		"--audit-log-path=" + c.audit.path,
		"--audit-log-mode=blocking",
		"--audit-log-maxsize=1000000", // megabytes: Audit does not follow rotation
	}...)
}

func (c *Cluster) controllerCommands() [][]string {
	running := controllers
	if c.real {
		running = slices.Concat(controllers, realControllers)
	}
	commands := [][]string{{
		"kube-controller-manager",
		"--kubeconfig=" + systemKubeconfig,
		"--controllers=" + strings.Join(running, ","),
		"--service-account-private-key-file=tokens.key",
		"--root-ca-file=ca.crt",
		"--leader-elect=false",
		"--secure-port=0",
		"--kube-api-qps=5000",
		"--kube-api-burst=10000",
		"--concurrent-deployment-syncs=20",
		"--concurrent-replicaset-syncs=20",
		"--concurrent-job-syncs=20",
	}, {
		"kube-scheduler",
		"--config=scheduler.yaml",
		"--secure-port=0",
	}}
	if c.real {
		return commands
	}
	return append(commands, []string{
		"kwok",
		"--kubeconfig=" + c.path(systemKubeconfig),
		"--config=" + c.path("kwok.yaml"),
		"--server-address=" + loopback(c.kubeletPort),
		"--tls-cert-file=server.crt",
		"--tls-private-key-file=server.key",
		"--v=WARN",
	})
}
