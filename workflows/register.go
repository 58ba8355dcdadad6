// Package workflows holds helmflow's decisions: the order of releases, the life
// of each, and how every step is retried. It touches nothing itself.
package workflows

import (
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Register adds every workflow to a worker or a replayer.
func Register(registry worker.WorkflowRegistry) {
	named := func(name string) workflow.RegisterOptions { return workflow.RegisterOptions{Name: name} }
	registry.RegisterWorkflowWithOptions(stackWorkflow, named(protocol.StackWorkflow))
	registry.RegisterWorkflowWithOptions(rolloutWorkflow, named(protocol.RolloutWorkflow))
	registry.RegisterWorkflowWithOptions(releaseWorkflow, named(protocol.ReleaseWorkflow))
	registry.RegisterWorkflowWithOptions(rollbackWorkflow, named(protocol.RollbackWorkflow))
	registry.RegisterWorkflowWithOptions(uninstallWorkflow, named(protocol.UninstallWorkflow))
	registry.RegisterWorkflowWithOptions(repairWorkflow, named(protocol.RepairWorkflow))
	registry.RegisterWorkflowWithOptions(soakWorkflow, named(protocol.SoakWorkflow))
	registry.RegisterWorkflowWithOptions(notifyWorkflow, named(protocol.NotifyWorkflow))
	registry.RegisterWorkflowWithOptions(inspectWorkflow, named(protocol.InspectWorkflow))
	registry.RegisterWorkflowWithOptions(uploadWorkflow, named(protocol.UploadWorkflow))
	registry.RegisterWorkflowWithOptions(driftWorkflow, named(protocol.DriftWorkflow))
}
