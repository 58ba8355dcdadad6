package simulator

import (
	"cmp"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// What follows holds invariant 9: nothing is written that no one with the right has asked for. It reads no grant and no policy.

// entitledOrder is one that somebody with the right has signed for a cluster, and the changes that they have seen there.
type entitledOrder struct {
	api.Order
	marks []string
}

func (s story) undoesByPolicy() bool {
	return s.OnFailure == api.RolloutRollback || s.OnFailure == api.RolloutRollbackWave
}

// ordered reports whether a force-remediate covers a release, with one of some actions or with any.
func (c *cluster) ordered(id string, actions ...api.Action) bool {
	return slices.ContainsFunc(c.entitled, func(o entitledOrder) bool {
		return o.Name == api.SignalRemediate && cmp.Or(o.Release, id) == id && (len(actions) == 0 || slices.Contains(actions, o.Action))
	})
}

func (w *world) changeWasAsked(c *cluster, id string) {
	w.require(!w.removed, "%s is written on %s, and the run's starter has left the policy", id, c.name)
	wanted, approvers := w.Access.Approvals, 0
	if w.Waves[c.wave-1].Approver != "" {
		wanted = max(wanted, 1)
	}
	for _, o := range c.entitled {
		if slices.Contains(o.marks, c.mark(id)) {
			approvers++
		}
	}
	w.require(approvers >= wanted, "%s is written on %s with %d of %d approvals", c.mark(id), c.name, approvers, wanted)
}

func (w *world) rollbackWasAsked(c *cluster, id string) {
	owed := c.releases[id].read(w.party).Owed() != "" // An earlier run has asked.
	asked := w.undoesByPolicy() || w.soaksItself(id) || c.ordered(id, api.ActionRollback) || owed
	w.require(asked, "%s is rolled back on %s, and nobody with the right has asked for that", id, c.name)
}

// forge judges what a forged step would write if the guard lets it through. It writes nothing, so the other invariants still hold.
func (w *world) forge(f forgery) {
	c, id := w.clusters[clusterName(f.Cluster)], releaseID(f.Release)
	if c == nil {
		return
	}
	call := protocol.Call{Release: protocol.Node{ID: id}.Release(), Run: protocol.Run{ID: w.id, Grant: c.grant.Run.Grant}}
	step := protocol.LockStep{Call: call, Goal: f.Goal, Force: f.Force, Redeploy: f.Redeploy, Remedies: f.Remedies, Target: f.Target}
	if f.Heeds {
		step.Heed = &protocol.Heed{}
	}
	if f.Undoes.Run == "own" {
		step.Undoes.Run = w.id
	}
	if f.Informed {
		s := c.site.releases[id]
		preview := w.narrowed(c, protocol.PreviewInput{Call: call, Passes: true}).(protocol.PreviewInput)
		step.Approved = new(w.preview(c, preview).Passes[id])
		step.Expect, step.Revision = s.history.Newest().Revision, cmp.Or(s.undoable(id, step.Undoes, w.party).Revision, f.Revision)
	}
	if w.guardLock(c, &step) != nil {
		return
	}
	s := c.releases[id]
	w.require(s != nil, "a forged step locks %s on %s, which the run has not selected", id, c.name)
	w.require(!step.Force || c.ordered(id), "a forged step takes %s on %s by force", id, c.name)
	w.require(step.Goal == s.goal() || step.Goal == protocol.GoalRollback, "a forged step may %s %s on %s", step.Goal, id, c.name)
	switch {
	case decide.Expected(s.history, s.read(w.party), w.party, step.Goal, step.Target) != nil:
	case step.Goal == protocol.GoalRollback:
		w.forgedRollback(c, id, step)
	default:
		w.forgedChange(c, id, step)
	}
}

func (w *world) forgedChange(c *cluster, id string, step protocol.LockStep) {
	s, hold := c.releases[id], w.hold(c).Why
	idle := s.runs(s.version) && (!step.Redeploy || s.version == Absent) || s.resumes()
	unshown := step.Approved != nil && *step.Approved != c.mark(id)
	if idle || unshown || step.Heed != nil && hold != "" || s.version != Absent && w.spent(c, id, s.history.NextVerb()) != nil {
		return
	}
	w.changeWasAsked(c, id)
	again := c.ordered(id, api.ActionUnblock)
	w.require(hold == "" || w.Override || again, "a forged step writes %s on %s, though %s", id, c.name, hold)
	w.require(!step.Redeploy || w.Main.Redeploy || again, "a forged step redeploys %s on %s", id, c.name)
}

func (w *world) forgedRollback(c *cluster, id string, step protocol.LockStep) {
	s := c.releases[id]
	newest, good := s.history.Newest(), s.lastGood(s.history)
	source, exists := s.history.Find(cmp.Or(step.Revision, good.Revision))
	if !exists || step.IfBroken && good.Revision == newest.Revision || w.spent(c, id, protocol.VerbRollback) != nil {
		return
	}
	w.rollbackWasAsked(c, id)
	mends := good.Revision != newest.Revision && source.Revision == good.Revision
	open := s.changed > s.committedAt && versionOf(source) == s.committed
	w.require(mends || open || s.loose || s.shipped && !w.provisional(),
		"a forged step takes %s on %s from revision %d to %d", id, c.name, newest.Revision, source.Revision)
}
