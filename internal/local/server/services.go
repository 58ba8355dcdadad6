package server

import (
	"sync"

	"go.opentelemetry.io/otel/sdk/trace"
	"go.temporal.io/server/chasm"
	"go.temporal.io/server/common"
	"go.temporal.io/server/common/dynamicconfig"
	"go.temporal.io/server/common/persistence/serialization"
	"go.temporal.io/server/common/primitives"
	"go.temporal.io/server/common/resource"
	"go.temporal.io/server/service/frontend"
	"go.temporal.io/server/service/history"
	"go.temporal.io/server/service/history/replication"
	"go.temporal.io/server/service/matching"
	"go.temporal.io/server/temporal"
	"go.uber.org/fx"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/patches/notifier"
	"github.com/helmflow/helmflow/internal/patches/terminated"
)

// services are all that local mode needs. Temporal's own worker service, which
// runs schedules and batch jobs, is left out.
var services = []primitives.ServiceName{primitives.FrontendService, primitives.HistoryService, primitives.MatchingService}

func serviceNames() (names []string) {
	for _, name := range services {
		names = append(names, string(name))
	}
	return names
}

// serverModule is temporal.TopLevelModule on our network, without pprof, and
// without the trace exporters that OTEL_* variables would switch on.
func serverModule(n *network) fx.Option {
	return fx.Options(
		fx.Supply(n, []trace.SpanExporter{}),
		fx.Provide(
			temporal.NewServerFxImpl,
			temporal.ServerOptionsProvider,
			temporal.TaskCategoryRegistryProvider,
			temporal.ApplyClusterMetadataConfigProvider,
			resource.ArchivalMetadataProvider,
			buildServices,
		),
		dynamicconfig.Module,
		chasm.Module,
		serialization.Module,
		fx.NopLogger,
		fx.Invoke(temporal.ServerLifetimeHooks),
	)
}

type serviceGroup struct {
	fx.Out
	Services []*temporal.ServicesMetadata `group:"services,flatten"`
}

// buildServices wires the services side by side, as that is most of a start.
func buildServices(params temporal.ServiceProviderParamsCommon, n *network) (serviceGroup, error) {
	modules := map[primitives.ServiceName]fx.Option{
		primitives.FrontendService: fx.Options(fx.Supply(params.CustomFrontendInterceptors), frontend.Module),
		primitives.HistoryService:  fx.Options(history.QueueModule, history.Module, replication.Module, fx.Decorate(notifier.New, terminated.ListAs(phaseColumn, string(api.PhaseInterrupted)))),
		primitives.MatchingService: matching.Module,
	}
	apps := make([]*fx.App, len(services))
	var building sync.WaitGroup
	for i, name := range services {
		building.Go(func() {
			apps[i] = fx.New(
				params.GetCommonServiceOptions(name),
				modules[name],
				fx.Decorate(func() common.RPCFactory { return rpcFactory{n, name} }),
				fx.NopLogger,
			)
		})
	}
	building.Wait()
	var group serviceGroup
	for i, app := range apps {
		if app == nil {
			return group, errFatal
		}
		if err := app.Err(); err != nil {
			return group, err
		}
		group.Services = append(group.Services, temporal.NewService(app, services[i], params.Logger).Services)
	}
	return group, nil
}
