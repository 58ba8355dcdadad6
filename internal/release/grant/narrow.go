package grant

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/access/policy"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// ErrNone refuses an input that no grant covers.
var ErrNone = fault.Refusedf("this cluster has a policy, and has admitted no signed request for this: start it with the helmflow command")

var errOtherAccount = fault.Refusedf("the run acts as another account: name its stack under the identity's stacks")

// Claim is an activity's input, which a grant can narrow in place.
type Claim struct {
	// Grant names the one that it goes by. It is empty for an input of an unknown kind.
	Grant string
	// Finishes says that it only ends what its workflow has begun, and so may outlast the run.
	Finishes bool
	narrow   func(*Grant, *policy.Policy) error
}

// Narrow makes the input one that the grant allows, or refuses it. A LockStep must also pass Lock.
func (c Claim) Narrow(g *Grant, p *policy.Policy) error { return c.narrow(g, p) }

// ClaimOf takes a pointer to an activity's input.
func ClaimOf(input any) Claim {
	switch in := input.(type) {
	case *protocol.Call:
		return ofRun(in, nil)
	case *protocol.Announcement:
		return ofRun(&in.Call, nil)
	case *protocol.HolderInput:
		return ofRun(&in.Call, nil)
	case *protocol.HoldInput:
		return ofRun(&in.Call, nil)
	case *protocol.LockStep:
		return ofRun(&in.Call, func(g *Grant, _ *policy.Policy) error { return g.pin(in) })
	case *protocol.DecisionStep:
		return ofRun(&in.Call, nil)
	case *protocol.RevisionStep:
		return ofRevision(&in.Call)
	case *protocol.HookStep:
		return ofRevision(&in.Call)
	case *protocol.ApplyStep:
		return ofRevision(&in.Call)
	case *protocol.StatusStep:
		return ofRevision(&in.Call)
	case *protocol.UnlockStep:
		return ofRevision(&in.Call)
	case *protocol.PreviewInput:
		return ofRun(&in.Call, func(g *Grant, p *policy.Policy) error {
			in.Redeploy = g.Input.Redeploy
			in.Approves = func(marks []string) bool { return len(g.approvals(p, marks)) >= g.approvers(p) }
			return nil
		})
	case *protocol.CheckInput:
		return ofRun(&in.Call, func(g *Grant, p *policy.Policy) error {
			in.Exempt, in.Confirms = g.Input.Exempt(), in.Confirms || g.Approved(p) != nil
			return nil
		})
	case *protocol.UndoInput:
		return ofRun(&in.Call, func(g *Grant, p *policy.Policy) error {
			in.Scope = g.scope(in.Scope)
			byPolicy := g.Undoes && g.approvedBy(p, g.demanded(p)) == nil
			if in.Remedy != protocol.GoalRollback || !byPolicy && len(g.ordered(p, api.Release{}, api.ActionRollback)) == 0 {
				in.Remedy = ""
			}
			return g.deploys()
		})
	case *protocol.SampleInput:
		return ofRun(&in.Call, func(g *Grant, p *policy.Policy) error { return cmp.Or(g.deploys(), g.Approved(p)) })
	case *protocol.VerdictInput:
		return ofRun(&in.Call, func(g *Grant, p *policy.Policy) error { return g.verdict(p, in) })
	case *protocol.InspectInput:
		return Claim{Grant: in.Call.Run.Grant, narrow: func(g *Grant, p *policy.Policy) error { return g.question(p, in) }}
	case *protocol.DriftInput:
		return Claim{Grant: in.Call.Run.Grant, narrow: func(g *Grant, p *policy.Policy) error { return g.check(p, in) }}
	case *protocol.TrackInput:
		return ofNews(&in.Call.Run, in.Audience.Posts)
	case *protocol.DeliverInput:
		return ofNews(&in.Message.Run, nil)
	}
	return Claim{}
}

// ofRun is the claim of a run's activity, which a function may narrow further.
func ofRun(call *protocol.Call, further func(*Grant, *policy.Policy) error) Claim {
	return Claim{Grant: call.Run.Grant, narrow: func(g *Grant, p *policy.Policy) error {
		if g.Input == nil {
			return ErrNone
		}
		g.call(p, call)
		if further == nil {
			return nil
		}
		return further(g, p)
	}}
}

// ofRevision is that of a step which the record's fence confines to a revision of its own workflow.
func ofRevision(call *protocol.Call) Claim {
	claim := ofRun(call, nil)
	claim.Finishes = true
	return claim
}

// ofNews is that of a message, or of its incident, which is noted in the homes of some posts.
func ofNews(run *protocol.Run, posts []protocol.Post) Claim {
	return Claim{Grant: run.Grant, Finishes: true, narrow: func(g *Grant, _ *policy.Policy) error {
		if len(g.Receivers) == 0 {
			return ErrNone
		}
		for i := range posts {
			posts[i].Homes = g.homes(posts[i].Homes)
		}
		run.Origin = g.Run.Origin
		if g.Run.Stack != "" { // A run that has none tells of its releases'.
			run.Stack, run.Environment = g.Run.Stack, g.Run.Environment
		}
		return nil
	}}
}

// homes leaves of some namespaces those that the request names, or else returns one that it does.
func (g *Grant) homes(claimed []string) []string {
	var own []string
	for _, release := range cmp.Or(g.Schedule, &protocol.DriftInput{}).Releases {
		own = append(own, release.RecordNamespace())
	}
	if g.Input != nil {
		for _, node := range g.Input.Nodes {
			own = append(own, node.Release().RecordNamespace())
		}
		own = append(own, g.Input.Besides...)
	}
	claimed = slices.DeleteFunc(claimed, func(home string) bool { return !slices.Contains(own, home) })
	if len(claimed) == 0 {
		return own[:min(len(own), 1)]
	}
	return claimed
}

