package cli

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/helmflow/helmflow/internal/run/control"
)

// kubeFlags are Helm's flags and variables for reaching a cluster.
type kubeFlags struct {
	kubeconfig, context, namespace          string
	token, user, server, caFile, serverName string
	groups                                  []string
	insecure                                bool

	mu sync.Mutex
	// files is the kubeconfig, to be read again at staleAt.
	files   *clientcmdapi.Config
	staleAt time.Time
}

// recentRules reads the kubeconfig at most once a second, and a large one less often: a fleet asks it for thousands of contexts.
type recentRules struct {
	*clientcmd.ClientConfigLoadingRules
	k *kubeFlags
}

// keptFor spends one part in 200 on reading. It is capped, as a read also seems slow when the process is suspended during it.
func keptFor(read time.Duration) time.Duration {
	return min(max(200*read, time.Second), 30*time.Second)
}

func (r recentRules) Load() (*clientcmdapi.Config, error) {
	r.k.mu.Lock()
	defer r.k.mu.Unlock()
	if began := time.Now(); began.After(r.k.staleAt) {
		files, err := r.ClientConfigLoadingRules.Load()
		if err != nil {
			return nil, err
		}
		r.k.files, r.k.staleAt = files, time.Now().Add(keptFor(time.Since(began)))
	}
	return r.k.files, nil
}

func (k *kubeFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&k.kubeconfig, "kubeconfig", "", "path to the kubeconfig file")
	flags.StringVar(&k.context, "kube-context", "", "kubeconfig context to use")
	flags.StringVar(&k.token, "kube-token", "", "bearer token for the apiserver")
	flags.StringVar(&k.user, "kube-as-user", "", "user to impersonate")
	flags.StringArrayVar(&k.groups, "kube-as-group", nil, "group to impersonate; may be repeated")
	flags.StringVar(&k.server, "kube-apiserver", "", "address of the apiserver")
	flags.StringVar(&k.caFile, "kube-ca-file", "", "certificate authority of the apiserver")
	flags.StringVar(&k.serverName, "kube-tls-server-name", "", "name to expect in the apiserver's certificate")
	flags.BoolVar(&k.insecure, "kube-insecure-skip-tls-verify", false, "do not check the apiserver's certificate")
}

// given reports whether a flag was given that only local mode can honour.
func (k *kubeFlags) given() bool {
	return cmp.Or(k.kubeconfig, k.context, k.token, k.user, k.server, k.caFile, k.serverName) != "" || k.insecure || len(k.groups) > 0
}

func (k *kubeFlags) loader(kubeContext string) clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = k.kubeconfig
	o := &clientcmd.ConfigOverrides{CurrentContext: cmp.Or(kubeContext, k.context, os.Getenv("HELM_KUBECONTEXT"))}
	o.AuthInfo.Token = cmp.Or(k.token, os.Getenv("HELM_KUBETOKEN"))
	o.AuthInfo.Impersonate = cmp.Or(k.user, os.Getenv("HELM_KUBEASUSER"))
	if o.AuthInfo.ImpersonateGroups = k.groups; len(k.groups) == 0 {
		o.AuthInfo.ImpersonateGroups = strings.FieldsFunc(os.Getenv("HELM_KUBEASGROUPS"), func(c rune) bool { return c == ',' })
	}
	o.ClusterInfo.Server = cmp.Or(k.server, os.Getenv("HELM_KUBEAPISERVER"))
	o.ClusterInfo.CertificateAuthority = cmp.Or(k.caFile, os.Getenv("HELM_KUBECAFILE"))
	o.ClusterInfo.TLSServerName = cmp.Or(k.serverName, os.Getenv("HELM_KUBETLS_SERVER_NAME"))
	insecure, _ := strconv.ParseBool(os.Getenv("HELM_KUBEINSECURE_SKIP_TLS_VERIFY")) // Anything else means no.
	o.ClusterInfo.InsecureSkipTLSVerify = k.insecure || insecure
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(recentRules{rules, k}, o)
}

// currentContext names the context that an empty name stands for. It is empty in a pod.
func (k *kubeFlags) currentContext() string {
	raw, _ := k.loader("").RawConfig() // restConfig reports the error.
	return cmp.Or(k.context, os.Getenv("HELM_KUBECONTEXT"), raw.CurrentContext)
}

// restConfig never falls back to another context, nor to the pod's own cluster, for one that is missing.
func (k *kubeFlags) restConfig(kubeContext string) (*rest.Config, error) {
	loader := k.loader(kubeContext)
	raw, err := loader.RawConfig()
	if err != nil {
		return nil, control.Inputf("read the kubeconfig: %w", err)
	}
	if kubeContext != "" && raw.Contexts[kubeContext] == nil {
		return nil, control.Inputf("the kubeconfig has no context %q; \"kubectl config get-contexts\" lists them", kubeContext)
	}
	config, err := loader.ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, control.Inputf("there is no cluster to talk to: set KUBECONFIG or --kubeconfig, or TEMPORAL_ADDRESS to use a cluster's workers")
	case err != nil:
		return nil, control.Inputf("read the kubeconfig: %w", err)
	}
	return config, nil
}

// defaultNamespace is that of the flag, of HELM_NAMESPACE, or with fromContext of the kubeconfig.
func (k *kubeFlags) defaultNamespace(kubeContext string, fromContext bool) string {
	var configured string
	if fromContext {
		configured, _, _ = k.loader(kubeContext).Namespace() // restConfig reports the error.
	}
	return cmp.Or(k.namespace, os.Getenv("HELM_NAMESPACE"), configured, "default")
}
