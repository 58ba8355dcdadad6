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
	r.orders.committed = was.Decision != nil || was.Failed > 0
	r.orders.reclaiming = was.Decision != nil && !was.Closed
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

// reclaim gives the first attempt after a restart the credit, or the blame, for a revision that it has found closed.
func (r *release) reclaim(first result) result {
	made := r.resumed().Decision
	switch {
	case !r.orders.reclaiming:
	case first.done:
		first.decision.Work, first.decision.Verb = protocol.WorkClaim, made.Verb
		first.decision.Revision, first.decision.Source, r.display.status.Revision = made.Revision, made.Source, made.Revision
		if trial := first.decision.Trial; trial != nil && made.Verb != protocol.VerbTest {
			trial.Subjects[0].Verb = made.Verb // Helm may have wiped the mark that says so.
		}
	case first.closed:
		first.verb, first.failed = made.Verb, made.Revision
	}
	r.orders.reclaiming = false
	return first
}
