package cli

import (
	"cmp"
	"context"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	sdklog "go.temporal.io/sdk/log"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/local/backend"
	"github.com/helmflow/helmflow/internal/local/statedir"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/tuning"
)

// temporalFlags say which Temporal a command talks to.
type temporalFlags struct {
	profile, stateDir, uiURL string
	uiPort                   int
	accessFlags
}

func (t *temporalFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&t.profile, "profile", "", "Temporal profile to use, which selects shared mode")
	flags.StringVar(&t.stateDir, "state-dir", "", "state directory of local mode (default: helmflow in the user's state directory)")
	flags.IntVar(&t.uiPort, "ui-port", 0, "port of the Web UI in local mode (default: any free one)")
	flags.StringVar(&t.uiURL, "ui-url", "", "address of the Web UI in shared mode, for links")
	t.accessFlags.add(cmd)
}

// shared returns the options for a shared Temporal, if an address or a profile is set.
// A "default" profile that merely exists, for the temporal command's sake, does not count.
func (t *temporalFlags) shared() (options client.Options, ok bool, err error) {
	if cmp.Or(t.profile, os.Getenv("TEMPORAL_PROFILE"), os.Getenv("TEMPORAL_ADDRESS")) == "" {
		return options, false, nil
	}
	if options, err = envconfig.LoadClientOptions(envconfig.LoadClientOptionsRequest{ConfigFileProfile: t.profile}); err != nil {
		return options, true, control.Inputf("read the Temporal settings: %w", err)
	}
	return options, true, nil
}

// targetFlags add which cluster it works on.
type targetFlags struct {
	temporalFlags
	kube                         kubeFlags
	cluster                      string
	workerTimeout, leaseDuration api.Duration
	// prefixed says that the cluster stood before a release's name, and flagged reports whether --cluster was given.
	prefixed bool
	flagged  func() bool
}

func (t *targetFlags) add(cmd *cobra.Command) {
	t.temporalFlags.add(cmd)
	flags := cmd.Flags()
	t.kube.add(flags)
	t.flagged = func() bool { return flags.Changed("cluster") }
	flags.StringVarP(&t.kube.namespace, "namespace", "n", "", "namespace of releases that name none")
	flags.StringVar(&t.cluster, "cluster", "", "cluster to work on: its workers' name, a kubeconfig context in local mode, or one of an environment's")
	flags.Var(duration{&t.workerTimeout}, "worker-timeout", "how long to wait for a cluster's workers in shared mode (default 6s)")
	flags.Var(duration{&t.leaseDuration}, "lease-duration", "how long a lock outlives this command if it is killed, in local mode (default 15s)")
}

func (t *targetFlags) defaultNamespace() string {
	_, shared, _ := t.shared() // Connecting reports the error.
	return t.kube.defaultNamespace(t.cluster, !shared)
}

// session is a command's connection to Temporal.
type session struct {
	*control.Client
	// owns says that the command runs its own worker.
	local, owns bool
	// ui returns the address of the Web UI's list of workflows, or nothing.
	ui    func() string
	close func()
	// grant is that of the last run that the command has started.
	grant string
	// wiped reports whether local mode's database has been replaced since it was last asked.
	wiped func() bool
	// hosts is set in local mode, and reports whether the Web UI ends with this command.
	hosts func() bool
}

// link returns the address of the Web UI's tab that shows a run's releases, or nothing.
func (s *session) link(run *control.Run) string {
	if list := s.ui(); list != "" {
		return list + "/" + url.PathEscape(run.ID) + "/" + run.Execution() + "/user-metadata"
	}
	return ""
}

func workflowsPage(base, namespace string) string {
	if base == "" {
		return ""
	}
	return strings.TrimSuffix(base, "/") + "/namespaces/" + url.PathEscape(namespace) + "/workflows"
}

// connect opens a session. With work, local mode also starts the command's own worker.
func (a *app) connect(ctx context.Context, t *targetFlags, work bool) (*session, error) {
	options, shared, err := t.shared()
	switch {
	case err != nil:
		return nil, err
	case !shared:
		return a.connectLocal(ctx, t, work)
	case t.kube.given():
		return nil, control.Inputf("the --kube flags do nothing in shared mode, where the workers hold the credentials: use --cluster, or unset TEMPORAL_ADDRESS")
	}
	access, err := a.access(t.accessFlags)
	if err != nil {
		return nil, err
	}
	options.Logger = sdklog.NewStructuredLogger(a.logger())
	dialCtx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	c, err := client.DialContext(dialCtx, tuning.Reconnecting(options))
	if err != nil {
		return nil, control.Unreachablef("connect to Temporal at %s: %w", cmp.Or(options.HostPort, client.DefaultHostPort), err)
	}
	page := workflowsPage(t.uiURL, cmp.Or(options.Namespace, client.DefaultNamespace))
	s := &session{ui: func() string { return page }, close: c.Close, wiped: func() bool { return false }}
	s.Client = control.NewShared(c, time.Duration(t.workerTimeout))
	s.Access = access
	return s, nil
}

func (a *app) connectLocal(ctx context.Context, t *targetFlags, work bool) (*session, error) {
	b, err := backend.Open(ctx, backend.Options{
		StateDir: t.stateDir, Kube: t.kube.restConfig, CurrentContext: t.kube.currentContext,
		ConnectOptions: statedir.ConnectOptions{Server: a.server, UIPort: t.uiPort, Logger: a.logger(), Say: func(text string) { a.sayf("%s", text) }},
	})
	if err != nil {
		return nil, err
	}
	if work {
		if err := b.Serve(currentVersion(), time.Duration(t.leaseDuration)); err != nil {
			b.Close()
			return nil, err
		}
	}
	return &session{
		Client: &control.Client{Temporal: b.Client, Backend: b}, local: true, owns: work, close: b.Close, wiped: b.Wiped, hosts: b.Hosting,
		ui: func() string { return workflowsPage(b.UIURL(), statedir.Namespace) },
	}, nil
}
