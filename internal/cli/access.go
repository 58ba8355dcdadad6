package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/internal/access/proof"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/bundle/clusterstore"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// accessFlags say who signs, and whom values are sealed to.
type accessFlags struct {
	identity   string
	workerKeys []string
}

func (f *accessFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.identity, "identity", "", "SSH key to sign with, where a cluster has a policy: a private one, or a public one of the agent")
	cmd.Flags().StringSliceVar(&f.workerKeys, "worker-key", nil, "[CLUSTER=]KEY: the only key to seal to, for a cluster that has no workerKey")
}

// access takes a cluster's key from the stack that has been loaded, else from the flags, else from the stack file that lies here.
func (a *app) access(f accessFlags) (control.Access, error) {
	given := map[string]string{}
	for _, text := range f.workerKeys {
		at := strings.LastIndex(text, "=")
		if !bundle.IsRecipient(text[at+1:]) {
			return control.Access{}, control.Inputf("--worker-key takes what helmflow worker-key prints, which begins with age1")
		}
		given[text[:max(at, 0)]] = text[at+1:]
	}
	workerKey := func(cluster string) string {
		key, known := a.workerKeys.Load(cluster)
		if !known {
			key = stackfile.WorkerKey(stackfile.Options{}, cluster)
			a.workerKeys.Store(cluster, key)
		}
		return cmp.Or(key.(string), given[cluster], given[""])
	}
	return control.Access{WorkerKey: workerKey, Signer: sync.OnceValues(func() (proof.Signer, error) { return proof.Find(f.identity) })}, nil
}

// mayChange keeps local mode from changing an environment that is shared.
func (t *temporalFlags) mayChange(resolved *stackfile.Resolved) error {
	_, shared, err := t.shared()
	if err == nil && resolved.Shared && !shared {
		const local = "the environment %s has shared: true, so only its workers may change it: set TEMPORAL_ADDRESS, or --profile"
		return control.Inputf(local, resolved.Environment)
	}
	return err
}

func newWorkerKey(a *app) *cobra.Command {
	var o workerOptions
	cmd := &cobra.Command{
		Use:   "worker-key --cluster NAME",
		Short: "Print the public key of a cluster's workers",
		Long: `Print the key to pin as a cluster's workerKey. It is read from the workers' namespace with
your kubeconfig, and made if they have yet to start. Temporal is not asked, as anybody may answer there.`,
		Example: `  helmflow worker-key --cluster production --namespace helmflow`,
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.printKey(cmd.Context(), a) },
	}
	o.kube.add(cmd.Flags())
	cmd.Flags().StringVar(&o.Cluster, "cluster", "", "the name that stacks know the cluster by")
	cmd.Flags().StringVarP(&o.kube.namespace, "namespace", "n", "", "the workers' namespace (default: the pod's or the context's)")
	return cmd
}

func (o *workerOptions) printKey(ctx context.Context, a *app) error {
	if err := control.CheckClusterName(o.Cluster); err != nil {
		return err
	}
	config, err := o.kube.restConfig(o.kube.currentContext())
	if err != nil {
		return err
	}
	store, err := clusterstore.Open(config, o.kube.defaultNamespace("", true), o.Cluster)
	if err != nil {
		return control.Inputf("%w", err)
	}
	key, err := store.Recipient(ctx)
	if err != nil {
		return err
	}
	return report.Lines(a.stdout, key)
}

// validatePolicy is validate --policy.
func (a *app) validatePolicy(path string, output choice) error {
	policy, err := stackfile.ReadPolicy(path)
	if err != nil {
		return err
	}
	names := []string{}
	for _, identity := range policy.Identities {
		names = append(names, identity.Name)
	}
	return a.print(output, map[string][]string{"identities": names}, func() error {
		return report.Lines(a.stdout, fmt.Sprintf("The policy is valid, for: %s", cmp.Or(strings.Join(names, ", "), "nobody")))
	})
}
