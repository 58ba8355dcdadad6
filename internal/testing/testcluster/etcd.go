package testcluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

type etcdMember struct {
	name      string
	clientURL string
	peerURL   string
	process   *process // nil while the member is down
}

// startEtcd starts one member for every two ports.
func (c *Cluster) startEtcd(ports []int) error {
	for pair := range slices.Chunk(ports, 2) {
		c.etcd = append(c.etcd, &etcdMember{
			name:      fmt.Sprintf("etcd-%d", len(c.etcd)),
			clientURL: "http://" + loopback(pair[0]),
			peerURL:   "http://" + loopback(pair[1]),
		})
	}
	return c.startMissingEtcdMembers()
}

func (c *Cluster) startMissingEtcdMembers() error {
	for _, member := range c.etcd {
		if member.process != nil {
			continue
		}
		var err error
		if member.process, err = c.run(member.name, "etcd", c.etcdArgs(member)...); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) etcdArgs(member *etcdMember) []string {
	var peers []string
	for _, peer := range c.etcd {
		peers = append(peers, peer.name+"="+peer.peerURL)
	}
	args := []string{
		"--name=" + member.name,
		"--data-dir=" + member.name,
		"--listen-client-urls=" + member.clientURL,
		"--advertise-client-urls=" + member.clientURL,
		"--listen-peer-urls=" + member.peerURL,
		"--initial-advertise-peer-urls=" + member.peerURL,
		"--initial-cluster=" + strings.Join(peers, ","),
		"--quota-backend-bytes=8589934592",
		"--unsafe-no-fsync",
		"--log-level=error",
	}
	if len(c.etcd) == 1 {
		// A lone member cannot lose an election, so a short timeout only makes it start sooner.
		args = append(args, "--heartbeat-interval=30", "--election-timeout=150")
	}
	return args
}

// KillEtcdLeader kills etcd's leader with SIGKILL, waits until the others have elected a new one,
// and starts the dead member again, so that it can be called repeatedly.
func (c *Cluster) KillEtcdLeader(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return errStopped
	}
	if len(c.etcd) < 3 {
		return errors.New("etcd cannot outlive its leader: start the cluster with three EtcdMembers")
	}
	leader, err := c.awaitEtcdLeader(ctx)
	if err != nil {
		return err
	}
	leader.process.kill()
	leader.process = nil
	_, err = c.awaitEtcdLeader(ctx)
	if err := errors.Join(err, c.startMissingEtcdMembers()); err != nil || c.apiServer == nil {
		return err
	}
	// kwok does not retry after etcd's errors, so a pod caught by the election would hang for good.
	return c.restartControllers(ctx)
}

func (c *Cluster) awaitEtcdLeader(ctx context.Context) (*etcdMember, error) {
	var leader *etcdMember
	err := await(ctx, "an etcd leader", c.etcdProcesses(), func(ctx context.Context) error {
		for _, member := range c.etcd {
			if member.process != nil && member.leads(ctx) {
				leader = member
				return nil
			}
		}
		return errors.New("no member leads")
	})
	return leader, err
}

func (c *Cluster) etcdProcesses() []*process {
	var running []*process
	for _, member := range c.etcd {
		if member.process != nil {
			running = append(running, member.process)
		}
	}
	return running
}

func (m *etcdMember) leads(ctx context.Context) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, m.clientURL+"/metrics", nil)
	if err != nil {
		return false
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }()
	metrics, err := io.ReadAll(response.Body)
	return err == nil && bytes.Contains(metrics, []byte("\netcd_server_is_leader 1\n"))
}
