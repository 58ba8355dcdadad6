// Package policy says who may do what on a cluster. It is plain data and pure functions, and its default is no.
package policy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
)

// Right is a kind of thing that an identity may ask for.
type Right string

// The rights. Each includes Read.
const (
	Read     Right = "read"
	Deploy   Right = "deploy"
	Operate  Right = "operate"
	Approve  Right = "approve"
	Override Right = "override"
)

// NoStack stands among stacks for a release that has none, and for a whole cluster or namespace. No list of stacks has it.
const NoStack = ""

// Policy is one cluster's.
type Policy struct {
	Identities []Identity
	Approvals  []Approval
}

// Identity is a person or a CI job. It has either an SSHKey or an OIDC.
type Identity struct {
	Name string
	// SSHKey is the fingerprint of a public key.
	SSHKey string
	OIDC   *OIDC
	May    []Right
	// Stacks is nil for all.
	Stacks []string
	// As is the NAMESPACE/NAME of a service account, or empty for the worker's own.
	As string
}

// OIDC describes the ID tokens of an identity. Each of Claims must have that value, or be a list that has it.
type OIDC struct {
	Issuer, Audience string
	Claims           map[string]string
}

// Approval demands that Count people approve each change of some stacks, which is nil for all.
type Approval struct {
	Stacks []string
	Count  int
}

// Who is an identity that has been verified.
type Who struct {
	Name string `json:"name"`
	// Terms stands for its key or its tokens, and its account. With others it is another identity.
	Terms string `json:"terms"`
	As    string `json:"as,omitempty"`
	// Actor is the user whom a CI job's token names.
	Actor string `json:"actor,omitempty"`
}

// Who returns the identity as somebody who has proved to be it.
func (i Identity) Who(actor string) Who {
	terms, _ := json.Marshal(Identity{SSHKey: i.SSHKey, OIDC: i.OIDC, As: i.As}) // It is plain data.
	return Who{Name: i.Name, Terms: fmt.Sprintf("%.16x", sha256.Sum256(terms)), As: i.As, Actor: actor}
}

func (w Who) String() string {
	if w.Actor == "" {
		return w.Name
	}
	return w.Name + " for " + w.Actor
}

// Is reports whether both may be one person: the same identity, or a job and whoever has set it off.
func (w Who) Is(other Who) bool {
	return w.Name == other.Name || w.Name == other.Actor || w.Actor == other.Name || w.Actor != "" && w.Actor == other.Actor
}

// Refusal says why somebody lacks a right on all of some stacks. It is empty if they have it.
func (p *Policy) Refusal(who Who, right Right, stacks []string) string {
	identity, found := p.find(who)
	if !found {
		return who.Name + " is no longer in the policy, or has changed there"
	}
	if !slices.Contains(identity.May, right) && (right != Read || len(identity.May) == 0) {
		return fmt.Sprintf("%s lacks the right %s", who.Name, right)
	}
	if identity.Stacks == nil {
		return ""
	}
	if len(stacks) == 0 || slices.Contains(stacks, NoStack) {
		return who.Name + " has rights only for some stacks, and this goes beyond any stack's releases"
	}
	for _, stack := range stacks {
		if !slices.Contains(identity.Stacks, stack) {
			return fmt.Sprintf("%s has no rights for the stack %s", who.Name, stack)
		}
	}
	return ""
}

func (p *Policy) find(who Who) (Identity, bool) {
	at := slices.IndexFunc(p.Identities, func(i Identity) bool { return i.Who(who.Actor) == who })
	if at < 0 {
		return Identity{}, false
	}
	return p.Identities[at], true
}

// Reaches reports whether somebody may have to do with a run that acts as an account. An identity that only its own
// account confines has nothing to do with another's.
func (p *Policy) Reaches(who Who, account string) bool {
	identity, found := p.find(who)
	return found && (identity.As == "" || identity.As == account || identity.Stacks != nil)
}

// Approvers returns how many people must approve a change of some stacks.
func (p *Policy) Approvers(stacks []string) (count int) {
	for _, rule := range p.Approvals {
		covers := func(stack string) bool { return slices.Contains(rule.Stacks, stack) }
		if rule.Stacks == nil || slices.ContainsFunc(stacks, covers) {
			count = max(count, rule.Count)
		}
	}
	return count
}

// NamesStacks reports whether it matters to the policy which stack a release belongs to.
func (p *Policy) NamesStacks() bool {
	return slices.ContainsFunc(p.Identities, func(i Identity) bool { return i.Stacks != nil }) ||
		slices.ContainsFunc(p.Approvals, func(a Approval) bool { return a.Stacks != nil })
}
