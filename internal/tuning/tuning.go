// Package tuning holds the settings of helmflow's Temporal workers and clients.
package tuning

import (
	"context"
	"slices"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/worker"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// StopTimeout is how long a stopping worker waits for its steps to hand over.
const StopTimeout = 8 * time.Second

// Worker returns the options of a worker.
func Worker() worker.Options {
	return worker.Options{
		// Most steps only wait. What bounds work is the pool of renderers and the requests in flight.
		MaxConcurrentActivityExecutionSize: 10_000,
		MaxConcurrentWorkflowTaskPollers:   8,
		MaxConcurrentActivityTaskPollers:   8,
		// Cancellation arrives with heartbeats.
		MaxHeartbeatThrottleInterval: time.Second,
		// A starved process is no deadlock.
		DeadlockDetectionTimeout:     time.Minute,
		StickyScheduleToStartTimeout: 2 * time.Second,
		WorkerStopTimeout:            StopTimeout,
		DisableRegistrationAliasing:  true,
		Interceptors:                 []interceptor.WorkerInterceptor{&numbering{}},
	}
}

// Reconnecting returns the options of a client that is back soon after Temporal is.
func Reconnecting(options client.Options) client.Options {
	options.ConnectionOptions.DialOptions = append(slices.Clone(options.ConnectionOptions.DialOptions), PatientHeartbeats(), grpc.WithConnectParams(grpc.ConnectParams{
		Backoff: backoff.Config{BaseDelay: 200 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 2 * time.Second}, MinConnectTimeout: 10 * time.Second,
	}))
	return options
}

// PatientHeartbeats gives a heartbeat longer than the SDK's one second. One that
// times out stops its step, so a busy machine would start its work over and over.
func PatientHeartbeats() grpc.DialOption {
	return grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if method == workflowservice.WorkflowService_RecordActivityTaskHeartbeat_FullMethodName {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), 6*time.Second)
			defer cancel()
		}
		return invoke(ctx, method, request, reply, conn, options...)
	})
}
