package engine

import (
	"sync"

	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
)

// Clusters returns an Engine's Cluster, which connects once to each context.
func Clusters(configOf func(kubeContext string) (*rest.Config, error), allowed []string) func(string) (*kube.Cluster, error) {
	var mu sync.Mutex
	known := map[string]*kube.Cluster{}
	return func(kubeContext string) (*kube.Cluster, error) {
		mu.Lock()
		defer mu.Unlock()
		if cluster := known[kubeContext]; cluster != nil {
			return cluster, nil
		}
		config, err := configOf(kubeContext)
		if err == nil {
			known[kubeContext], err = kube.New(config, allowed)
		}
		if err != nil {
			return nil, fault.Failf(api.ReasonAccess, "%w", err)
		}
		return known[kubeContext], nil
	}
}
