// Package details names the query by which the Web UI asks a worker for a workflow's page. The SDK answers it, and exports no name for it.
package details

// Query is the query's type.
const Query = "__temporal_workflow_metadata"
