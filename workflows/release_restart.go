package workflows

import (
	"cmp"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// resumed is zero unless the release was under way when its run was restarted.
func (r *release) resumed() protocol.Resumed { return *cmp.Or(r.in.Resumed, &protocol.Resumed{}) }

// recallIntent takes up the last attempt from before the restart.
func (r *release) recallIntent() {
	was := r.resumed()
	if was.Lock.Goal == "" {
		return
	}
	r.intent = intent{lock: was.Lock, retries: was.Retries, failed: was.Failed}
	r.chart, r.display.status.PreviousRevision, r.display.status.Revision = was.Chart, was.Previous, was.Failed
	if was.Lock.Goal != r.request.goal {
		undoes := ending{phase: api.PhaseFailed, message: cmp.Or(was.Failure, was.Lock.Asked), reason: was.Reason}
		switch {
		case was.Cancelled && !was.Lock.Force:
			undoes.phase = api.PhaseCancelled
		case was.Lock.Goal == protocol.GoalRollback:
			undoes.phase = api.PhaseRolledBack
		case was.Lock.Force:
			undoes.phase = api.PhaseUninstalled
		}
		r.intent.undoes = &undoes
	}
	if made := was.Decision; made != nil && !was.Closed {
		// Its revision may be finished, and is not to be made again.
		r.intent.lock.Redeploy, r.intent.lock.Expect, r.orders.reclaiming = false, 0, true
		if made.Verb == protocol.VerbRollback {
			r.intent.lock.Revision, r.intent.lock.Expect = made.Source, made.Revision
		} else if was.Lock.Goal == protocol.GoalDeploy {
			r.intent.lock.Continues = made.Revision
		}
	}
}

// recall returns the result of that attempt, if it had closed its revision.
func (r *release) recall() (_ result, closed bool) {
	was := r.resumed()
	last := result{closed: true, failed: was.Failed, order: r.orders.pending}
	last.ending = ending{phase: api.PhaseFailed, message: was.Failure, reason: was.Reason}
	if was.Decision != nil {
		last.verb, r.display.status.Chart = was.Decision.Verb, was.Chart.String()
	}
	if was.Closed && last.order != nil {
		last.phase, r.orders.pending = last.order.ending().phase, nil
	}
	return last, was.Closed
}

// reclaim gives the first attempt after a restart the credit for a revision that it has found finished.
func (r *release) reclaim(first result) result {
	if made := r.resumed().Decision; r.orders.reclaiming && first.done {
		first.decision.Work, first.decision.Verb = protocol.WorkClaim, made.Verb
		first.decision.Revision, first.decision.Source = made.Revision, made.Source
		r.display.status.Revision = made.Revision
	}
	r.orders.reclaiming = false
	return first
}
