// Package tuning holds the settings of helmflow's Temporal workers and clients.
package tuning

import (
	"slices"
	"time"

	"go.temporal.io/sdk/client"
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
	}
}

// Reconnecting returns the options of a client that is back soon after Temporal is.
func Reconnecting(options client.Options) client.Options {
	options.ConnectionOptions.DialOptions = append(slices.Clone(options.ConnectionOptions.DialOptions), grpc.WithConnectParams(grpc.ConnectParams{
		Backoff: backoff.Config{BaseDelay: 200 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 2 * time.Second}, MinConnectTimeout: 10 * time.Second,
	}))
	return options
}
