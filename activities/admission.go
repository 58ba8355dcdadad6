package activities

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/access/policy"
	"github.com/helmflow/helmflow/internal/access/proof"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/grant"
	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// admission is one request on its way to a grant.
type admission struct {
	*guard
	protocol.Request
	policy  *policy.Policy
	signers []policy.Who
}

// upload verifies a request, and stores nothing before it has. It answers the last chunk.
func (g *guard) upload(ctx context.Context, in protocol.UploadInput) (result protocol.UploadResult, _ error) {
	a, err := g.verify(ctx, in.Request)
	if err != nil {
		return result, err
	}
	var answer protocol.Admission
	if a.Order != nil {
		answer, err = a.order(ctx)
	} else {
		answer, err = a.request(ctx, in)
	}
	if err == nil && answer.Name != "" {
		result.Admission, err = bundle.SealJSON(a.Recipient, answer)
	}
	return result, err
}

func (g *guard) verify(ctx context.Context, sealed []byte) (*admission, error) {
	if sealed == nil {
		return nil, grant.ErrNone
	}
	signed, err := opened[proof.Signed](ctx, g.activities, sealed)
	if err != nil {
		return nil, err
	}
	a := &admission{guard: g, policy: g.policy.Load()}
	if a.signers, err = g.verifier.Identify(ctx, a.policy, signed); err != nil {
		return nil, err
	}
	switch {
	case json.Unmarshal(signed.Statement, &a.Request) != nil, a.Run.Grant == "", a.Cluster != g.config.Cluster:
		return nil, fault.Refusedf("the request is not one for the cluster %s", g.config.Cluster)
	case time.Until(a.Expires) < 0, time.Until(a.Expires) > 2*protocol.RequestLife:
		return nil, fault.Refusedf("the request has expired, or its machine's clock is wrong by more than %s", protocol.RequestLife)
	}
	return a, nil
}

// request returns no name before the last chunk.
func (a *admission) request(ctx context.Context, in protocol.UploadInput) (none protocol.Admission, _ error) {
	known, err := a.readGrant(ctx, a.Run.Grant)
	if err != nil {
		return none, err
	}
	if known, err = a.unlessOther(known); known != nil || err != nil {
		return a.answer(known, err)
	}
	// The bundle tells which stacks it touches. Until then, the signer must have the right on one.
	granted, err := grant.Admit(a.policy, a.Request, a.signers, a.someStack())
	if err != nil {
		return none, err
	}
	if last, err := a.putChunk(ctx, in); err != nil || !last {
		return none, err
	}
	var stored bundle.Stored
	if len(a.Chunks) > 0 {
		if stored, err = a.store.Commit(ctx, a.uploadName(), len(a.Chunks)); err != nil {
			return none, err
		}
	}
	if granted, err = a.decide(ctx, granted.Account, stored); err != nil {
		return none, err
	}
	if err := a.keepBundle(ctx, granted); err != nil {
		return none, err
	}
	return a.answer(a.editGrant(ctx, a.Run.Grant, func(old *grant.Grant) (*grant.Grant, error) {
		old, err := a.unlessOther(old)
		return cmp.Or(old, granted), err
	}))
}

func (a *admission) answer(granted *grant.Grant, err error) (protocol.Admission, error) {
	if err != nil {
		return protocol.Admission{}, err
	}
	return granted.Admission(a.policy), nil
}

// unlessOther returns the grant that this very request has got before, or nil. Only a schedule's is replaced, by a later one.
func (a *admission) unlessOther(known *grant.Grant) (*grant.Grant, error) {
	switch {
	case known == nil, known.Recipient == a.Recipient:
		return known, nil
	case known.Schedule != nil && !slices.ContainsFunc(a.signers, func(who policy.Who) bool { return a.policy.Reaches(who, known.Account) }):
		return nil, fault.Refusedf("the schedule acts as another account: name its stack under the identity's stacks")
	case known.Schedule != nil && a.Schedule != nil && known.Run.Stack == a.Run.Stack && known.Expires.Before(a.Expires):
		return nil, nil
	}
	return nil, fault.Refusedf("another request has taken the name of its grant")
}

func (a *admission) someStack() []string {
	for _, identity := range a.policy.Identities {
		if identity.Name == a.signers[0].Name && identity.Stacks != nil && a.Run.Stack == "" {
			return identity.Stacks[:1]
		}
	}
	return []string{a.Run.Stack}
}

