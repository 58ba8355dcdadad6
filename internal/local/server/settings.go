package server

import (
	"time"

	"go.temporal.io/server/common/cluster"
	"go.temporal.io/server/common/config"
	dc "go.temporal.io/server/common/dynamicconfig"
	"go.temporal.io/server/common/membership/static"
	"go.temporal.io/server/common/primitives"
	"go.temporal.io/server/temporal"
)

const clusterName = "active"

// placeholder is the address of every service. Temporal wants one, but the
// network finds a service by its name.
const placeholder = "127.0.0.1:0"

func staticHosts() map[primitives.ServiceName]static.Hosts {
	hosts := map[primitives.ServiceName]static.Hosts{}
	for _, name := range temporal.DefaultServices {
		hosts[primitives.ServiceName(name)] = static.SingleLocalHost(placeholder)
	}
	return hosts
}

func staticConfig(store *config.SQL) *config.Config {
	c := &config.Config{
		Persistence: config.Persistence{
			DefaultStore:     "sqlite",
			VisibilityStore:  "sqlite",
			NumHistoryShards: 1,
			DataStores:       map[string]config.DataStore{"sqlite": {SQL: store}},
		},
		ClusterMetadata: &cluster.Config{
			FailoverVersionIncrement: 10,
			MasterClusterName:        clusterName,
			CurrentClusterName:       clusterName,
			ClusterInformation: map[string]cluster.ClusterInformation{
				clusterName: {Enabled: true, InitialFailoverVersion: 1, RPCAddress: placeholder},
			},
		},
		DCRedirectionPolicy: config.DCRedirectionPolicy{Policy: "noop"},
		Services:            map[string]config.Service{},
	}
	for _, name := range services {
		c.Services[string(name)] = config.Service{RPC: config.RPC{BindOnIP: "127.0.0.1"}}
	}
	return c
}

func settings() dc.StaticClient {
	const unlimited = 1_000_000
	return dc.StaticClient{
		// Nothing leaves the machine, and nothing needs the worker service.
		dc.EnableServerVersionCheck.Key():      false,
		dc.EnableParentClosePolicyWorker.Key(): false,
		dc.WorkerHeartbeatsEnabled.Key():       false,

		// Work goes straight to a worker.
		dc.EnableEagerWorkflowStart.Key():            true,
		dc.EnableActivityEagerExecution.Key():        true,
		dc.MatchingNumTaskqueueReadPartitions.Key():  1,
		dc.MatchingNumTaskqueueWritePartitions.Key(): 1,
		dc.WorkflowIdReuseMinimalInterval.Key():      time.Duration(0),
		// No timer fires sooner than this, a retry's included.
		dc.TimerProcessorMaxTimeShift.Key(): 10 * time.Millisecond,

		// The limits protect a shared server from its tenants, and this one has a single user.
		dc.FrontendRPS.Key():                                         unlimited,
		dc.FrontendMaxNamespaceRPSPerInstance.Key():                  unlimited,
		dc.FrontendMaxNamespaceVisibilityRPSPerInstance.Key():        unlimited,
		dc.FrontendMaxConcurrentLongRunningRequestsPerInstance.Key(): unlimited,
		dc.HistoryRPS.Key():                                          unlimited,
		dc.MatchingRPS.Key():                                         unlimited,
		dc.FrontendPersistenceMaxQPS.Key():                           unlimited,
		dc.HistoryPersistenceMaxQPS.Key():                            unlimited,
		dc.MatchingPersistenceMaxQPS.Key():                           unlimited,
		dc.VisibilityPersistenceMaxReadQPS.Key():                     unlimited,
		dc.VisibilityPersistenceMaxWriteQPS.Key():                    unlimited,
		dc.TransferProcessorMaxPollRPS.Key():                         2000,
		dc.TimerProcessorMaxPollRPS.Key():                            200,
		dc.VisibilityProcessorMaxPollRPS.Key():                       200,

		// A command may live for less than a second. Finished tasks must be
		// deleted within that time, or every later start would run them again.
		dc.TransferProcessorUpdateAckInterval.Key():   25 * time.Millisecond,
		dc.VisibilityProcessorUpdateAckInterval.Key(): 25 * time.Millisecond,
		dc.TimerProcessorUpdateAckInterval.Key():      200 * time.Millisecond,

		// One connection to SQLite keeps few goroutines busy.
		dc.TransferProcessorSchedulerWorkerCount.Key():               64,
		dc.TimerProcessorSchedulerWorkerCount.Key():                  16,
		dc.VisibilityProcessorSchedulerWorkerCount.Key():             4,
		dc.MemoryTimerProcessorSchedulerWorkerCount.Key():            4,
		dc.ReplicationProcessorSchedulerWorkerCount.Key():            1,
		dc.ReplicationLowPriorityProcessorSchedulerWorkerCount.Key(): 1,

		// Memory stays bounded with thousands of releases.
		dc.HistoryCacheHostLevelMaxSize.Key(): 4096,

		// Bookkeeping for external payloads, replication and fleets of servers.
		dc.ExternalPayloadsEnabled.Key():                   false,
		dc.EnableTransitionHistory.Key():                   false,
		dc.PersistenceHealthSignalMetricsEnabled.Key():     false,
		dc.PersistenceHealthSignalAggregationEnabled.Key(): false,
		dc.HistoryHealthSignalMetricsEnabled.Key():         false,
	}
}
