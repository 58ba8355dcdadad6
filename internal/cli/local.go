package cli

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"time"

	"go.temporal.io/sdk/worker"

	"github.com/helmflow/helmflow/activities"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/control"
	"github.com/helmflow/helmflow/internal/localmode"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/record"
	"github.com/helmflow/helmflow/internal/statedir"
	"github.com/helmflow/helmflow/internal/tuning"
	"github.com/helmflow/helmflow/workflows"
)

// local is the control.Backend of local mode: one command's own queue, worker and bundles.
type local struct {
	*statedir.Dir
	kube    *kubeFlags
	queue   string
	bundles *bundle.DirStore
}

func (a *app) connectLocal(ctx context.Context, t *targetFlags, work bool) (_ *session, err error) {
	if _, err := record.NewDriver(os.Getenv("HELM_DRIVER")); err != nil {
		return nil, control.Inputf("%w", err)
	}
	path := t.stateDir
	if path == "" {
		if path, err = statedir.Default(); err != nil {
			return nil, control.Inputf("%w", err)
		}
	}
	dir, err := statedir.Open(path)
	if err != nil {
		return nil, control.Inputf("%w", err)
	}
	own, err := dir.NewSession()
	if err != nil {
		return nil, err
	}
	connection, err := dir.Connect(ctx, statedir.ConnectOptions{Server: a.server, UIPort: t.uiPort, Logger: a.logger()})
	if err != nil {
		_ = own.Close() // The next command sweeps it otherwise.
		return nil, control.Unreachablef("start the embedded Temporal server: %w", err)
	}
	backend := &local{Dir: dir, kube: &t.kube, queue: own.Queue(), bundles: bundle.NewDirStore(filepath.Join(own.Path(), "bundles"), dir.Key())}
	s := &session{
		Client: &control.Client{Temporal: connection.Client, Backend: backend}, local: true, owns: work,
		ui: func() string { return workflowsPage(connection.UIURL(), statedir.Namespace) },
		// The worker is not stopped: that takes time, and the process is about to end.
		close: func() { _ = own.Close(); connection.Close() },
	}
	if work {
		if err := backend.serve(s, time.Duration(t.leaseDuration)); err != nil {
			s.close()
			return nil, err
		}
	}
	return s, nil
}

func (l *local) serve(s *session, leaseDuration time.Duration) error {
	worker.SetBinaryChecksum(currentVersion()) // Without it the SDK hashes the whole executable.
	w := worker.New(s.Temporal, l.queue, tuning.Worker())
	workflows.Register(w)
	if _, err := activities.Register(w, activities.Config{
		Client: s.Temporal, StorageDriver: os.Getenv("HELM_DRIVER"), CacheDir: l.CacheDir(), LeaseDuration: leaseDuration,
		Local: &localmode.Mode{Bundles: l.bundles, Realm: l.Realm(), Alive: l.Alive, Kube: l.kube.restConfig},
	}); err != nil {
		return control.Inputf("%w", err)
	}
	return w.Start()
}

func (l *local) Cluster(name, kubeContext string) (protocol.Cluster, error) {
	if kubeContext = cmp.Or(kubeContext, name); kubeContext == "" || name == inPod {
		kubeContext = l.kube.currentContext()
	}
	config, err := l.kube.restConfig(kubeContext)
	if err != nil {
		return protocol.Cluster{}, err
	}
	return protocol.Cluster{
		Name: cmp.Or(name, kubeContext, inPod), ID: l.ClusterID(cmp.Or(kubeContext, inPod), config.Host), Queue: l.queue, Context: kubeContext,
	}, nil
}

// inPod names a cluster that is reached with no kubeconfig context.
const inPod = "(no context)"

func (l *local) Put(_ context.Context, _ protocol.Cluster, encoded []byte) (string, error) {
	if len(encoded) == 0 {
		return "", nil
	}
	return l.bundles.Put(encoded)
}

func (l *local) RolloutQueue() string         { return l.queue }
func (l *local) Indexed(context.Context) bool { return true }
