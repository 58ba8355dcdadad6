package worker_test

import (
	"context"
	"log"
	"os/signal"
	"syscall"

	"go.temporal.io/sdk/client"
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/worker"
)

// A worker in a pod, which serves one team's namespaces until the pod is told to stop.
func ExampleRun() {
	kube, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := worker.Run(ctx, worker.Options{
		Temporal: client.Options{HostPort: "temporal.example.com:7233"},
		Cluster:  "production", Kube: kube, Namespace: "helmflow",
		AllowedNamespaces: []string{"shop", "shop-data"},
		Listen:            ":9090",
	}); err != nil {
		log.Print(err)
	}
}
