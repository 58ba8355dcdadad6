package starter_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"go.temporal.io/sdk/client"
	sdklog "go.temporal.io/sdk/log"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/starter"
)

func ExampleClient_Deploy() {
	ctx := context.Background()
	temporal, err := client.DialContext(ctx, client.Options{HostPort: "temporal.example.com:7233"})
	if err != nil {
		log.Fatal(err)
	}
	run, err := starter.New(temporal).Deploy(ctx, api.Stack{Name: "shop", Cluster: "production", Releases: []api.Release{
		{Name: "db", Namespace: "shop", Chart: api.Chart{Ref: "oci://registry.example.com/charts/postgres", Version: "16.x"}},
		{Name: "api", Namespace: "shop", Chart: api.Chart{Path: "charts/api"}, Needs: []string{"shop/db"}, Values: []api.Values{{Data: []byte("replicas: 3")}}},
	}}, starter.Options{})
	if err != nil {
		log.Fatal(err)
	}
	status, err := run.Follow(ctx, func(status api.RunStatus) { fmt.Println(status.Phase) })
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("exit code", status.Phase.ExitCode())
}

// Bad input is refused before Temporal is asked anything.
func ExampleErrInput() {
	temporal, err := client.NewLazyClient(client.Options{HostPort: "127.0.0.1:0", Logger: sdklog.NewStructuredLogger(slog.Default())})
	if err != nil {
		log.Fatal(err)
	}
	defer temporal.Close()
	_, err = starter.New(temporal).Deploy(context.Background(), api.Stack{Name: "shop", Cluster: "eu west"}, starter.Options{})
	fmt.Println(errors.Is(err, starter.ErrInput), err)
	// Output: true "eu west" is not a cluster name: use at most 63 letters, digits, '.', '_' and '-'
}
