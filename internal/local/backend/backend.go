// Package backend is one command's part in local mode: its session in the state
// directory, its connection to the embedded server, and its own queue, worker and bundles.
package backend

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.temporal.io/sdk/worker"
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/activities"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/local/statedir"
	"github.com/helmflow/helmflow/internal/localworker"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/serve"
	"github.com/helmflow/helmflow/internal/tuning"
)

// Options configure Open.
type Options struct {
	// StateDir is the user's default when empty.
	StateDir string
	statedir.ConnectOptions
	// Kube returns the credentials of a kubeconfig's context, and CurrentContext names the one that an empty name stands for.
	Kube           func(context string) (*rest.Config, error)
	CurrentContext func() string
}

// Backend is the control.Backend of local mode.
type Backend struct {
	*statedir.Connection
	options  Options
	dir      *statedir.Dir
	session  *statedir.Session
	bundles  *bundle.DirStore
	identity *bundle.Identity
}

// Open joins the state directory, and hosts its server unless another command does.
func Open(ctx context.Context, options Options) (_ *Backend, err error) {
	if _, err := record.NewDriver(os.Getenv("HELM_DRIVER")); err != nil {
		return nil, control.Inputf("%w", err)
	}
	if options.StateDir == "" {
		if options.StateDir, err = statedir.Default(); err != nil {
			return nil, control.Inputf("%w", err)
		}
	}
	b := &Backend{options: options}
	if b.identity, err = bundle.NewIdentity(); err != nil {
		return nil, err
	}
	if b.dir, err = statedir.Open(options.StateDir); err != nil {
		return nil, control.Inputf("%w", err)
	}
	if b.session, err = b.dir.NewSession(); err != nil {
		return nil, err
	}
	if b.Connection, err = b.dir.Connect(ctx, options.ConnectOptions); err != nil {
		_ = b.session.Close() // The next command sweeps it otherwise.
		return nil, control.Unreachablef("start the embedded Temporal server: %w", err)
	}
	b.bundles = bundle.NewDirStore(filepath.Join(b.session.Path(), "bundles"), b.dir.Key())
	return b, nil
}

// Serve starts the command's own worker.
func (b *Backend) Serve(version string, leaseDuration time.Duration) error {
	worker.SetBinaryChecksum(version) // Without it the SDK hashes the whole executable.
	w, _, err := serve.Queue(b.session.Queue(), tuning.Worker(), activities.Config{
		Client: b.Client, StorageDriver: os.Getenv("HELM_DRIVER"), CacheDir: b.dir.CacheDir(), LeaseDuration: leaseDuration,
		Local: &localworker.Mode{
			Bundles: b.bundles, Identity: b.identity, Realm: b.dir.Realm(), Kube: b.options.Kube,
			Alive: b.Alive, AwaitStandstill: b.dir.AwaitStandstill, Reap: b.ReapOne,
		},
	})
	if err != nil {
		return control.Inputf("%w", err)
	}
	return w.Start()
}

// Close does not stop the worker: that takes time, and the process is about to end.
func (b *Backend) Close() {
	_ = b.session.Close() // The next command sweeps it otherwise.
	b.Connection.Close()
}

// Cluster implements control.Backend.
func (b *Backend) Cluster(name, kubeContext string) (protocol.Cluster, error) {
	if kubeContext = cmp.Or(kubeContext, name); kubeContext == "" || name == protocol.NoContext {
		kubeContext = b.options.CurrentContext()
	}
	config, err := b.options.Kube(kubeContext)
	if err != nil {
		return protocol.Cluster{}, err
	}
	return protocol.Cluster{
		Name: cmp.Or(name, kubeContext, protocol.NoContext), ID: b.dir.ClusterID(cmp.Or(kubeContext, protocol.NoContext), config.Host), Queue: b.session.Queue(), Context: kubeContext,
		Login: b.dir.Login(login(config)),
	}, nil
}

// login is all that may decide which cluster a request comes to.
func login(config *rest.Config) string {
	var proxy *url.URL
	if config.Proxy != nil {
		proxy, _ = config.Proxy(&http.Request{URL: &url.URL{}}) // A kubeconfig's is fixed.
	}
	var plugin []string
	if exec := config.ExecProvider; exec != nil {
		plugin = append([]string{exec.Command, fmt.Sprint(exec.Env)}, exec.Args...)
	} else if provider := config.AuthProvider; provider != nil {
		plugin = []string{provider.Name, fmt.Sprint(provider.Config)}
	}
	return strings.Join(append(plugin, config.Host, config.ServerName, fmt.Sprint(proxy), config.CAFile, string(config.CAData),
		config.CertFile, string(config.CertData), config.BearerTokenFile, config.BearerToken, config.Username), "\x00")
}

// Put implements control.Backend.
func (b *Backend) Put(ctx context.Context, _ protocol.Cluster, encoded []byte, _ string) (bundle.Stored, error) {
	if len(encoded) == 0 {
		return bundle.Stored{}, nil
	}
	return b.bundles.Put(ctx, encoded)
}

// Recipient implements control.Backend.
func (b *Backend) Recipient(context.Context, protocol.Cluster) (string, error) {
	return b.identity.Recipient(), nil
}

// RolloutQueue implements control.Backend.
func (b *Backend) RolloutQueue() string { return b.session.Queue() }

// Indexed implements control.Backend. The server's host may be of an earlier release.
func (b *Backend) Indexed(ctx context.Context) (some, more bool) {
	return true, b.Hosting() || outcome.Registered(ctx, b.Client, protocol.MoreAttributes)
}

// Alive implements control.Backend.
func (b *Backend) Alive(queue string) bool { return b.dir.Alive(queue) }
