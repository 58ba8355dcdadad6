package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/run/foresight"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Inspect asks a cluster's workers about a stack's releases. The answers come
// sealed to a key that exists only during this call.
func (c *Client) Inspect(ctx context.Context, stack *Stack, question protocol.Question) ([]protocol.Finding, error) {
	return c.Ask(ctx, stack, question, protocol.Terms{})
}

// Ask is Inspect for a question that has terms.
func (c *Client) Ask(ctx context.Context, stack *Stack, question protocol.Question, terms protocol.Terms) ([]protocol.Finding, error) {
	encoded, err := bundle.Encode(stack.Stack)
	if err != nil {
		return nil, Inputf("%w", err)
	}
	return c.askOf(ctx, stack, &input{encoded: encoded}, question, terms)
}

// input is what a question is about: a bundle that is yet to be sent, or one that the workers have.
type input struct {
	encoded []byte
	id      string
}

// askOf is Ask for an input. Under a policy that may be nil, for the one of the run that the stack is Of.
func (c *Client) askOf(ctx context.Context, stack *Stack, of *input, question protocol.Question, terms protocol.Terms) ([]protocol.Finding, error) {
	identity, err := bundle.NewIdentity()
	if err != nil {
		return nil, err
	}
	terms.Besides = stack.besides()
	in, short, err := c.prepare(ctx, stack, cmp.Or(of, &input{}), stack.question(question, identity.Recipient(), terms))
	if err != nil {
		return nil, err
	}
	findings := []protocol.Finding{}
	for {
		page, err := runShort[protocol.InspectPage](ctx, c.Temporal, stack.Target, short, restartTimeout, in)
		if err != nil {
			return nil, err
		}
		some, err := bundle.OpenJSON[[]protocol.Finding](identity, page.Sealed)
		if err != nil {
			return nil, err
		}
		if findings, in.From = append(findings, some...), page.Next; page.Next == 0 {
			return findings, nil
		}
		short.id = ""
	}
}

func (s *Stack) question(question protocol.Question, recipient string, terms protocol.Terms) protocol.InspectInput {
	in := protocol.InspectInput{Version: protocol.Version, Question: question, Recipient: recipient, Terms: terms}
	run := protocol.Run{ID: string(question), Stack: s.Name, Environment: s.Environment}
	in.Call = protocol.Call{Cluster: s.Target.Name, Context: s.Target.Context, Run: run}
	in.Call.Rules.Whole, in.Call.Rules.Adopters, in.Call.Rules.Purges = s.whole(), s.Adopters, s.Purges
	return in
}

// prepare hands the workers what a question needs, and returns the workflow that asks it.
func (c *Client) prepare(ctx context.Context, s *Stack, of *input, in protocol.InspectInput) (protocol.InspectInput, shortRun, error) {
	short := shortRun{workflow: protocol.InspectWorkflow, id: shortID(protocol.InspectWorkflow, s.Target)}
	stored := bundle.Stored{ID: of.id}
	guarded, err := c.guarded(ctx, s)
	if guarded {
		in.Call.Run.Grant, _ = protocol.NewGrant()
		var admission protocol.Admission
		admission, err = c.admit(ctx, s.Target, protocol.Request{Run: in.Call.Run, Workflow: short.id, Question: &in, Of: s.Of}, of.encoded)
		stored.ID, in.Recipient, in.Terms = admission.Bundle, "", protocol.Terms{} // Whoever knew the key could answer.
	} else if err == nil && of.encoded != nil {
		stored, err = c.Put(ctx, s.Target, of.encoded, "")
	}
	in.Call.Bundle, short.bundles = stored.ID, []string{stored.ID}
	return in, short, err
}

// FindingError returns the error that a finding holds, or nil.
func FindingError(finding protocol.Finding) error {
	switch {
	case !finding.Failed():
		return nil
	case finding.Unreachable:
		return Unreachablef("%s: %s", finding.ID(), finding.Error)
	}
	return fmt.Errorf("%s: %s", finding.ID(), finding.Error)
}

// Names returns the stack without its charts and values.
func (s *Stack) Names() *Stack {
	names := *s
	names.Repositories, names.Releases, names.Soak, names.Notify = nil, nil, nil, nil
	for _, release := range s.Releases {
		names.Releases = append(names.Releases, api.Release{Name: release.Name, Namespace: release.Namespace, StorageNamespace: release.StorageNamespace, Drift: release.Drift})
	}
	return &names
}

