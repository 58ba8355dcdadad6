package control

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/markdown"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// details is what the Web UI shows of a run that does not change.
func (r Request) details(memo protocol.Memo) string {
	var facts markdown.Facts
	var variables []string
	for _, name := range slices.Sorted(maps.Keys(r.Selection.Vars)) {
		variables = append(variables, name+"="+r.Selection.Vars[name])
	}
	for _, fact := range [][2]string{
		{"Started by", r.Origin.Actor}, {"Commit", r.Origin.Commit}, {"Pipeline", r.Origin.Pipeline}, {"Cluster", memo.Cluster.Name},
		{"Selected", strings.Join(r.Selection.Selectors, " or ")}, {"Promoted from", r.Selection.From}, {"Variables", strings.Join(variables, ", ")},
		{"In a terminal:", "helmflow status " + memo.Run.ID + " --watch"},
	} {
		facts.Add(fact[0], fact[1])
	}
	facts.Add(markdown.IfEmpty, markdown.NoWorker)
	if r.Override != nil {
		facts.Add("Override", protocol.Asker(*r.Override))
	}
	if memo.Cluster.ID == "" {
		facts.Add("Policy", fmt.Sprintf("maxFailures %d, onFailure %s", r.Settings.MaxFailures, cmp.Or(r.Settings.OnFailure, api.RolloutStop)))
		for _, wave := range r.Waves {
			facts.Add(fmt.Sprintf("Wave %d:", wave.Number), wave.terms(r.Operation))
		}
	}
	return facts.String()
}

func (w Wave) terms(operation api.Operation) string {
	terms := []string{fmt.Sprint(len(w.Stacks), " clusters")}
	if len(w.Stacks) == 1 {
		terms[0] = w.Stacks[0].Target.Name
	}
	if w.NeedsApproval {
		terms = append(terms, "after an approval")
	}
	if w.MaxParallel > 0 {
		terms = append(terms, fmt.Sprint(w.MaxParallel, " at a time"))
	}
	if soak := w.Stacks[0].Soak; soak != nil && operation == api.OperationDeploy {
		terms = append(terms, "then a soak of "+soak.For.String())
		for _, check := range soak.Checks {
			terms = append(terms, "check "+check.Name)
		}
	}
	return strings.Join(terms, ", ")
}
