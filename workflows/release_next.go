package workflows

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// request is what a release's workflow was started for.
type request struct {
	goal   protocol.Goal
	target protocol.Target
	policy api.Policy
}

// intent is what one attempt is for.
type intent struct {
	lock protocol.LockStep
	// undoes is set for a rollback or an uninstall after a failure: it is how the workflow ends if that succeeds.
	undoes *ending
	// retries counts the revisions that the policy has tried anew.
	retries int
	// first is the failure that the policy has tried again after, if it has.
	first *result
	// failed is the last revision that this workflow has closed as failed.
	failed int
	// anew says that an operator has asked for the request once more, which lifts a cancellation.
	anew bool
}

// missed reports whether a retry has failed before it got a revision, as when the first try's hook still runs.
// The first try's revision is then still the one to remedy.
func (i intent) missed(r result) bool {
	return i.first != nil && i.undoes == nil && r.closed && r.verb == ""
}

// ending is a final phase and why.
type ending struct {
	phase   api.Phase
	message string
	// reason and step are those of a failure.
	reason api.Reason
	step   string
}

// result is how an attempt ended.
type result struct {
	ending
	// done says that it did what it was for, and decision what that was.
	done     bool
	decision protocol.Decision
	// closed says that the attempt was stopped or has failed, and that its revision, if any, is on record as failed.
	closed bool
	// verb is that of the revision, if it got one.
	verb protocol.Verb
	// failed is as in intent, with this attempt.
	failed int
	// order is what stopped the attempt, or ended the pause after it.
	order  *order
	paused bool
}

// sequel is what follows an attempt: another one, a pause, or else the end.
type sequel struct {
	intent *intent
	pause  bool
	ending ending
}

// next decides what follows an attempt. cancelled says that a cancellation has come, at whatever time.
func (q request) next(was intent, r result, cancelled bool) sequel {
	switch {
	case r.done:
		return sequel{ending: was.success(r.decision)}
	case !r.closed:
		return sequel{ending: was.after(r.ending)} // The revision stays as it is, for the next run.
	case r.decision.Work == protocol.WorkRemedy:
		return was.then(r, protocol.LockStep{Goal: r.decision.Remedy, IfBroken: true, Remedies: true}, &r.ending)
	case r.order != nil && !r.order.cancel:
		return q.obey(was, r)
	case r.paused:
		return sequel{ending: r.ending}
	case was.undoes != nil:
		return sequel{ending: was.after(r.ending)}
	}
	return q.byPolicy(was, r, cancelled)
}

func (i intent) success(decision protocol.Decision) ending {
	uninstalls := i.lock.Goal == protocol.GoalUninstall
	switch {
	case i.undoes != nil && uninstalls:
		return i.undoes.and("the release was uninstalled")
	case i.undoes != nil && decision.Work == protocol.WorkNone:
		return i.undoes.and("there was nothing to roll back")
	case i.undoes != nil:
		return i.undoes.and(fmt.Sprintf("rolled back to revision %d", decision.Source))
	case decision.Work == protocol.WorkNone, decision.Work == protocol.WorkCorrect, decision.Verb == protocol.VerbTest:
		return ending{phase: api.PhaseUnchanged, message: decision.Message}
	case uninstalls:
		return ending{phase: api.PhaseUninstalled, message: decision.Message}
	case decision.Verb == protocol.VerbRollback:
		message := fmt.Sprintf("rolled back from revision %d to revision %d; %s", decision.Revision-1, decision.Source, decision.Message)
		return ending{phase: api.PhaseDeployed, message: strings.TrimSuffix(message, "; ")}
	}
	return ending{phase: api.PhaseDeployed, message: decision.Message}
}

func (e ending) and(line string) ending {
	e.message += "\n" + line
	return e
}

// after keeps the first cause in view when undoing it goes wrong too.
func (i intent) after(end ending) ending {
	if i.undoes != nil {
		end.message = fmt.Sprintf("%s\nthe %s that followed did not finish: %s", i.undoes.message, i.lock.Goal, end.message)
	}
	return end
}

// isLast reports whether nothing will try again, and nobody be asked, if an open revision fails now.
func (q request) isLast(was intent, verb protocol.Verb) bool {
	return verb != "" && was.retries >= q.policy.Retries && q.onFailure(verb) != api.FailurePause
}

func (q request) onFailure(verb protocol.Verb) api.OnFailure {
	if verb == protocol.VerbInstall {
		return q.policy.OnInstallFailure
	}
	return q.policy.OnUpgradeFailure
}

// byPolicy follows a failure or a cancellation. Only a revision that this run has worked on is remedied.
func (q request) byPolicy(was intent, r result, cancelled bool) sequel {
	installs, upgrades := r.verb == protocol.VerbInstall, r.verb == protocol.VerbUpgrade
	onFailure, end := q.onFailure(r.verb), r.ending
	if first := was.first; first != nil && first.message != end.message {
		end = first.and("and after a retry: " + end.message)
		end.phase = r.phase
	}
	switch {
	case q.goal != protocol.GoalDeploy, !installs && !upgrades:
	case !cancelled && was.retries < q.policy.Retries:
		was.retries, was.first = was.retries+1, cmp.Or(was.first, &r)
		return was.then(r, protocol.LockStep{Goal: protocol.GoalDeploy, Redeploy: true}, nil)
	case onFailure == api.FailureRollback && upgrades:
		if end.phase == api.PhaseFailed {
			end.phase = api.PhaseRolledBack
		}
		return was.then(r, protocol.LockStep{Goal: protocol.GoalRollback, IfBroken: true, Remedies: true}, &end)
	case onFailure == api.FailureUninstall && installs:
		return was.then(r, protocol.LockStep{Goal: protocol.GoalUninstall}, &end)
	case onFailure == api.FailurePause && !cancelled:
		return sequel{pause: true}
	}
	return sequel{ending: end}
}

// obey carries out an operator's order.
func (q request) obey(was intent, r result) sequel {
	signal, end := r.order.signal, r.ending
	switch signal.Action {
	case api.ActionRollback:
		lock := forced(protocol.GoalRollback, signal)
		lock.IfBroken, lock.Remedies, end.phase = true, true, api.PhaseRolledBack
		return was.then(r, lock, &end)
	case api.ActionUninstall:
		end.phase = api.PhaseUninstalled
		return was.then(r, forced(protocol.GoalUninstall, signal), &end)
	case api.ActionRetry, api.ActionUnblock:
		lock := forced(q.goal, signal)
		lock.Target, lock.Redeploy, lock.ReplaceHooks = q.target, r.failed > 0, signal.Action == api.ActionRetry
		again := was.then(r, lock, nil)
		again.intent.anew, again.intent.first = true, nil
		return again
	}
	return sequel{ending: end}
}

func forced(goal protocol.Goal, signal api.Signal) protocol.LockStep {
	return protocol.LockStep{Goal: goal, Force: true, Asked: "asked " + protocol.Asker(signal)}
}

// then is another attempt, which leaves alone whatever has come since this workflow's own failed revision.
func (i intent) then(r result, lock protocol.LockStep, undoes *ending) sequel {
	if r.failed > 0 {
		lock.Expect = r.failed
	}
	return sequel{intent: &intent{lock: lock, undoes: undoes, retries: i.retries, first: i.first, failed: r.failed}}
}
