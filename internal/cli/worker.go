package cli

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"
	sdkworker "go.temporal.io/sdk/worker"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/worker"
)

type workerOptions struct {
	worker.Options
	temporal                 temporalFlags
	kube                     kubeFlags
	format, level            choice
	leaseDuration, bundleTTL api.Duration
}

func newWorker(a *app) *cobra.Command {
	var o workerOptions
	cmd := &cobra.Command{
		Use:   "worker --cluster NAME",
		Short: "Serve one cluster from a shared Temporal",
		Long: `Do the work of the runs for one cluster, with the pod's own credentials or a
kubeconfig. Run two or more: when one dies, the others take its steps over.
Temporal is named by TEMPORAL_ADDRESS and its siblings, or by --profile.`,
		Example: `  TEMPORAL_ADDRESS=temporal.example.com:7233 helmflow worker --cluster production --policy policy.yaml
  helmflow worker --profile cloud --cluster team-a --policy policy.yaml --allowed-namespaces shop,shop-data`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A script's unset variable must not lift the confinement.
			if cmd.Flags().Changed("allowed-namespaces") && len(o.AllowedNamespaces) == 0 {
				return control.Inputf("--allowed-namespaces is empty: name some, or leave the flag out to allow the whole cluster")
			}
			if cmd.Flags().Changed("policy") && o.PolicyFile == "" {
				return control.Inputf("--policy is empty: name a file, or leave the flag out to have no policy")
			}
			return o.do(cmd.Context(), a)
		},
	}
	flags := cmd.Flags()
	o.kube.add(flags)
	flags.StringVar(&o.Cluster, "cluster", "", "the name that stacks know this cluster by")
	flags.StringVar(&o.temporal.profile, "profile", "", "Temporal profile to use")
	flags.StringVarP(&o.kube.namespace, "namespace", "n", "", "where the workers keep their key and the sealed bundles (default: the pod's or the context's)")
	flags.StringSliceVar(&o.AllowedNamespaces, "allowed-namespaces", nil, "the only namespaces that runs may read or write; nothing cluster-wide")
	flags.StringVar(&o.PolicyFile, "policy", "", "file that says who may do what; without one, whoever can write to Temporal may do all")
	flags.StringVar(&o.Listen, "listen", "127.0.0.1:9090", `address of /healthz, /readyz and /metrics; "" serves none`)
	flags.StringVar(&o.CacheDir, "cache-dir", "", "where to keep fetched charts (default: in memory only)")
	flags.Var(duration{&o.leaseDuration}, "lease-duration", "how long a lock outlives its last worker (default 15s)")
	flags.Var(duration{&o.bundleTTL}, "bundle-ttl", "how long a bundle that no open run uses is kept (default 1h)")
	o.format.value, o.level.value = formatJSON, "info"
	o.format.add(cmd, "log-format", "", "format of the log", formatJSON, formatText)
	o.level.add(cmd, "log-level", "", "least level to log", "debug", "info", "warn", "error")
	return cmd
}

func (o *workerOptions) do(ctx context.Context, a *app) (err error) {
	var shared bool
	if o.Temporal, shared, err = o.temporal.shared(); err != nil {
		return err
	} else if !shared {
		return control.Inputf("a worker needs a shared Temporal: set TEMPORAL_ADDRESS, or --profile")
	}
	if err := control.CheckClusterName(o.Cluster); err != nil {
		return err
	}
	o.StorageDriver = os.Getenv("HELM_DRIVER")
	if _, err := record.NewDriver(o.StorageDriver); err != nil {
		return control.Inputf("%w", err)
	}
	if o.Kube, err = o.kube.restConfig(o.kube.currentContext()); err != nil {
		return err
	}
	var level slog.Level
	if err := level.UnmarshalText([]byte(o.level.value)); err != nil || a.debug {
		level = slog.LevelDebug
	}
	if o.Logger = slog.New(slog.NewJSONHandler(report.JSONWriter(a.stderr), &slog.HandlerOptions{Level: level})); o.format.value == formatText {
		o.Logger = slog.New(slog.NewTextHandler(report.LogWriter(a.stderr), &slog.HandlerOptions{Level: level}))
	}
	o.Namespace, o.LeaseDuration, o.BundleTTL = o.kube.defaultNamespace("", true), time.Duration(o.leaseDuration), time.Duration(o.bundleTTL)
	sdkworker.SetBinaryChecksum(currentVersion()) // Without it the SDK hashes the whole executable.
	return worker.Run(ctx, o.Options)
}