// Absent returns the stack whose deploy would do what a destroy of this one does.
func (s *Stack) Absent() *Stack {
	going := *s
	going.Releases = slices.Clone(s.Releases)
	for i, release := range going.Releases {
		if release.State != api.StateIgnored {
			going.Releases[i].State = api.StateAbsent
		}
	}
	return &going
}

// Prune is AddOrphans for each stack, side by side. A cluster that is out of reach does not hold up the others.
func (c *Client) Prune(ctx context.Context, stacks []*Stack) error {
	c.reach(ctx, stacks)
	return errors.Join(sideBySide(stacks, func(stack *Stack) error {
		err := c.AddOrphans(ctx, stack)
		if errors.Is(err, ErrUnreachable) {
			stack.outage, stack.late, err = err, false, nil // It is too late for a run to learn of more releases.
		}
		return err
	})...)
}

// AddOrphans adds, to be uninstalled, the releases that the stack has deployed and no longer lists.
func (c *Client) AddOrphans(ctx context.Context, stack *Stack) error {
	owned, err := c.owned(ctx, stack)
	if err != nil {
		return err
	}
	listed := map[string]bool{}
	for _, release := range stack.Releases {
		listed[release.RecordNamespace()+"/"+release.Name] = true
		listed[release.ID()] = true
	}
	stack.Orphans = map[string]bool{}
	var orphans []api.Release
	for _, found := range owned {
		orphan := api.Release{Name: found.Name, Namespace: found.Namespace, StorageNamespace: found.StorageNamespace}
		orphan.Needs, orphan.State = slices.Clone(found.Needs), api.StateAbsent
		if !listed[orphan.ID()] && !listed[orphan.RecordNamespace()+"/"+orphan.Name] {
			orphans, stack.Orphans[orphan.ID()] = append(orphans, orphan), true
		}
	}
	for i := range orphans {
		orphans[i].Needs = slices.DeleteFunc(orphans[i].Needs, func(need string) bool { return !stack.Orphans[need] })
	}
	// Needs that were recorded at different times can contradict each other.
	if _, err := Needs(orphans); err != nil {
		for i := range orphans {
			orphans[i].Needs = nil
		}
	}
	stack.Releases = slices.Concat(stack.Releases, orphans)
	return nil
}

// RememberOrphans has each cluster asked only once for the orphans of the same releases. It suits a client that serves one command.
func (c *Client) RememberOrphans() { c.orphans = &sync.Map{} }

func (c *Client) owned(ctx context.Context, stack *Stack) ([]protocol.Finding, error) {
	remembered := cmp.Or(c.orphans, &sync.Map{})
	question := []string{stack.Target.ID, stack.Target.Name, stack.Name, stack.Environment}
	for _, release := range stack.Releases {
		question = append(question, release.RecordNamespace(), release.Name)
	}
	key := strings.Join(question, " ")
	if known, asked := remembered.Load(key); asked {
		return known.([]protocol.Finding), nil
	}
	owned, err := c.Inspect(ctx, stack.Names(), protocol.QuestionOwned)
	if err == nil {
		remembered.Store(key, owned)
	}
	return owned, err
}

// AddKnown adds the releases that the cluster has answered to QuestionInstalled or QuestionKnown: all, or those of a namespace.
func (c *Client) AddKnown(ctx context.Context, stack *Stack, question protocol.Question, namespace string) error {
	known, err := c.Ask(ctx, stack.Names(), question, protocol.Terms{Namespace: namespace})
	listed := map[string]bool{}
	for _, release := range stack.Releases {
		listed[release.RecordNamespace()+"/"+release.Name] = true
	}
	stack.Releases = slices.Clone(stack.Releases)
	for _, found := range known {
		release := api.Release{Name: found.Name, Namespace: found.Namespace, StorageNamespace: found.StorageNamespace}
		if found.Name == "" {
			stack.Namespaces = append(slices.Clip(stack.Namespaces), found.Namespace)
		} else if !listed[release.RecordNamespace()+"/"+release.Name] {
			stack.Releases = append(stack.Releases, release)
		}
	}
	return err
}

// Plan returns what a deploy would do, in the order in which it would.
func (c *Client) Plan(ctx context.Context, stack *Stack) ([]protocol.Finding, error) {
	waits, err := stack.order(api.OperationDeploy)
	if err != nil {
		return nil, err
	}
	findings, err := c.Inspect(ctx, stack, protocol.QuestionPlan)
	if err != nil {
		return nil, err
	}
	if len(findings) != len(waits) {
		return nil, errors.New("the worker did not answer for every release")
	}
	ordered := []protocol.Finding{}
	for _, i := range foresight.Together(stack.Releases, findings, waits) {
		ordered = append(ordered, findings[i])
	}
	return ordered, nil
}
