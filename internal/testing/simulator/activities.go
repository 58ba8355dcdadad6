package simulator

import (
	"cmp"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// answer is what an activity finds on a cluster, and does there. It follows package batch.
func (w *world) answer(c *cluster, job model.Job) (out any, failure model.Ending) {
	switch job.Input.(type) {
	case protocol.None:
		return protocol.Worker{Version: protocol.Version}, failure
	case protocol.Execution:
		return nil, failure
	}
	job.Input = w.narrowed(c, job.Input)
	switch in := job.Input.(type) {
	case protocol.Announcement:
		return w.claim(c), failure
	case protocol.HolderInput:
		if c.Taken.has(w.now) {
			out = protocol.Holder{Execution: protocol.Execution{WorkflowID: in.WorkflowID, RunID: "older"}, Run: "older"}
		}
		return out, failure
	case protocol.HoldInput:
		return w.findHold(c, in), failure
	}
	if c.Down.has(w.now) || c.crashed(w.now) || c.Barred {
		return nil, outage
	}
	switch in := job.Input.(type) {
	case protocol.PreviewInput:
		return w.preview(c, in), failure
	case protocol.Call:
		return w.vet(c, in), failure
	case protocol.VerdictInput:
		return nil, w.recordVerdict(c, in)
	case protocol.UndoInput:
		w.recordRejection(c, in)
		return w.findUndoable(c, in), failure
	}
	switch in := job.Input.(protocol.CheckInput); job.Name {
	case protocol.FindUnchanged.Name:
		return w.findUnchanged(c, in), failure
	case protocol.FindUnverified.Name:
		return w.findUnverified(c, in)
	case protocol.Reserve.Name:
		return w.reserve(c, in), failure
	case protocol.Commit.Name:
		return w.commit(c, in), failure
	}
	return nil, failure
}

// partyOf returns the run as an activity knows it.
func (w *world) partyOf(run protocol.Run, rules protocol.Rules) ledger.Party {
	me := w.party
	me.Stamp, me.Provisional = run.Stamp, rules.Provisional
	return me
}

func (w *world) findHold(c *cluster, in protocol.HoldInput) (found protocol.HoldResult) {
	for _, node := range in.Nodes {
		if s := c.releases[node.ID]; s.resumes() {
			found.Resumes = append(found.Resumes, node.ID)
		} else if w.changes(s) || slices.Contains(in.Refused, node.ID) {
			found.Hold = w.hold(c)
		}
	}
	return found
}

// resumes reports whether a dead run has begun what this one asks for.
func (s *work) resumes() bool {
	mark := s.history.Newest().MarkOrEmpty()
	if mark.Verb == protocol.VerbUninstall {
		mark.Digest = ledger.Absent
	}
	return s.history.Newest().Open() && mark.Verb != protocol.VerbRollback && mark.Digest == digestOf(s.version)
}

// deletes reports whether a run that makes no revision would delete the claim.
func (w *world) deletes(s *work) bool {
	books := s.read(w.party)
	return books.Deletes() && (books.Due(s.history) || books.Last().State == ledger.Open && !books.Last().Undoes)
}

func (w *world) preview(c *cluster, in protocol.PreviewInput) (seen protocol.ClusterPreview) {
	seen.Passes = map[string]string{}
	for _, id := range c.where(c.ids, func(s *work) bool { return w.changes(s) || w.deletes(s) }) {
		if slices.Contains(in.Except, id) {
			continue
		}
		seen.Changes = append(seen.Changes, api.Change{Release: id, Action: "upgrade", To: c.mark(id)})
		seen.Marks, seen.Hold = append(seen.Marks, c.mark(id)), w.hold(c)
		if in.Passes && (in.Approves == nil || in.Approves([]string{c.mark(id)})) {
			seen.Passes[id] = c.mark(id)
		}
	}
	return seen
}

// asked returns what the run asks of a cluster.
func (w *world) asked(c *site) map[string]ledger.Asked {
	asked := map[string]ledger.Asked{}
	for _, i := range w.selected() {
		s, version := c.releases[releaseID(i)], w.Main.Version(i)
		asked[releaseID(i)] = ledger.Asked{Ledger: s.read(w.party), Digest: digestOf(version), Differs: !s.runs(version)}
	}
	return asked
}

func (w *world) vet(c *cluster, call protocol.Call) protocol.Vetted {
	found, asked := protocol.Vetted{Stamp: c.stamp}, w.asked(c.site)
	found.Refusals, found.Mended, found.Owes = ledger.Vet(asked, call.Rules.Whole)
	for _, one := range asked {
		found.Open = found.Open || one.HasOpen()
	}
	w.faulted = w.faulted || len(found.Refusals) > 0
	w.condemns = w.condemns || len(found.Refusals) > 0
	return found
}

func (w *world) findUnchanged(c *cluster, in protocol.CheckInput) protocol.CheckResult {
	found, me := protocol.CheckResult{Stamp: c.stamp, Unfrozen: in.Freezes && !c.Frozen.has(w.now)}, w.partyOf(in.Call.Run, in.Call.Rules)
	for _, id := range in.Releases {
		s := c.releases[id]
		books, newest := s.read(me), s.history.Newest()
		enters := books.Unjoined(me) || books.Awaited() || books.Due(s.history) || len(books.Against(digestOf(s.version))) > 0
		switch {
		case newest.Deployed() && newest.Mark == nil:
		case w.changes(s):
			found.Changed = append(found.Changed, id)
		case !enters && (!w.soaksItself(id) || books.Of(newest).Proof.Own):
			status := protocol.Node{ID: id}.Status()
			status.Phase, s.delivered = api.PhaseUnchanged, s.changed
			found.Unchanged = append(found.Unchanged, status)
		}
	}
	return found
}

func (w *world) soaksItself(id string) bool { return w.OwnSoak && id == releaseID(0) }

func (w *world) reserve(c *cluster, in protocol.CheckInput) protocol.Reserved {
	me, stamp := w.partyOf(in.Call.Run, in.Call.Rules), c.stamp
	me.Stamp = cmp.Or(me.Stamp, stamp)
	if len(in.Releases) == 0 {
		in.Releases = c.where(c.ids, w.changes)
	}
	for _, id := range in.Releases {
		s := c.releases[id]
		if len(s.history) > 0 || s.version != Absent && in.Stopped {
			s.reserved, s.reservedLate = true, s.had > w.number
			c.edit(s.stored, me, func(books *ledger.Ledger) { books.Await(me) })
		}
	}
	return protocol.Reserved{Stamp: stamp}
}

func (w *world) findUnverified(c *cluster, in protocol.CheckInput) (trial protocol.Trial, _ model.Ending) {
	trial = protocol.Trial{Wave: true, For: api.Duration(soakTime), Unknowns: 3}
	for _, id := range in.Releases {
		s := c.releases[id]
		books := s.read(w.party)
		if moved := books.Moved(w.id); moved != "" {
			return trial, model.Ending{Phase: api.PhaseSuperseded, Message: moved}
		}
		if entry, found := books.Unverified(s.history.Newest()); found {
			trial.Subjects = append(trial.Subjects, decide.SubjectOf(id, entry))
		}
	}
	return trial, model.Ending{}
}

func (w *world) recordVerdict(c *cluster, in protocol.VerdictInput) (failure model.Ending) {
	if in.Rejection != "" && protocol.AnyOpen(in.Subjects) {
		rejection := protocol.UndoInput{Scope: protocol.Scope{Run: w.id}}
		rejection.Call, rejection.Rejection = in.Call, in.Rejection
		w.recordRejection(c, rejection)
		w.condemn(c, c.ids)
	}
	if in.Rejection != "" {
		return failure
	}
	if failure = c.moved(in.Subjects); failure.Phase != "" {
		return failure
	}
	for _, subject := range in.Subjects {
		s := c.releases[subject.Release]
		c.edit(s.stored, w.party, func(books *ledger.Ledger) {
			if err := books.Pass(true); err != nil {
				failure, w.faulted, w.condemns = model.Ending{Phase: api.PhaseFailed, Reason: api.ReasonRejected, Message: err.Error()}, true, true
			}
		})
		s.passed = s.changed
	}
	return failure
}

func (w *world) recordRejection(c *cluster, in protocol.UndoInput) {
	if in.Rejection == "" {
		return
	}
	w.require(w.condemns, "%s rejects the input, and no soak has failed: %s", c.name, in.Rejection)
	rejections := ledger.Condemn(w.asked(c.site), in.Scope, in.Condemnation, w.party.Now)
	for _, id := range c.ids {
		if rejection, member := rejections[id]; member {
			c.edit(c.releases[id].stored, w.party, func(books *ledger.Ledger) { books.Reject(rejection, in.Scope, in.Remedy) })
		}
	}
}

func (w *world) findUndoable(c *cluster, in protocol.UndoInput) (all []protocol.Undoable) {
	for _, id := range in.Releases {
		if found := c.releases[id].undoable(id, in.Scope, w.partyOf(in.Call.Run, in.Call.Rules)); found.Release != "" {
			all = append(all, found)
		}
	}
	return all
}

func (w *world) commit(c *cluster, in protocol.CheckInput) (done protocol.Committed) {
	for _, id := range c.ids {
		done.Lost = cmp.Or(done.Lost, c.releases[id].read(w.party).Lost(w.id))
	}
	if done.Lost != "" || in.Confirms {
		return done
	}
	w.commits(c)
	for _, id := range c.ids {
		s, due := c.releases[id], false
		c.edit(s.stored, w.party, func(books *ledger.Ledger) {
			books.Commit(w.id)
			due = books.Last().By(w.id)
		})
		if due && (in.Exempt || w.hold(c).Why == "") {
			w.deleteLast(c, s.stored)
		}
	}
	return done
}

// deleteLast is as that of package steps.
func (w *world) deleteLast(c *cluster, s *stored) {
	books := s.read(w.party)
	if !books.Due(s.history) || books.Wanted(w.party) {
		return
	}
	gone := books.Last().Verb == protocol.VerbUninstall
	if books.Deletes() && s.claim != 0 && (gone || !HasClaim(s.live)) {
		w.losesClaim(c, s)
		s.claim = 0
	}
	c.edit(s, w.party, func(books *ledger.Ledger) { books.Left = nil })
	if gone {
		s.history = nil
		c.edit(s, w.party, func(*ledger.Ledger) {})
	}
}
