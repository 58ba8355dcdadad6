package control

import (
	"context"
	"errors"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// PlanWave returns what a wave would do now. It plans the run's own input, and so needs no stack file.
func (r *Run) PlanWave(ctx context.Context, number int) ([]protocol.Finding, error) {
	in, err := outcome.Input[protocol.RolloutInput](ctx, r.client.Temporal, r.ID, "")
	if err != nil {
		return nil, Unreachablef("read the run: %w", err)
	}
	var stacks []protocol.StackInput
	if at := slices.IndexFunc(in.Waves, func(w protocol.Wave) bool { return w.Number == number }); at >= 0 {
		stacks = slices.DeleteFunc(in.Waves[at].Stacks, func(s protocol.StackInput) bool { return s.Bundle == "" })
	}
	if len(stacks) == 0 {
		return nil, Inputf("wave %d of the run %s has no cluster that has got its input", number, r.ID)
	}
	plans := make([][]protocol.Finding, len(stacks))
	errs := sideBySide(stacks, func(s protocol.StackInput) error {
		stack := &Stack{Stack: api.Stack{Name: in.Run.Stack, Environment: in.Run.Environment}, Target: s.Cluster, Namespaces: s.Besides}
		stack.Of = in.Run.Grant
		findings, err := r.client.askOf(ctx, stack, &input{id: s.Bundle}, protocol.QuestionPlan, protocol.Terms{})
		for i := range findings {
			findings[i].Cluster = s.Cluster.Name
		}
		plans[slices.IndexFunc(stacks, func(other protocol.StackInput) bool { return other.Cluster == s.Cluster })] = findings
		return err
	})
	return slices.Concat(plans...), errors.Join(errs...)
}
