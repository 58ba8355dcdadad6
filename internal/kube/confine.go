package kube

import (
	"path"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
)

// confinement keeps requests inside a list of namespaces. An empty list allows all.
type confinement struct {
	// prefix is the path of the server's own URL, as behind a gateway.
	prefix  string
	allowed []string
}

// Admit returns an error if the worker may not touch the namespace. The empty
// namespace stands for cluster-scoped objects.
func (c *Cluster) Admit(namespace string) error { return c.transport.admit(namespace) }

// AllowedNamespaces lists the namespaces that the worker is confined to, if any.
func (c *Cluster) AllowedNamespaces() []string { return c.transport.allowed }

func (c confinement) admit(namespace string) error {
	if len(c.allowed) == 0 || slices.Contains(c.allowed, namespace) {
		return nil
	}
	what := "namespace " + namespace
	if namespace == "" {
		what = "cluster-wide access"
	}
	return fault.Failf(api.ReasonAccess, "%s is outside this worker's --allowed-namespaces (%s)", what, strings.Join(c.allowed, ", "))
}

func (c confinement) admitPath(urlPath string) error {
	if len(c.allowed) == 0 {
		return nil
	}
	urlPath = strings.TrimPrefix(path.Clean(urlPath), strings.TrimSuffix(c.prefix, "/"))
	parts := strings.Split(strings.Trim(urlPath, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		parts = parts[3:]
	case slices.Contains([]string{"api", "apis", "version", "readyz"}, parts[0]):
		return nil
	}
	if len(parts) > 1 && parts[0] == "namespaces" {
		return c.admit(parts[1])
	}
	return c.admit("")
}
