// Package worker serves one cluster from a shared Temporal. Any number of
// workers may serve the same cluster.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	sdklog "go.temporal.io/sdk/log"
	sdkworker "go.temporal.io/sdk/worker"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/activities"
	"github.com/helmflow/helmflow/internal/bundle/clusterstore"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/serve"
	"github.com/helmflow/helmflow/internal/tuning"
	"github.com/helmflow/helmflow/workflows"
)

// Options configure Run. Cluster, Kube and Namespace are required.
type Options struct {
	// Temporal says how to connect. Run sets its Logger and MetricsHandler.
	Temporal client.Options
	// Cluster is the name that stacks know the cluster by, and Kube how to reach it.
	Cluster string
	Kube    *rest.Config
	// Namespace is where the workers keep their key and the sealed bundles.
	Namespace string
	// AllowedNamespaces confines what runs may read and write. Empty allows the whole cluster.
	AllowedNamespaces []string
	// StorageDriver is "secret" (the default) or "configmap", as in HELM_DRIVER.
	StorageDriver string
	// CacheDir holds fetched charts. Empty keeps them in memory only.
	CacheDir string
	// LeaseDuration is how long a dead worker's lock outlives it. Zero means 15 seconds.
	LeaseDuration time.Duration
	// BundleTTL is how long a bundle that no open run uses is kept. Zero means an hour.
	BundleTTL time.Duration
	// PolicyFile says who may do what, and is read again when it changes. Without one, whoever can write to the
	// Temporal namespace has all of the worker's rights.
	PolicyFile string
	// Listen is the address of /healthz, /readyz and /metrics. Empty serves none.
	Listen string
	// Logger is slog's default when nil.
	Logger *slog.Logger
}

func (o Options) check() error {
	if err := control.CheckClusterName(o.Cluster); err != nil {
		return err
	}
	for _, name := range append([]string{o.Namespace}, o.AllowedNamespaces...) {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return control.Inputf("%q is not a namespace's name: use at most 63 lower-case letters, digits and '-'", name)
		}
	}
	if o.BundleTTL != 0 && o.BundleTTL < time.Second {
		return control.Inputf("unused bundles must be kept for at least 1s, and for longer than an upload takes")
	}
	return nil
}

// Run serves the cluster until ctx ends, and then hands its steps over to the
// other workers. It waits for a Temporal that is down, at the start and later. While
// workers with another key serve the cluster, it takes no work, and says so.
func Run(ctx context.Context, options Options) error {
	if err := options.check(); err != nil {
		return err
	}
	logger := cmp.Or(options.Logger, slog.Default()).With("cluster", options.Cluster)
	if slices.Contains(options.AllowedNamespaces, options.Namespace) {
		logger.Warn("runs may read the key that protects every run's values: give the workers a namespace that is not among the allowed ones", "namespace", options.Namespace)
	}
	if options.PolicyFile == "" {
		logger.Warn("there is no policy, so whoever can write to the Temporal namespace has all of this worker's rights: give it one with --policy")
	}
	monitor := newMonitor(logger)
	defer monitor.close()
	others := newPeers(options, logger)
	options.Temporal.Logger, options.Temporal.MetricsHandler = sdklog.NewStructuredLogger(logger), monitor.metrics
	c, err := client.NewLazyClient(tuning.Reconnecting(options.Temporal))
	if err != nil {
		return fmt.Errorf("configure the Temporal client: %w", err)
	}
	defer c.Close()
	shift, err := newShift(c, options, others.identity)
	if err != nil {
		return err
	}
	defer func() { shift.release() }()
	store, err := clusterstore.Open(options.Kube, options.Namespace, options.Cluster)
	if err != nil {
		return control.Inputf("%w", err)
	}
	if store.LacksNamespace(ctx) {
		return control.Inputf("the cluster has no namespace %s for the workers' key and bundles: create it, or name another", options.Namespace)
	}
	if err := monitor.listen(options.Listen, c); err != nil {
		return err
	}
	for awaitTemporal(ctx, c, logger) && others.awaitTurn(ctx, c, store, monitor) {
		err := shift.work(ctx, func(ctx context.Context) {
			monitor.refusal.Store(nil)
			logger.Info("serving", "queue", protocol.Queue(options.Cluster))
			go collect(ctx, c, store, options.Cluster, cmp.Or(options.BundleTTL, time.Hour), logger)
			others.awaitSenior(ctx, c)
			monitor.refusal.Store(new("stopping"))
			logger.Info("stopping")
		})
		if err != nil || ctx.Err() != nil {
			return err
		}
		next, err := newShift(c, options, others.identity)
		if err != nil {
			return err
		}
		shift.release()
		shift = next
	}
	return nil
}

// shift is one stretch of taking work. The SDK's workers cannot be started twice.
type shift struct {
	workers []sdkworker.Worker
	fatal   chan error
	release func()
}

func newShift(c client.Client, options Options, identity string) (*shift, error) {
	s, settings := &shift{fatal: make(chan error, 2)}, tuning.Worker()
	settings.Identity, settings.OnFatalError = identity, func(err error) { s.fatal <- err }
	settings.Interceptors = []interceptor.WorkerInterceptor{&handover{}}
	main, release, err := serve.Queue(protocol.Queue(options.Cluster), settings, activities.Config{
		Client: c, Cluster: options.Cluster, Kube: options.Kube, Namespace: options.Namespace, AllowedNamespaces: options.AllowedNamespaces,
		StorageDriver: options.StorageDriver, CacheDir: options.CacheDir, LeaseDuration: options.LeaseDuration,
		PolicyFile: options.PolicyFile, Logger: options.Logger,
	})
	if err != nil {
		return nil, control.Inputf("%w", err)
	}
	settings.LocalActivityWorkerOnly, settings.MaxConcurrentWorkflowTaskPollers = true, 2
	rollouts := sdkworker.New(c, protocol.RolloutQueue, settings)
	workflows.Register(rollouts)
	s.workers, s.release = []sdkworker.Worker{rollouts, main}, release
	return s, nil
}

// work takes work until meanwhile returns, which it must when its context ends.
func (s *shift) work(ctx context.Context, meanwhile func(context.Context)) error {
	for _, w := range s.workers {
		if err := w.Start(); err != nil {
			return fmt.Errorf("start the worker: %w", err)
		}
		defer w.Stop()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	over := make(chan struct{})
	go func() { defer close(over); meanwhile(ctx) }()
	select {
	case <-over:
		return nil
	case err := <-s.fatal:
		return errors.Join(errors.New("the worker has stopped"), err)
	}
}

// awaitTemporal reports false if ctx ends first.
func awaitTemporal(ctx context.Context, c client.Client, logger *slog.Logger) bool {
	for {
		err := checkTemporal(ctx, c)
		if err == nil {
			return true
		}
		logger.Warn("waiting for Temporal", "error", err.Error())
		select {
		case <-ctx.Done():
			return false
		case <-time.After(time.Second):
		}
	}
}

func checkTemporal(ctx context.Context, c client.Client) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, err := c.WorkflowService().GetSystemInfo(ctx, &workflowservice.GetSystemInfoRequest{})
	return err
}
