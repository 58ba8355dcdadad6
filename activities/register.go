// Package activities connects helmflow's workflows to a cluster. It only
// adapts: heartbeats, the retry clock and error types are here, the work is not.
package activities

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/bundle/clusterstore"
	"github.com/helmflow/helmflow/internal/chart/render"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/localworker"
	"github.com/helmflow/helmflow/internal/release/batch"
	"github.com/helmflow/helmflow/internal/release/engine"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/precedence"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Config says which cluster the activities work on, and how.
type Config struct {
	// Client is the one that the worker was made with.
	Client client.Client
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
	// PolicyFile says who may do what, and is read again when it changes. Without one, whoever can write to the
	// Temporal namespace has all of the worker's rights.
	PolicyFile string
	// Logger is slog's default when nil.
	Logger *slog.Logger

	// Local is for the helmflow command's own use. Leave it nil.
	Local *localworker.Mode
}

type activities struct {
	config   Config
	registry worker.ActivityRegistry
	driver   record.Driver
	bundles  bundle.Store
	renderer *render.Pool
	// store is nil in local mode, and guard without a policy.
	store *clusterstore.Store
	guard *guard
	// unadmitted is the tenant that each attempt begins with.
	unadmitted tenant
	tenantsMu  sync.Mutex
	tenants    map[string]tenant
	// running counts the activities under way.
	running atomic.Int64
	reach   reach

	// checks has a place for each check for changes under way.
	checks chan struct{}

	realm atomic.Pointer[string]
}

// Register adds every activity to a worker. Call stop once the worker has stopped.
func Register(registry worker.ActivityRegistry, config Config) (stop func(), err error) {
	driver, err := record.NewDriver(config.StorageDriver)
	if err != nil {
		return nil, err
	}
	if config.LeaseDuration != 0 && config.LeaseDuration < 2*time.Second {
		return nil, errors.New("the lease duration must be at least 2s")
	}
	a := &activities{config: config, registry: registry, driver: driver, checks: make(chan struct{}, checksAtOnce)}
	a.renderer = render.NewPool(max(runtime.GOMAXPROCS(0)/2, 1))
	ctx, cancel := context.WithCancel(context.Background())
	stop = func() {
		cancel()
		a.renderer.Close()
	}
	if config.Local != nil {
		a.bundles = config.Local.Bundles
		a.unadmitted = a.newTenant(engine.Clusters(config.Local.Kube, config.AllowedNamespaces), config.CacheDir)
		a.realm.Store(&config.Local.Realm)
	} else if err := a.share(ctx); err != nil {
		stop()
		return nil, err
	}
	a.register()
	go a.renderer.Warm()
	return stop, nil
}

// share prepares a worker of shared mode, and starts what it does besides activities.
func (a *activities) share(ctx context.Context) (err error) {
	config, logger := a.config, cmp.Or(a.config.Logger, slog.Default())
	if config.Kube == nil || config.Cluster == "" || config.Namespace == "" {
		return errors.New("a worker needs its cluster's name, credentials and a namespace of its own")
	}
	if a.store, err = clusterstore.Open(config.Kube, config.Namespace, config.Cluster); err != nil {
		return err
	}
	a.bundles, a.tenants = a.store, map[string]tenant{}
	if config.PolicyFile == "" {
		a.unadmitted = a.tenantFor("")
	} else {
		if a.guard, err = newGuard(a); err != nil {
			return err
		}
		a.unadmitted = a.newTenant(noCluster, "")
		go a.guard.policy.follow(ctx, logger)
	}
	go func() { _, _ = a.store.Identity(context.Background()) }() // Whatever needs it asks again.
	go control.NewShared(config.Client, 0).KeepRestarting(ctx, config.Cluster, logger)
	return nil
}

