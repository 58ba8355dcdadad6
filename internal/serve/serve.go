// Package serve puts a worker together, for both modes.
package serve

import (
	"go.temporal.io/sdk/worker"

	"github.com/helmflow/helmflow/activities"
	"github.com/helmflow/helmflow/workflows"
)

// Queue returns a worker, not yet started, with all workflows and activities. Call stop once it has stopped.
func Queue(queue string, options worker.Options, config activities.Config) (w worker.Worker, stop func(), err error) {
	w = worker.New(config.Client, queue, options)
	workflows.Register(w)
	stop, err = activities.Register(w, config)
	return w, stop, err
}
