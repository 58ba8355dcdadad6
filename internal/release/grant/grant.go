// Package grant is what a cluster's policy has admitted, and the rules that hold a workflow to it. A step's input is
// only a claim, as anybody may serve a workflow: these pure functions replace it by what was signed, or refuse it.
package grant

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/access/policy"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// readingTime is how long after its request's expiry a question that changes nothing is still answered, page by page.
const readingTime = time.Hour

// Grant is a request that has been admitted. Once stored it is only replaced, never changed.
type Grant struct {
	protocol.Request
	// Format is the protocol.Version of the worker that has admitted it, or last bound it anew.
	Format int        `json:"format"`
	Who    policy.Who `json:"who"`
	// Stacks are the request's own, and those that have owned its releases when it came.
	Stacks []string `json:"stacks"`
	// Account is the one that it acts as.
	Account string `json:"account,omitempty"`
	Bundle  string `json:"bundle,omitempty"`
	Work    string `json:"work,omitempty"`
	// Secret keys its seals and passes.
	Secret string `json:"secret"`
	Binding
	// Orders are those that have been admitted for its run.
	Orders []Order `json:"orders,omitempty"`
}

// Binding is the one chain of executions that a grant serves.
type Binding struct {
	// First and Latest are Temporal's run IDs, and Started is when the first began.
	First   string    `json:"first,omitempty"`
	Latest  string    `json:"latest,omitempty"`
	Started time.Time `json:"started,omitzero"`
	// Restarted says that an upgrade of helmflow has replaced the chain.
	Restarted bool `json:"restarted,omitempty"`
}

// Admit returns the grant for a request, on some stacks, to the first of its signers who may have that.
func Admit(p *policy.Policy, request protocol.Request, signers []policy.Who, stacks []string) (g *Grant, err error) {
	for _, who := range signers {
		g = &Grant{Request: request, Format: protocol.Version, Who: who, Stacks: stacks, Account: who.As, Secret: rand.Text()}
		if err = g.Stands(p); err == nil {
			g.sign()
			return g, nil
		}
	}
	return nil, err
}

// sign puts the verified name wherever the request has a claim.
func (g *Grant) sign() {
	name := g.Who.String()
	g.Run.Origin.Actor, g.Run.Origin.Verified, g.Run.Guarded = name, true, true
	if in := g.Input; in != nil {
		in.Run, in.Asked.By, in.FromRollout, in.Restart = g.Run, name, protocol.FromRollout{}, protocol.Restart{}
		if in.Override != nil {
			in.Override.By = name
		}
	}
	if g.Question != nil && g.Question.Freeze != nil {
		g.Question.Freeze.By, g.Question.Freeze.Verified = name, true
	}
}

// Stands returns an error unless the policy, as it is now, allows all that the grant is for.
func (g *Grant) Stands(p *policy.Policy) error {
	rights, err := rightsFor(g.Request)
	for _, right := range rights {
		if why := p.Refusal(g.Who, right, g.Stacks); why != "" {
			return fault.Refusedf("%s", why)
		}
	}
	if g.Announces && !slices.ContainsFunc([]policy.Right{policy.Operate, policy.Override}, func(right policy.Right) bool {
		return p.Refusal(g.Who, right, g.Stacks) == ""
	}) {
		return fault.Refusedf("%s may neither set nor lift a freeze", g.Who.Name)
	}
	return err
}

var (
	operationRights = map[api.Operation]policy.Right{
		api.OperationDeploy: policy.Deploy, api.OperationUninstall: policy.Deploy,
		api.OperationRollback: policy.Operate, api.OperationRepair: policy.Operate,
	}
	orderRights = map[string]policy.Right{
		api.SignalApprove: policy.Approve, api.SignalRemediate: policy.Operate, api.SignalResume: policy.Operate,
	}
	// questionRights has those questions that take more than Read. A rendered revision shows what its lookups have found.
	questionRights = map[protocol.Question]policy.Right{
		protocol.QuestionFreeze: policy.Operate, protocol.QuestionUnfreeze: policy.Override,
		protocol.QuestionPurge: policy.Deploy, protocol.QuestionRender: policy.Deploy, protocol.QuestionOmit: policy.Deploy,
	}
	// notAsked are questions that only a worker puts.
	notAsked = []protocol.Question{protocol.QuestionCarry, protocol.QuestionCorrect}
)

func rightsFor(r protocol.Request) (rights []policy.Right, _ error) {
	if in := r.Input; in != nil && (len(r.Chunks) == 0 || operationRights[in.Operation] == policy.Deploy) {
		rights = append(rights, operationRights[in.Operation])
	} else if in != nil {
		rights = append(rights, "")
	}
	if r.Question != nil && !slices.Contains(notAsked, r.Question.Question) {
		rights = append(rights, cmp.Or(questionRights[r.Question.Question], policy.Read))
	} else if r.Question != nil {
		rights = append(rights, "")
	}
	if r.Schedule != nil {
		rights = append(rights, policy.Deploy)
	}
	if r.Order != nil {
		rights = append(rights, orderRights[r.Order.Name])
	}
	if r.Announces {
		rights = append(rights, policy.Read)
	}
	if len(rights) != 1 || rights[0] == "" {
		return nil, fault.Refusedf("the request is for nothing that this worker knows")
	}
	if r.Input != nil && r.Input.Override != nil {
		rights = append(rights, policy.Override)
	}
	return rights, nil
}

// Reads reports whether it is a question that changes nothing. Such a one serves any workflow, for a time.
func (g *Grant) Reads() bool {
	if g.Question == nil {
		return false
	}
	_, takesMore := questionRights[g.Question.Question]
	return !takesMore || g.Question.Question == protocol.QuestionRender
}

// Lasts returns until when it must be kept, whatever has become of its workflow: so that its request is not admitted twice.
func (g *Grant) Lasts() time.Time {
	if g.Reads() {
		return g.Expires.Add(readingTime)
	}
	return g.Expires
}

// Seal stands for something that a worker has found out for a release of this run, and that no workflow can make up.
func (g *Grant) Seal(release string, facts ...any) string {
	return bundle.ID([]byte(g.Secret), fmt.Appendf(nil, "%q %#v", release, facts))
}
