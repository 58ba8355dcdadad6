package activities

import (
	"path/filepath"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/engine"
	"github.com/helmflow/helmflow/internal/release/grant"
	"github.com/helmflow/helmflow/internal/release/steps"
)

// tenant is all that a worker has for one account. Tenants share no connection, no discovery and no chart,
// since each of those holds answers that were given to one.
type tenant struct {
	engine   *engine.Engine
	sessions *steps.Sessions
}

func (a *activities) newTenant(cluster func(string) (*kube.Cluster, error), cacheDir string) tenant {
	e := &engine.Engine{
		Cluster: cluster, Driver: a.driver, Bundles: a.bundles, Secret: a.secret, RunsPrograms: a.config.Local != nil,
		Charts: fetch.NewFetcher(fetch.Options{Parser: a.renderer, CacheDir: cacheDir}), Renderer: a.renderer,
	}
	return tenant{e, &steps.Sessions{Engine: e, LeaseDuration: a.config.LeaseDuration}}
}

// tenantFor returns that of a shared worker's own account, or of the NAMESPACE/NAME of another.
func (a *activities) tenantFor(account string) tenant {
	a.tenantsMu.Lock()
	defer a.tenantsMu.Unlock()
	if known, found := a.tenants[account]; found {
		return known
	}
	config, cacheDir := rest.CopyConfig(a.config.Kube), a.config.CacheDir
	if account != "" {
		config.Impersonate = rest.ImpersonationConfig{UserName: "system:serviceaccount:" + strings.Replace(account, "/", ":", 1)}
	}
	if account != "" && cacheDir != "" {
		cacheDir = filepath.Join(cacheDir, "accounts", account)
	}
	only := engine.Clusters(func(string) (*rest.Config, error) { return config, nil }, a.config.AllowedNamespaces)
	a.tenants[account] = a.newTenant(func(string) (*kube.Cluster, error) { return only("") }, cacheDir)
	return a.tenants[account]
}

// noCluster is what an attempt has before a policy has admitted it.
func noCluster(string) (*kube.Cluster, error) { return nil, grant.ErrNone }
