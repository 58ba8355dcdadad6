package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/dag"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Stack is one cluster's part of a request.
type Stack struct {
	api.Stack
	Target protocol.Cluster
	// Rollbacks, Skips and Orphans are keyed by release. An orphan is uninstalled once all others have succeeded.
	Rollbacks map[string]protocol.Target
	Skips     map[string]string
	Orphans   map[string]bool
	// Namespaces are those of all the stack's releases, selected or not, in the order of the file. Empty means those of Releases.
	Namespaces []string
	// Selected says that selectors may have left some of the stack's releases out.
	Selected bool
	// Adopters and Purges are as in protocol.Rules.
	Adopters, Purges bool
	// Mended names rejected sets that are mended on clusters which the request does not go to.
	Mended []string
	// Homes has the answers to protocol.QuestionFind, once that has been asked. It is empty if there were none.
	Homes []protocol.Finding
	// Of is the grant of the run whose input a question is about, or that a purge follows.
	Of string
	// outage is set once the cluster has been found out of reach, so that it is waited for only once.
	outage error
	// contact is the first request to the cluster's workers, and late says that the outage is only that they have yet to answer it.
	contact *contact
	late    bool
}

func (s *Stack) whole() bool { return s.Name != "" && !s.Selected }

// Soaks reports whether the stack or one of its releases has a soak.
func (s *Stack) Soaks() bool {
	return s.Soak != nil || slices.ContainsFunc(s.Releases, func(r api.Release) bool { return r.Soak != nil })
}

// maxBesides bounds the namespaces that a run looks at for the sake of releases that it does not have.
const maxBesides = 200

// besides returns the stack's namespaces that none of its selected releases has.
func (s Stack) besides() []string {
	own := map[string]bool{}
	for _, release := range s.Releases {
		own[release.RecordNamespace()] = true
	}
	others := slices.DeleteFunc(slices.Clone(s.Namespaces), func(namespace string) bool { return own[namespace] })
	return others[:min(len(others), maxBesides)]
}

// Needs returns, for each release, the positions of those that it needs.
func Needs(releases []api.Release) ([][]int, error) {
	var faults []error
	position := map[string]int{}
	for i, release := range releases {
		if err := release.Validate(); err != nil {
			faults = append(faults, fmt.Errorf("release %s: %w", release.ID(), err))
		}
		if _, twice := position[release.ID()]; twice {
			faults = append(faults, fmt.Errorf("the release %s is listed twice", release.ID()))
		}
		position[release.ID()] = i
	}
	needs := make([][]int, len(releases))
	for i, release := range releases {
		for _, need := range release.Needs {
			if j, ok := position[need]; !ok {
				faults = append(faults, fmt.Errorf("%s needs %q, which is not the NAMESPACE/NAME of a release in the stack", release.ID(), need))
			} else if !slices.Contains(needs[i], j) {
				needs[i] = append(needs[i], j)
			}
		}
	}
	for _, cycle := range dag.Cycles(needs) {
		var ids []string
		for _, i := range append(cycle, cycle[0]) {
			ids = append(ids, releases[i].ID())
		}
		faults = append(faults, fmt.Errorf("the releases need each other: %s", strings.Join(ids, " -> ")))
	}
	if len(faults) > 0 {
		return nil, Inputf("%w", errors.Join(faults...))
	}
	return needs, nil
}

// order returns what each release waits for. Whatever goes away or back does so dependents first.
func (s Stack) order(operation api.Operation) ([][]int, error) {
	needs, err := Needs(s.Releases)
	switch {
	case err != nil:
		return nil, err
	case operation != api.OperationDeploy:
		return dag.Reverse(needs), nil
	}
	waits := make([][]int, len(needs))
	needed := make([]bool, len(needs))
	absent := func(i int) bool { return s.Releases[i].State == api.StateAbsent }
	through := make([][]int, len(needs))
	for i, release := range s.Releases {
		if absent(i) || release.State == api.StateIgnored {
			through[i] = needs[i]
		}
	}
	// What a release needs by way of one that is not deployed comes first too: that may be what replaces it.
	for i := range s.Releases {
		for _, j := range dag.Closure(through, needs[i]) {
			if !absent(i) || !absent(j) && s.Releases[j].State != api.StateIgnored {
				waits[i], needed[j] = append(waits[i], j), needed[j] || !absent(i)
			}
		}
	}
	for i := range s.Releases {
		for _, j := range needs[i] {
			if absent(i) && absent(j) && !slices.Contains(dag.Closure(waits, []int{i}), j) {
				waits[j] = append(waits[j], i)
			}
		}
	}
	for i, orphan := range s.Releases {
		if !s.Orphans[orphan.ID()] {
			continue
		}
		for j, release := range s.Releases {
			if !needed[j] && !s.Orphans[release.ID()] {
				waits[i] = append(waits[i], j)
			}
		}
	}
	return waits, nil
}

// input returns the Stack workflow's input, but for the run and the bundle.
func (s Stack) input(operation api.Operation) (protocol.StackInput, error) {
	in := protocol.StackInput{Version: protocol.Version, Operation: operation, Cluster: s.Target, Nodes: []protocol.Node{}, Besides: s.besides()}
	waits, err := s.order(operation)
	if err != nil {
		return in, err
	}
	policies := map[string]int{}
	for i, release := range s.Releases {
		key, err := json.Marshal(release.Policy)
		if err != nil {
			return in, err
		}
		if _, known := policies[string(key)]; !known {
			policies[string(key)] = len(in.Policies)
			in.Policies = append(in.Policies, release.Policy)
		}
		id := release.ID()
		node := protocol.Node{ID: id, Storage: release.StorageNamespace, Needs: waits[i], Policy: policies[string(key)], Target: s.Rollbacks[id]}
		if why, skipped := s.Skips[id]; skipped {
			node.Skip = &why
		}
		node.Packed = len(release.Chart.Archive) > 0
		switch {
		case release.State == api.StateIgnored:
			node.Skip = new("its state is ignored")
		case release.State == api.StateAbsent && operation == api.OperationDeploy:
			node.Operation = api.OperationUninstall
		}
		in.Nodes = append(in.Nodes, node)
	}
	return in, nil
}
