package worker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"time"

	"go.temporal.io/api/enums/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/sdk/client"
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/internal/bundle/clusterstore"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// peersEvery is how often a worker looks at who else serves its cluster.
	peersEvery = 5 * time.Second
	// askTime is how long it waits for one of them to answer. Temporal lists a dead one for minutes.
	askTime = 3 * time.Second
)

// peers keeps a worker from a queue whose runs it could not serve. Any worker may get any step,
// so all must have one key and one kind of records. Those that serve already go on.
type peers struct {
	options Options
	logger  *slog.Logger
	// identity is how Temporal lists this worker. It ends with its setup and its start.
	identity, setup, started string
	// asked is when each other worker had last polled, as of the last time that they were asked.
	asked map[string]time.Time
	// alike holds those that were listed when the answer matched.
	alike map[string]bool
}

var identityEnd = regexp.MustCompile(` setup=(\w+) started=(\S+)$`)

func newPeers(options Options, logger *slog.Logger) *peers {
	trust := &rest.Config{}
	if options.Kube != nil {
		trust = rest.CopyConfig(options.Kube)
		_ = rest.LoadTLSFiles(trust) // Connecting reports the error.
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", options.Namespace, options.StorageDriver, trust.Host, trust.CAData))
	host, _ := os.Hostname() // It is only for people.
	p := &peers{
		options: options, logger: logger, asked: map[string]time.Time{}, alike: map[string]bool{},
		setup: fmt.Sprintf("%x", sum[:6]), started: time.Now().UTC().Format("2006-01-02T15:04:05.000000Z"),
	}
	p.identity = fmt.Sprintf("%s setup=%s started=%s", cmp.Or(options.Temporal.Identity, fmt.Sprintf("%d@%s", os.Getpid(), host)), p.setup, p.started)
	return p
}

// listed returns the other workers that have polled lately. If Temporal does not tell, there are none.
func (p *peers) listed(ctx context.Context, c client.Client) []*taskqueuepb.PollerInfo {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	described, _ := c.DescribeTaskQueue(ctx, protocol.Queue(p.options.Cluster), enums.TASK_QUEUE_TYPE_ACTIVITY)
	return slices.DeleteFunc(described.GetPollers(), func(other *taskqueuepb.PollerInfo) bool { return other.GetIdentity() == p.identity })
}

// awaitTurn returns once the worker may take work, and false if ctx ends first.
func (p *peers) awaitTurn(ctx context.Context, c client.Client, store *clusterstore.Store, m *monitor) bool {
	for ctx.Err() == nil {
		err := p.objection(ctx, c, store)
		if err == nil {
			break
		}
		if why := "taking no work: " + err.Error(); *m.refusal.Swap(&why) != why {
			p.logger.Error(why)
		}
		_ = kube.Sleep(ctx, 3*peersEvery) // The loop ends with the context.
	}
	return ctx.Err() == nil
}

func (p *peers) objection(ctx context.Context, c client.Client, store *clusterstore.Store) error {
	others := p.listed(ctx, c)
	if len(others) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 4*askTime)
	defer cancel()
	mine, unreadable := store.Recipient(ctx)
	if unreadable == nil && !slices.ContainsFunc(others, func(other *taskqueuepb.PollerInfo) bool { setup, _ := setupOf(other); return setup != p.setup }) {
		return nil
	}
	driver, _ := record.NewDriver(p.options.StorageDriver) // Run has checked it.
	theirs, silence := control.AskWorkers(ctx, c, p.options.Cluster, 0, askTime)
	for _, other := range others {
		p.asked[other.GetIdentity()], p.alike[other.GetIdentity()] = other.GetLastAccessTime().AsTime(), silence == nil && theirs.Recipient == mine
	}
	switch {
	case silence != nil:
		return nil // Nobody else is at work.
	case unreadable != nil:
		return fmt.Errorf("other workers serve the cluster %s, and this one cannot read its key: %w", p.options.Cluster, unreadable)
	case theirs.Recipient != mine:
		return fmt.Errorf("other workers serve the cluster %s with another key than the one in the namespace %s: "+
			"give all of them the same --namespace on the same cluster, or this one another --cluster", p.options.Cluster, p.options.Namespace)
	case cmp.Or(theirs.Driver, driver.Kind()) != driver.Kind():
		return fmt.Errorf("other workers keep the records of the cluster %s in %ss: give all of them the same HELM_DRIVER", p.options.Cluster, theirs.Driver)
	}
	return nil
}

// awaitSenior returns when ctx ends, or when a worker turns up that has started earlier and with
// another setup. Two that start together do not see each other at first.
func (p *peers) awaitSenior(ctx context.Context, c client.Client) {
	for pause := time.Second; kube.Sleep(ctx, pause) == nil; pause = min(2*pause, 6*peersEvery) {
		if slices.ContainsFunc(p.listed(ctx, c), func(other *taskqueuepb.PollerInfo) bool {
			setup, started := setupOf(other)
			id := other.GetIdentity()
			return setup != "" && setup != p.setup && started < p.started && !p.alike[id] && other.GetLastAccessTime().AsTime().After(p.asked[id])
		}) {
			return
		}
	}
}

// setupOf returns nothing for a worker that another program has registered.
func setupOf(other *taskqueuepb.PollerInfo) (setup, started string) {
	if match := identityEnd.FindStringSubmatch(other.GetIdentity()); match != nil {
		return match[1], match[2]
	}
	return "", ""
}