func (a *activities) register() {
	addStep(a, protocol.FetchChart, fetchChart)
	addStep(a, protocol.AcquireLock, a.acquireLock)
	addStep(a, protocol.InstallCRDs, steps.InstallCRDs)
	addStep(a, protocol.RecordPending, steps.RecordPending)
	addStep(a, protocol.RunHook, steps.RunHook)
	addStep(a, protocol.CleanUpHooks, steps.CleanUpHooks)
	addStep(a, protocol.Apply, steps.Apply)
	addStep(a, protocol.Wait, steps.Wait)
	addStep(a, protocol.RecordStatus, steps.RecordStatus)
	addStep(a, protocol.DeleteObjects, steps.DeleteObjects)
	addStep(a, protocol.Purge, steps.Purge)
	addStep(a, protocol.CorrectDrift, steps.CorrectDrift)
	addStep(a, protocol.Unlock, steps.Unlock)

	addBatch(a, protocol.FindUnverified, (*batch.Batch).FindUnverified)
	addBatch(a, protocol.TakeSamples, (*batch.Batch).TakeSamples)
	addBatch(a, protocol.RecordVerdict, func(b *batch.Batch, ctx context.Context, in protocol.VerdictInput) (protocol.None, error) {
		return recordVerdict(ctx, b, in)
	})
	addBatch(a, protocol.RemoveJobs, (*batch.Batch).RemoveJobs)
	addBatch(a, protocol.Vet, (*batch.Batch).Vet)
	addBatch(a, protocol.Reserve, (*batch.Batch).Reserve)
	addBatch(a, protocol.RecordRejection, (*batch.Batch).RecordRejection)
	addBatch(a, protocol.Commit, (*batch.Batch).Commit)
	addBatch(a, protocol.Probe, (*batch.Batch).Probe)
	addBatch(a, protocol.FindUndoable, (*batch.Batch).FindUndoable)
	add(a, protocol.FindUnchanged, a.findUnchanged)
	addFinal(a, protocol.FetchAhead, inBatch((*batch.Batch).FetchAhead))
	add(a, protocol.Announce, a.announce)
	addFinal(a, protocol.FindHold, inBatch((*batch.Batch).FindHold))
	addFinal(a, protocol.Preview, a.preview)
	add(a, protocol.TrackIncident, a.trackIncident)
	add(a, protocol.Deliver, a.deliver)
	add(a, protocol.MeetHolder, a.meetHolder)
	add(a, protocol.EvictHolder, a.evictHolder)
	add(a, protocol.AwaitRelease, a.awaitRelease)
	add(a, protocol.FindWorker, func(context.Context, protocol.None) (protocol.Worker, error) {
		return protocol.Worker{Version: protocol.Version}, nil
	})
	a.registry.RegisterActivityWithOptions(a.awaitStack, activity.RegisterOptions{Name: protocol.AwaitStack.Name})
	addFinal(a, protocol.Inspect, a.inspect)
	addFinal(a, protocol.Upload, a.upload)
	add(a, protocol.CheckDrift, checkDrift)
}

// identity opens what was sealed to this worker. Unless it is wanted afresh, it needs no apiserver: that may be what there is to tell of.
func (a *activities) identity(ctx context.Context, afresh bool) (*bundle.Identity, error) {
	if a.store == nil {
		return a.config.Local.Identity, nil
	}
	if last := a.store.LastIdentity(); last != nil && !afresh {
		return last, nil
	}
	return a.store.Identity(ctx)
}

// opened returns what was sealed to this worker. It asks the apiserver only if its key may have been replaced.
func opened[T any](ctx context.Context, a *activities, sealed []byte) (value T, err error) {
	for _, afresh := range []bool{false, true} {
		var identity *bundle.Identity
		if identity, err = a.identity(ctx, afresh); err != nil {
			break
		}
		if value, err = bundle.OpenJSON[T](identity, sealed); err == nil {
			break
		}
	}
	return value, err
}

func (a *activities) secret(ctx context.Context) (string, error) {
	identity, err := a.identity(ctx, true)
	if err != nil {
		return "", err
	}
	return identity.Secret(), nil
}

// owner names the workflow that an activity works for.
func (a *activities) owner(ctx context.Context, run protocol.Run) (record.Owner, error) {
	info := activity.GetInfo(ctx)
	if a.realm.Load() == nil {
		described, err := a.config.Client.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: info.Namespace})
		realm := described.GetNamespaceInfo().GetId()
		if _, denied := errors.AsType[*serviceerror.PermissionDenied](err); denied {
			realm = info.Namespace
		} else if err != nil {
			return record.Owner{}, fault.Transientf(fault.CauseTemporal, "describe the Temporal namespace: %w", err)
		}
		a.realm.Store(&realm)
	}
	turn := precedence.Turn{Run: run.ID, Realm: *a.realm.Load(), RunStarted: run.StartedAt, Stamp: run.Stamp}
	return record.Owner{Token: info.WorkflowExecution.RunID, Workflow: info.WorkflowExecution.ID, Turn: turn}, nil
}