func (a *admission) putChunk(ctx context.Context, in protocol.UploadInput) (last bool, _ error) {
	if len(a.Chunks) == 0 {
		return true, nil
	}
	identity, err := a.identity(ctx, false)
	if err != nil {
		return false, err
	}
	chunk, _ := identity.Open(in.Sealed) // Its digest is checked.
	digest := sha256.Sum256(chunk)
	if in.Index < 0 || in.Index >= len(a.Chunks) || !bytes.Equal(digest[:], a.Chunks[in.Index]) {
		return false, fault.Refusedf("the chunk is not one that was signed")
	}
	return in.Index == len(a.Chunks)-1, a.store.PutChunk(ctx, a.uploadName(), in.Index, in.Sealed)
}

// uploadName stands for the content, so that nobody else's chunk can be among the request's.
func (a *admission) uploadName() string {
	return bundle.ID([]byte(a.Recipient), slices.Concat(a.Chunks...))
}

// decide admits the request on all the stacks that it touches, which it looks for as an account.
func (a *admission) decide(ctx context.Context, account string, stored bundle.Stored) (*grant.Grant, error) {
	var run *grant.Grant
	stacks, err := a.stacks(ctx, account, stored.ID)
	if err == nil && a.Of != "" && a.Question != nil {
		run, err = a.readGrant(ctx, a.Of)
	}
	purges := a.Question != nil && a.Question.Question == protocol.QuestionPurge
	if run != nil && !purges {
		stacks = run.Stacks
	}
	if err != nil {
		return nil, err
	}
	granted, err := grant.Admit(a.policy, a.Request, a.signers, stacks)
	if err != nil {
		return nil, err
	}
	granted.Bundle, granted.Work = stored.ID, stored.Work
	switch {
	case granted.Account != account:
		return a.decide(ctx, granted.Account, stored)
	case purges:
		return granted, granted.Follows(a.policy, run)
	case run != nil:
		return granted, granted.About(a.policy, run)
	}
	return granted, nil
}

// stacks returns the request's own stack, and those that own its releases. Else it would do to call a stack by another name.
func (a *admission) stacks(ctx context.Context, account, bundleID string) ([]string, error) {
	var releases []api.Release
	if bundleID != "" {
		loaded, err := a.store.Load(ctx, bundleID)
		if err != nil {
			return nil, err
		}
		releases = slices.Concat(loaded.Stack.Releases, loaded.Stack.Dependents)
	}
	for _, node := range cmp.Or(a.Input, &protocol.StackInput{}).Nodes {
		releases = append(releases, node.Release())
	}
	releases = append(releases, cmp.Or(a.Schedule, &protocol.DriftInput{}).Releases...)
	stacks := []string{a.Run.Stack}
	if a.Question != nil && a.Question.GoesBeyondItsReleases(a.Run.Stack) {
		stacks = append(stacks, policy.NoStack)
	}
	if !a.policy.NamesStacks() || len(releases) == 0 {
		return stacks, nil
	}
	if a.Run.Stack == "" {
		stacks = stacks[1:]
	}
	owners, err := inspect.Owners(ctx, a.tenantFor(account).engine, releases)
	for _, owner := range owners {
		stacks = append(stacks, cmp.Or(owner, a.Run.Stack))
	}
	return slices.Compact(slices.Sorted(slices.Values(stacks))), err
}

// keepBundle keeps a run's bundle for it, with the charts in it if it asks for that.
func (a *admission) keepBundle(ctx context.Context, granted *grant.Grant) error {
	if granted.Input == nil || granted.Bundle == "" {
		return nil
	}
	if a.Carry != nil && granted.Work != "" {
		attemptOf(ctx).tenant = a.tenantFor(granted.Account)
		call := protocol.Call{Bundle: granted.Bundle, Cluster: a.Cluster, Run: granted.Run, Leave: protocol.Leave{Secret: granted.Secret}}
		page, err := batchOf(ctx).Answer(ctx, protocol.InspectInput{Question: protocol.QuestionCarry, Call: call, Terms: *a.Carry})
		if err != nil {
			return err
		}
		granted.Bundle = cmp.Or(page.Bundle, granted.Bundle)
	}
	return a.store.KeepFor(ctx, granted.Bundle, a.Workflow)
}

// order adds one to its run's grant.
func (a *admission) order(ctx context.Context) (answer protocol.Admission, _ error) {
	_, err := a.editGrant(ctx, a.Run.Grant, func(run *grant.Grant) (*grant.Grant, error) {
		if run == nil || run.Workflow != a.Workflow {
			return nil, fault.Refusedf("the cluster has admitted no run %.200q", a.Workflow)
		}
		asked, err := grant.Admit(a.policy, a.Request, a.signers, run.Stacks)
		if err != nil {
			return nil, err
		}
		next, order, err := run.With(a.policy, asked, a.signers, attemptOf(ctx).clock.now())
		if err == nil {
			answer = protocol.Admission{Name: order.By, Receipt: protocol.Receipt(run.OrderKey, order)}
		}
		return next, err
	})
	return answer, err
}
