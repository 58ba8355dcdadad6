package testcluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/helmflow/helmflow/internal/testing/testtool"
)

const (
	// NodeAddress is where real pods reach the test.
	NodeAddress = "10.88.0.1"
	// firstService is the apiserver's own address among realServices.
	realPods, realServices, firstService = "10.89.0.0/16", "10.90.0.0/16", "10.90.0.1"
	// sandboxStage is the variable that tells a process how far into the sandbox it is.
	sandboxStage = "HELMFLOW_TEST_SANDBOX"
)

// realControllers are those that only real pods need.
var realControllers = []string{"endpoint", "endpointslice", "root-ca-cert-publisher"}

// runtimeEnvironment finds the programs and libraries that tools/install has unpacked.
func runtimeEnvironment(tools string) []string {
	folders := func(patterns ...string) (found []string) {
		for _, pattern := range patterns {
			matches, _ := filepath.Glob(filepath.Join(tools, "runtime", pattern)) // The patterns are sound.
			found = append(found, matches...)
		}
		return found
	}
	return []string{
		"PATH=" + strings.Join(append(folders("*bin", "usr/*bin"), "/usr/bin", "/bin"), ":"),
		"LD_LIBRARY_PATH=" + strings.Join(folders("lib/*-linux-gnu", "usr/lib/*-linux-gnu"), ":"),
	}
}

// busybox lies in /usr from Debian 13 on.
func busybox(tools string) string {
	if path := filepath.Join(tools, "runtime/bin/busybox"); exists(path) {
		return path
	}
	return filepath.Join(tools, "runtime/usr/bin/busybox")
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (c *Cluster) prepareRealNode() (err error) {
	if os.Getenv(sandboxStage) != "inside" {
		return errors.New("a real node runs only inside Sandbox")
	}
	if c.tools, err = testtool.Home(); err != nil {
		return err
	}
	c.environment = runtimeEnvironment(c.tools)
	return c.startRegistry()
}

func (c *Cluster) startRealNode(ctx context.Context) error {
	start := func(program string, args ...string) error {
		started, err := c.run(program, program, args...)
		c.node = append(c.node, started)
		return err
	}
	if err := start("containerd", "--config=containerd.toml"); err != nil {
		return err
	}
	err := await(ctx, "containerd", c.node, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", "/run/containerd/containerd.sock")
		if err != nil {
			return err
		}
		return conn.Close()
	})
	if err != nil {
		return err
	}
	kubeconfig := fmt.Sprint("--kubeconfig=", c.path(systemKubeconfig))
	return errors.Join(
		start("kubelet", "--config=kubelet.yaml", kubeconfig, "--node-ip="+NodeAddress),
		start("kube-proxy", "--config=kube-proxy.yaml"),
	)
}
