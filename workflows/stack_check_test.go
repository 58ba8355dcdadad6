package workflows

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/workflow"
	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/dag"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// world is a cluster on which deploying a release may outdate those that depend on it, as by their valuesFrom.
type world struct {
	mu       sync.Mutex
	outdated map[string]bool
	outdates map[string][]string
	checks   int
	children []string
}

func (w *world) deploy(t rapid.TB, nodes []protocol.Node) {
	s := newScript()
	declare(s, protocol.Announce, func(protocol.Announcement) (protocol.Overtaken, error) { return protocol.Overtaken{}, nil })
	declare(s, protocol.FindUnchanged, func(in protocol.CheckInput) (result protocol.CheckResult, _ error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.checks++
		for _, id := range in.Releases {
			status := protocol.Node{ID: id}.Status()
			if status.Phase = api.PhaseUnchanged; w.outdated[id] {
				result.Changed = append(result.Changed, id)
			} else {
				result.Unchanged = append(result.Unchanged, status)
			}
		}
		return result, nil
	})
	s.RegisterWorkflowWithOptions(func(ctx workflow.Context, in protocol.ReleaseInput) (api.ReleaseStatus, error) {
		err := workflow.Sleep(ctx, time.Minute)
		w.mu.Lock()
		defer w.mu.Unlock()
		status := api.ReleaseStatus{Name: in.Name, Namespace: in.Namespace, Phase: api.PhaseUnchanged}
		if w.children = append(w.children, in.ID()); w.outdated[in.ID()] {
			status.Phase = api.PhaseDeployed
			delete(w.outdated, in.ID())
			for _, id := range w.outdates[in.ID()] {
				w.outdated[id] = true
			}
		}
		return status, err
	}, workflow.RegisterOptions{Name: protocol.ReleaseWorkflow, DisableAlreadyRegisteredCheck: true})
	s.ExecuteWorkflow(protocol.StackWorkflow, protocol.StackInput{Version: protocol.Version, Operation: api.OperationDeploy, Policies: []api.Policy{{}}, Nodes: nodes})
	require.NoError(t, s.GetWorkflowError())
}

func TestNoReleaseCountsAsUnchangedByALookFromBeforeItsDependenciesChanged(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{outdated: map[string]bool{}, outdates: map[string][]string{}}
		var nodes []protocol.Node
		var needs [][]int
		for i := range rapid.IntRange(1, 12).Draw(t, "releases") {
			node := protocol.Node{ID: fmt.Sprint("n/r", i), Packed: true}
			if i > 0 {
				node.Needs = rapid.SliceOfNDistinct(rapid.IntRange(max(i-3, 0), i-1), 0, min(i, 2), rapid.ID).Draw(t, "needs")
			}
			nodes, needs = append(nodes, node), append(needs, node.Needs)
			if rapid.IntRange(0, 3).Draw(t, "changed") == 0 {
				w.outdated[node.ID] = true
			}
			if source := rapid.SampledFrom(dag.Closure(needs, []int{i})).Draw(t, "source"); source != i {
				w.outdates[nodes[source].ID] = append(w.outdates[nodes[source].ID], node.ID)
			}
		}
		w.deploy(t, nodes)
		require.Empty(t, w.outdated)
	})
}

func TestAChainIsCheckedInBatches(t *testing.T) {
	chain := make([]protocol.Node, 300)
	for i := range chain {
		if chain[i] = (protocol.Node{ID: fmt.Sprint("n/r", i), Packed: true}); i > 0 {
			chain[i].Needs = []int{i - 1}
		}
	}
	w := &world{}
	w.deploy(t, chain)
	require.Empty(t, w.children)
	require.LessOrEqual(t, w.checks, 7)

	w = &world{outdated: map[string]bool{"n/r0": true}}
	w.deploy(t, chain)
	require.True(t, slices.Equal(w.children, []string{"n/r0", "n/r1"}), w.children)
	require.LessOrEqual(t, w.checks, 7)
}
