package simulator

import (
	"cmp"

	helm "helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// What follows stands in for package steps. It writes the records, and asks the ledger and package decide as they do.

var theClaim = ledger.Object{Kind: "PersistentVolumeClaim", Name: "data"}

func (r *release) edit(change func(*ledger.Ledger)) { r.cluster.edit(r.stored, r.me, change) }

func (r *release) unlock() { r.edit(func(*ledger.Ledger) {}) }

// signed is the run with a stamp, which it takes now if it has none.
func (r *release) signed() ledger.Party {
	me := r.me
	me.Stamp = cmp.Or(me.Stamp, r.books.Stamp)
	return me
}

func (r *release) join() {
	r.edit(func(books *ledger.Ledger) {
		books.Join(r.signed())
		books.Have(r.signed())
	})
	r.has(r)
}

func (r *release) lock() {
	c := r.cluster
	switch {
	case c.Barred:
		r.end(api.PhaseFailed, api.ReasonAccess, "the login is refused")
		return
	case c.Down.has(r.now):
		r.end(outage.Phase, "", outage.Message)
		return
	case c.crashed(r.now):
		r.after(c.failedAt.Add(crashTime), r.lock)
		return
	}
	c.stamp++
	r.books.Stamp = c.stamp // It has taken the Lease.
	switch {
	case r.undoes:
		r.lockForRollback()
	case !r.mayLock():
	case r.in.Resumed != nil && r.in.Resumed.Decision != nil:
		r.resume()
	default:
		r.lockForChange()
	}
}

// resume follows a restart.
func (r *release) resume() {
	newest := r.history.Newest()
	mark := newest.MarkOrEmpty()
	r.writing = true
	switch {
	case mark.Owner.Run != r.id && !r.runs(r.version):
		r.end(api.PhaseSuperseded, "", "somebody has changed it")
	case mark.Verb == protocol.VerbRollback && mark.Owner.Run == r.id:
		r.remedy(r.remedied)
	case newest.Status == helm.StatusFailed:
		r.fail()
	case newest.Open():
		r.finish()
	default:
		r.soakItself(api.PhaseDeployed)
	}
}

func (r *release) lockForChange() {
	books, digest, newest := r.read(r.me), digestOf(r.version), r.history.Newest()
	_, mended, _ := ledger.Vet(r.asked(r.cluster.site), r.in.Rules.Whole)
	rejections := ledger.Unlifted(ledger.Unlifted(books.Against(digest), r.in.Rules.Mended), mended)
	situation := decide.Situation{History: r.history, Newer: books.Overtaken(r.me)}
	standing := decide.Deploy(situation, decide.Input{Digest: digest, Redeploy: r.in.Redeploy}).Standing
	if r.version == Absent && (len(r.history) == 0 || newest.MarkOrEmpty().Verb == protocol.VerbUninstall) {
		standing = decide.Clear
	}
	changes := r.changes(r.work) && !r.resumes()
	unshown := r.in.Approved != nil && *r.in.Approved != r.cluster.mark(r.in.ID()) && newest.MarkOrEmpty().Owner.Run != r.id
	switch {
	case len(rejections) > 0 && !r.in.Redeploy && (r.version != Absent || len(r.history) > 0):
		r.condemns = true
		r.refuse(books, rejections[0])
	case standing == decide.Overtaken:
		r.end(api.PhaseSuperseded, "", "a newer run has had it")
	case changes && !r.in.Exempt && r.hold(r.cluster).Why != "":
		r.end(api.PhaseCancelled, api.ReasonHeld, "held")
	case unshown && (r.changes(r.work) || r.deletes(r.work)):
		r.end(api.PhaseCancelled, api.ReasonHeld, "not shown")
	default:
		if books.Tries(digest) && !r.in.Redeploy {
			r.edit((*ledger.Ledger).TryAgain)
			r.acquit(r.cluster, r.in.ID())
		}
		if changes || r.resumes() {
			r.begin()
		} else {
			r.keep()
		}
	}
}

func (r *release) refuse(books *ledger.Ledger, rejection ledger.Rejection) {
	if books.Owed() == protocol.GoalRollback && r.version != Absent {
		r.remedy(api.ReasonRejected)
	} else {
		r.end(api.PhaseFailed, api.ReasonRejected, rejection.Refusal().Error())
	}
}

// keep is for a release that has its input.
func (r *release) keep() {
	if len(r.history) > 0 || r.books.Awaited() {
		r.join()
	}
	r.delivered = r.changed
	if !r.me.Provisional {
		r.stored.commit(r.version, r.delivered)
	}
	if r.in.Exempt || r.hold(r.cluster).Why == "" {
		r.deleteLast(r.cluster, r.stored)
	}
	r.soakItself(api.PhaseUnchanged)
}

func (r *release) begin() {
	owner, resumes := record.Owner{Turn: r.signed().Turn}, r.resumes()
	if !resumes {
		r.writes(r)
		r.guardChange()
		r.close(record.ReachAll)
	}
	switch newest := r.history.Newest(); {
	case resumes:
		r.mark(newest.Status, func(mark *record.Mark) { mark.Owner = owner })
	case r.version == Absent:
		r.changed++
		r.mark(helm.StatusUninstalling, func(mark *record.Mark) {
			mark.Owner = owner
			mark.BeginUninstall(newest.Status)
		})
	default:
		r.stored.begin(r.version, &record.Mark{Owner: owner, Run: r.id, Verb: r.history.NextVerb(), Digest: digestOf(r.version)})
	}
	if r.me.Provisional || resumes || r.version == Absent {
		r.join()
	}
	r.has(r)
	r.shipped, r.writing = true, true
	r.after(r.delay(20), r.finish)
}

// close ends an open revision as failed.
func (r *release) close(reach record.Reach) {
	if r.history.Newest().Open() {
		r.mark(helm.StatusFailed, func(mark *record.Mark) { mark.Reach = reach })
		r.unlock()
		r.loose = r.loose || !r.me.Provisional && !r.undoes
	}
}

func (r *release) finish() {
	switch {
	case r.fate == terminated:
		r.end("", "", "")
	case r.version == Absent:
		r.uninstall()
	case r.fate == failsEarly:
		r.close(record.ReachNothing)
		r.fail()
	case r.fate == fails || r.fate == pauses:
		r.apply()
		r.close("")
		r.fail()
	default:
		r.cluster.finishRevision(r.stored, r.me)
		r.delivered = r.changed
		if !r.me.Provisional {
			r.stored.commit(r.version, r.delivered)
		}
		r.deleteLast(r.cluster, r.stored)
		r.soakItself(api.PhaseDeployed)
	}
}

func (r *release) fail() {
	fail := func() { r.end(api.PhaseFailed, api.ReasonHook, "the migration of "+r.in.ID()+" has failed") }
	switch {
	case r.soaksItself(r.in.ID()) && r.history.Newest().MarkOrEmpty().Verb == protocol.VerbUpgrade && r.fate != pauses:
		r.remedy(api.ReasonRefused)
	case r.fate == pauses:
		r.tell(protocol.Note{Phase: api.PhasePaused, Message: "paused after a failure", Waits: true})
		r.after(r.now.Add(pauseTime), fail)
	default:
		fail()
	}
}

func (r *release) tell(note protocol.Note) {
	note.Release = r.in.ID()
	r.send(r.sent, protocol.NoteSignal.To(protocol.Execution{WorkflowID: r.parent.id}, note))
}

func (r *release) uninstall() {
	owns := r.ownsClaim(r.history.Reinstated())
	r.live, r.delivered = Absent, r.changed
	r.mark(helm.StatusUninstalled, func(*record.Mark) {})
	r.edit(func(books *ledger.Ledger) {
		if books.Left = nil; owns {
			books.Left = []ledger.Object{theClaim}
		}
	})
	if !r.me.Provisional {
		r.stored.commit(Absent, r.delivered)
	}
	r.deleteLast(r.cluster, r.stored)
	r.end(api.PhaseUninstalled, "", "")
}

// soakItself ends a release that has its input, once any soak of its own has.
func (r *release) soakItself(success api.Phase) {
	entry := r.read(r.me).Of(r.history.Newest())
	switch {
	case !r.soaksItself(r.in.ID()) || entry.Proof.Own:
		r.end(success, "", "")
	case r.fate != failsItsSoak && entry.Proof.Rejection == "":
		r.edit(func(books *ledger.Ledger) { r.require(books.Pass(false) == nil, "a pass meets a rejection") })
		r.end(success, "", "")
	case entry.State != ledger.Open:
		r.condemns = true
		r.end(api.PhaseFailed, api.ReasonSoak, "its own soak has failed")
	default:
		r.condemns, r.faulted = true, true
		r.tell(protocol.Note{Phase: api.PhaseProgressing, Message: "its own soak has failed", Rejected: true})
		remedy := decide.Remedy(api.Policy{OnUpgradeFailure: api.FailureRollback}, entry.Verb)
		rejection := ledger.Rejection{Digest: entry.Digest, Revision: entry.Revision, Why: "its own soak", Run: r.id, At: r.me.Now}
		r.edit(func(books *ledger.Ledger) { books.Reject(rejection, protocol.Scope{Run: r.id}, remedy) })
		r.condemn(r.cluster, []string{r.in.ID()})
		if remedy == "" {
			r.end(api.PhaseFailed, api.ReasonSoak, "its own soak has failed")
		} else {
			r.remedy(api.ReasonSoak)
		}
	}
}

// remedy rolls the release back to its last good revision.
func (r *release) remedy(reason api.Reason) {
	r.writing, r.faulted, r.remedied = true, true, reason
	if newest := r.history.Newest(); !newest.Open() || newest.Mark.Verb != protocol.VerbRollback {
		r.close(record.ReachAll)
		good := r.lastGood(r.history)
		if good.Revision == 0 || good.Revision == r.history.Newest().Revision {
			r.end(api.PhaseFailed, reason, "it has failed, and nothing is rolled back")
			return
		}
		r.guardRollback(true)
		r.cluster.beginRollback(r.stored, r.signed(), good)
	}
	r.dead = r.Main.Mishap == KilledInRemedy && reason == api.ReasonSoak
	r.after(r.delay(10), func() {
		r.cluster.finishRollback(r.stored, r.me)
		r.undone = true
		r.end(api.PhaseRolledBack, reason, "it has failed, and is rolled back")
	})
}

func (r *release) lockForRollback() {
	target, newest := r.in.Target, r.history.Newest()
	source, exists := r.history.Find(target.Revision)
	begun := newest.Mark != nil && newest.Mark.Undoes && decide.RollsBackTo(*newest.Mark, target.Revision)
	switch {
	case r.in.Resumed != nil && r.in.Resumed.Decision == nil && !exists:
		r.in.Target = r.stored.undoable(r.in.ID(), r.parent.stack.Undo.Scope, r.party).Target // Its history has it.
		r.in.Resumed = nil
		r.lockForRollback()
		return
	case begun && newest.Deployed():
		r.end(api.PhaseUnchanged, "", "already rolled back")
		return
	case begun && newest.Open():
	case !exists || decide.Expected(r.history, r.read(r.me), r.me, protocol.GoalRollback, target) != nil:
		r.end(api.PhaseSuperseded, "", "somebody has changed it")
		return
	case !r.mayLock():
		return
	default:
		r.rollsBack(r, versionOf(source))
		r.guardRollback(false)
		r.close(record.ReachAll)
		r.cluster.beginRollback(r.stored, r.signed(), source)
	}
	r.writing, r.dead = true, r.Main.Mishap == KilledInUndoing
	r.after(r.delay(10), func() {
		if r.fate == staysPut {
			r.close("")
			r.end(api.PhaseFailed, api.ReasonHook, "the rollback of "+r.in.ID()+" was refused")
			return
		}
		r.cluster.finishRollback(r.stored, r.me)
		r.undone = true
		if !r.provisional() {
			r.commitLoosely()
		}
		r.end(api.PhaseDeployed, "", "rolled back")
	})
}

func (c *site) beginRollback(s *stored, me ledger.Party, source record.Head) {
	mark := &record.Mark{Owner: record.Owner{Turn: me.Turn}, Run: me.Run, Verb: protocol.VerbRollback, Undoes: true, Source: source.Revision}
	mark.Digest = source.MarkOrEmpty().Digest
	s.begin(versionOf(source), mark)
	s.history[len(s.history)-1].Status = helm.StatusPendingRollback
}

func (c *site) finishRollback(s *stored, me ledger.Party) {
	c.finishRevision(s, me)
	s.rolledBack()
}

func (c *site) finishRevision(s *stored, me ledger.Party) {
	drops := s.apply()
	if drops != s.books.Deletes() {
		c.stamp++
		s.books.Left, s.books.Stamp = nil, c.stamp
	}
	if drops {
		s.books.Left = []ledger.Object{theClaim}
	}
	s.deployed(s.read(me).Bad)
	c.edit(s, me, func(*ledger.Ledger) {})
}