// call leaves of a call only what the run itself finds out, and what makes it do less.
func (g *Grant) call(p *policy.Policy, call *protocol.Call) {
	claimed, stamp, rules := call.Rules, call.Run.Stamp, g.Input.Rules()
	rules.Provisional, rules.Deploys = rules.Provisional && claimed.Provisional, rules.Deploys && claimed.Deploys
	rules.Remedies, rules.Mended = claimed.Remedies, claimed.Mended
	call.Bundle, call.Cluster, call.Context, call.Run, call.Rules = g.Bundle, g.Cluster, "", g.Run, rules
	call.Run.StartedAt, call.Run.Stamp, call.Orders = g.Started, stamp, g.onRecord(p, call.Orders)
	call.Leave = protocol.Leave{Secret: g.Secret, Release: g.release}
}

func (g *Grant) node(id string) (protocol.Node, bool) {
	at := slices.IndexFunc(g.Input.Nodes, func(node protocol.Node) bool { return node.ID == id })
	if at < 0 || g.Input.Nodes[at].Policy < 0 || g.Input.Nodes[at].Policy >= len(g.Input.Policies) {
		return protocol.Node{}, false
	}
	return g.Input.Nodes[at], true
}

func (g *Grant) release(id string) (api.Release, bool) {
	node, found := g.node(id)
	release := node.Release()
	if found {
		release.Policy = g.Input.Policies[node.Policy]
	}
	return release, found
}

func (g *Grant) deploys() error {
	if g.Input.Operation != api.OperationDeploy {
		return ErrNone
	}
	return nil
}

// scope confines an undoing to the run's own work, and to what an undoable run finds open.
func (g *Grant) scope(claimed protocol.Scope) protocol.Scope {
	undoable := g.Input.Undoable
	return protocol.Scope{Run: g.Run.ID, Committed: claimed.Committed && !undoable, Open: claimed.Open && undoable, Owed: claimed.Owed}
}

func (g *Grant) verdict(p *policy.Policy, in *protocol.VerdictInput) error {
	switch {
	case in.Pardon && len(g.ordered(p, in.Release, api.ActionSkip)) == 0,
		in.Remedy != "" && (in.Remedy != protocol.GoalRollback || len(g.ordered(p, in.Release, api.ActionRollback)) == 0):
		return errUnordered
	case (in.Pardon || in.Remedy != "") && (len(in.Subjects) != 1 || in.Subjects[0].Release != in.Release.ID()):
		return errUnordered
	}
	return cmp.Or(g.deploys(), g.Approved(p))
}

// question leaves only the page, and the time.
func (g *Grant) question(p *policy.Policy, in *protocol.InspectInput) error {
	if g.Question == nil {
		return ErrNone
	}
	from, asked := max(in.From, 0), in.Call.Run.StartedAt
	*in = *g.Question
	in.From, in.Call = from, protocol.Call{Bundle: g.Bundle, Cluster: g.Cluster, Run: g.Run, Rules: g.Question.Call.Rules}
	in.Call.Run.StartedAt, in.Call.Leave = cmp.Or(g.Run.StartedAt, asked), protocol.Leave{Secret: g.Secret}
	return g.Stands(p)
}

// Preview returns what a question about a run's input is to plan for its approver: each change with its own marks.
func (g *Grant) Preview(call protocol.Call) protocol.PreviewInput {
	shown := protocol.Shown{Listed: math.MaxInt32 / 16}
	return protocol.PreviewInput{Call: call, Besides: g.Question.Besides, Redeploy: g.Question.Redeploy, Shown: shown}
}

// About has a question put to the input of a run, as that run would.
func (g *Grant) About(p *policy.Policy, run *Grant) error {
	asked := g.Question.Question
	if run.Input == nil || asked != protocol.QuestionPlan && asked != protocol.QuestionPreview {
		return ErrNone
	}
	if !p.Reaches(g.Who, run.Account) {
		return errOtherAccount
	}
	g.Bundle, g.Account, g.Question.Besides, g.Question.Redeploy = run.Bundle, run.Account, run.Input.Besides, run.Input.Redeploy
	g.Run.ID, g.Run.Stack, g.Run.Environment, g.Run.StartedAt = run.Run.ID, run.Run.Stack, run.Run.Environment, run.Started
	g.Question.Call.Rules = run.Input.Rules()
	return nil
}

// Follows returns an error if a purge needs approvals, and the destroy that it follows, which may be nil, has not had them.
func (g *Grant) Follows(p *policy.Policy, run *Grant) error {
	if p.Approvers(g.Stacks) == 0 {
		return nil
	}
	if run == nil || run.Input == nil || !run.Input.Purges || run.Who != g.Who || run.demanded(p) == 0 {
		return fault.Refusedf("the policy wants a purge to be approved, with its destroy")
	}
	g.Bundle, g.Run.Stack, g.Run.Environment = run.Bundle, run.Run.Stack, run.Run.Environment
	return run.Approved(p)
}

// check leaves only the ID of the schedule's workflow.
func (g *Grant) check(p *policy.Policy, in *protocol.DriftInput) error {
	id := in.Call.Run.ID
	if g.Schedule == nil || !strings.HasPrefix(id, g.Workflow) {
		return ErrNone
	}
	*in = protocol.DriftInput{Call: protocol.Call{Cluster: g.Cluster, Run: g.Run, Leave: protocol.Leave{Secret: g.Secret}}}
	in.Call.Run.ID = id
	for _, r := range g.Schedule.Releases {
		in.Releases = append(in.Releases, api.Release{Name: r.Name, Namespace: r.Namespace, StorageNamespace: r.StorageNamespace, Drift: r.Drift})
	}
	return g.Stands(p)
}
