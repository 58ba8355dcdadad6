package harness

import (
	"fmt"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Fleet is the environment "fleet" of a stack, for local mode. Its clusters c0, c1 and so on are contexts of the
// one test cluster, and each has its releases r0, r1 and so on in a namespace of its own.
type Fleet struct {
	Clusters, Releases int
	// Present is how many of each cluster's releases are deployed. The others are ignored.
	Present int
	// Gated is how many of the last clusters form a second wave, which needs approval.
	Gated int
}

// WithFleet writes a fleet's stack and chart, and returns the environment with its contexts. Each release is a ConfigMap with the value "version".
func (e *Env) WithFleet(f Fleet) *Env {
	e.T.Helper()
	e.Chart("small", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }}}\ndata: {version: {{ .Values.version | quote }}}\n")
	config, err := clientcmd.LoadFromFile(e.Proxy.Kubeconfig)
	e.Check(err)
	own := config.Contexts[config.CurrentContext]
	var stack strings.Builder
	stack.WriteString("defaults: {chart: ./small, createNamespace: true}\nreleases:\n")
	for i := range f.Releases {
		state := "present"
		if i >= f.Present {
			state = "ignored"
		}
		fmt.Fprintf(&stack, "  - {name: r%d, state: %s}\n", i, state)
	}
	stack.WriteString("environments:\n  fleet:\n")
	if f.Gated > 0 {
		stack.WriteString("    approval: {waves: [2]}\n")
	}
	stack.WriteString("    clusters:\n")
	for i := range f.Clusters {
		wave := 1
		if i >= f.Clusters-f.Gated {
			wave = 2
		}
		config.Contexts[fmt.Sprint("c", i)] = &clientcmdapi.Context{Cluster: own.Cluster, AuthInfo: own.AuthInfo}
		fmt.Fprintf(&stack, "      - {name: c%d, wave: %d, releases: {", i, wave)
		for r := range f.Releases {
			fmt.Fprintf(&stack, "r%d: {namespace: %s-c%d}, ", r, e.Namespace, i)
		}
		stack.WriteString("}}\n")
	}
	e.Stack(stack.String())
	e.Check(clientcmd.WriteToFile(*config, e.Dir+"/kubeconfig"))
	return e.With("KUBECONFIG=" + e.Dir + "/kubeconfig")
}
