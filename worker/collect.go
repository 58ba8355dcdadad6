package worker

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"go.temporal.io/sdk/client"
	"k8s.io/client-go/kubernetes"

	"github.com/helmflow/helmflow/internal/bundle/clusterstore"
	"github.com/helmflow/helmflow/internal/outcome"
)

// collect removes, now and then, the bundles that no open workflow uses.
func collect(ctx context.Context, c client.Client, options Options, logger *slog.Logger) {
	ttl := cmp.Or(options.BundleTTL, time.Hour)
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(ttl / 4):
		}
		if err := collectOnce(ctx, c, options, ttl); err != nil && ctx.Err() == nil {
			logger.Warn("unused bundles were not removed", "error", err.Error())
		}
	}
}

func collectOnce(ctx context.Context, c client.Client, options Options, ttl time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	open, err := outcome.List(ctx, c, outcome.OpenUsersOfBundlesQuery, 0, nil)
	if err != nil {
		return err
	}
	inUse := map[string]bool{}
	for _, info := range open {
		memo, _ := outcome.Memo(info)
		for _, id := range memo.Bundles {
			inUse[id] = true
		}
	}
	clients, err := kubernetes.NewForConfig(options.Kube)
	if err != nil {
		return err
	}
	store := clusterstore.New(clients.CoreV1().Secrets(options.Namespace), options.Cluster)
	return store.Collect(ctx, func(id string) bool { return inUse[id] }, ttl)
}
