package model

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	defaultApprovalTimeout = 24 * time.Hour
	// repeatWindow is how long an approval that names no wave counts as the last one sent twice.
	repeatWindow = 5 * time.Second
	// gatherTime lets the clusters that wake together ask together.
	gatherTime = 2 * time.Second
)

// AwaitsMore is in the answer to an approval that is not the last which its wave needs.
const AwaitsMore = "waits for more approvals"

// Question is how the wave under way stands with its approver. Each cluster's input has what was shown of it.
type Question struct {
	// Asked counts the times that it has asked. AnswerBy is set while it waits for the answer.
	Asked    int
	AnswerBy time.Time
	// Approvers are those who have approved what it shows now.
	Approvers []string `json:",omitempty"`
	// Hold keeps the approved wave from starting, on the cluster at the position HeldOn.
	Hold   protocol.Hold
	HeldOn int
	// AskAt is set while clusters that have begun gather to ask again. Refusal says why the wave goes no further.
	AskAt   time.Time
	Refusal string
}

func (r *Rollout) approvalTimeout() time.Duration {
	return cmp.Or(time.Duration(r.ApprovalTimeout), defaultApprovalTimeout)
}

func (r *Rollout) approved() bool { return r.Verdicts[r.wave().Number].Name == api.SignalApprove }

// refusal says why the wave may not go on, if its approver has said no or has not answered in time.
func (r *Rollout) refusal() string {
	number := r.wave().Number
	switch verdict := r.Verdicts[number]; {
	case verdict.Name == api.SignalReject:
		return fmt.Sprintf("wave %d was rejected %s", number, protocol.Asker(verdict.Signal))
	case !r.approved() && r.due(r.Question.AnswerBy):
		return fmt.Sprintf("wave %d was not approved within %s", number, r.approvalTimeout())
	}
	return ""
}

// seekApproval shows what the wave would do, and lets it start once that is approved and still true.
func (r *Rollout) seekApproval() {
	switch {
	case r.Cancel != nil || r.halted() || len(r.pending()) == 0:
		r.stopAsking() // None of its clusters will start, whatever an approver says.
	case r.refusal() != "":
		r.finish(Ending{Phase: api.PhaseCancelled, Message: r.refusal()})
	case r.approved() && r.Question.Asked == 0:
		r.startWave() // It was approved ahead of time, whatever it will do.
	case r.approved() && r.Stage == StageAsking, r.Stage == StageHeld && r.Members[r.Question.HeldOn].State == MemberDone:
		r.preview()
	case r.Stage == StagePreviewing && !r.visiting():
		r.judgePreview()
	}
}

func (r *Rollout) preview() {
	r.Question.AnswerBy = time.Time{}
	r.visit(r.pending())
	r.goTo(StagePreviewing)
}

func (r *Rollout) judgePreview() {
	members := r.pending()
	r.completePreviews(members)
	unshown := func(m *Member) bool { return m.input.Shown == nil || !m.input.Shown.Covers(m.Preview.Marks) }
	changes := func(m *Member) bool { return len(m.Preview.Changes) > 0 }
	switch hold := r.Question.Hold; {
	case hold.Ends(r.Restraint):
		message := fmt.Sprintf("wave %d may not start: %s", r.wave().Number, heldBy(hold))
		for _, m := range members {
			r.drop(m, Ending{Phase: api.PhaseCancelled, Message: message, Reason: api.ReasonHeld})
		}
		r.finish(Ending{Phase: api.PhaseCancelled, Message: message})
	case !r.approved() && r.SkipUnchanged && !slices.ContainsFunc(members, changes):
		r.show(members)
		r.startWave()
		r.News = fmt.Sprintf("wave %d has nothing to do, and needs no approval", r.wave().Number)
	case !r.approved() || slices.ContainsFunc(members, unshown):
		r.ask(members)
		r.goTo(StageAsking)
	case hold.Why != "":
		r.goTo(StageHeld)
	default:
		r.startWave()
	}
	for _, m := range members {
		m.Preview = nil
	}
}

func (r *Rollout) stopAsking() {
	r.Question.AnswerBy = time.Time{}
	for _, m := range r.ofWave() {
		m.Due, m.Preview = false, nil
	}
	r.goTo(StageDeploying)
}

func (r *Rollout) startWave() {
	r.stopAsking()
	if verdict := r.Verdicts[r.wave().Number]; r.approved() {
		r.News = approvedBy(verdict)
		for _, m := range r.pending() {
			m.input.Orders = []api.Order{verdict}
		}
	}
}

func approvedBy(verdict api.Order) string {
	return fmt.Sprintf("wave %d approved %s", verdict.Wave, protocol.Asker(verdict.Signal))
}

// ask shows the clusters' previews, and takes back any approval so far.
func (r *Rollout) ask(members []*Member) {
	approval := r.show(members)
	approval.Wave, approval.Preview, approval.Until = r.wave().Number, 1, r.Now.Add(r.approvalTimeout())
	if r.Approval != nil && r.Approval.Wave == approval.Wave {
		approval.Preview = r.Approval.Preview + 1
	}
	approval.Approvers, r.Question.Approvers = r.wave().Approvers, nil
	r.Question.Asked++
	r.Questions++
	r.Question.AnswerBy, r.Notice, r.News = approval.Until, "", ""
	delete(r.Verdicts, approval.Wave)
	r.record(protocol.Journal{Approval: &approval})

	news := protocol.News{Event: api.EventApproval, Approval: &approval}
	news.Summary = fmt.Sprintf("waits for the approval of wave %d", approval.Wave)
	if r.Question.Asked > 1 {
		news.Summary = fmt.Sprintf("asks again for the approval of wave %d, which would now do something else", approval.Wave)
	}
	news.Next = fmt.Sprintf("helmflow approve %s", r.Run.ID)
	r.notify(news)
}

// ApproveSignal is the name of the signal that approves just what a wave has shown.
func ApproveSignal(shown *api.Approval) string {
	name := fmt.Sprint("approve-wave-", shown.Wave)
	if shown.Preview > 1 {
		name += fmt.Sprint("-showing-", shown.Preview)
	}
	return name
}

// askMidWave asks for the Stacks that have waited, and would now do more than was shown. Only they wait for the answer.
func (r *Rollout) askMidWave() {
	q := &r.Question
	asking := filter(r.Members, func(m *Member) bool { return m.Asks })
	if !q.AnswerBy.IsZero() && (len(asking) == 0 || r.approved() || r.refusal() != "") {
		q.Refusal = r.refusal()
		q.AnswerBy, r.News, r.moved = time.Time{}, q.Refusal, true
		if r.approved() {
			r.News = approvedBy(r.Verdicts[r.wave().Number])
		}
		r.consent(asking)
	}
	waiting := filter(r.in(MemberRunning), func(m *Member) bool { return m.Preview != nil })
	switch {
	case len(waiting) == 0 || !q.AnswerBy.IsZero() || r.Cancel != nil || r.Undoing.Policy != "":
		q.AskAt = time.Time{}
	case q.Refusal != "":
		r.consent(waiting)
	case q.AskAt.IsZero():
		q.AskAt = r.Now.Add(gatherTime)
	case r.due(q.AskAt):
		q.AskAt, q.Asked = time.Time{}, max(q.Asked, 1)
		r.ask(waiting)
		for _, m := range waiting {
			m.Asks, m.Preview = true, nil
		}
	}
}

func (r *Rollout) consent(members []*Member) {
	for _, m := range members {
		answer := protocol.Consent{Refusal: r.Question.Refusal}
		if answer.Refusal == "" {
			answer.Marks, answer.Order = m.input.Shown.Marks, r.Verdicts[m.Status.Wave]
		}
		m.Asks, m.Preview = false, nil
		r.send(protocol.ConsentSignal.To(m.Execution, answer))
	}
}

// seeksApproval reports whether the wave under way can still be approved or rejected.
func (r *Rollout) seeksApproval() bool {
	return r.Stage == StagePreviewing || r.Stage == StageAsking || r.Stage == StageHeld || !r.Question.AnswerBy.IsZero()
}

// aimAtWave fills in the wave that an approval or a rejection is for, and reports whether that has begun.
func (r *Rollout) aimAtWave(o *Order) (begun bool, _ error) {
	now := r.wave().Number
	if o.Wave == 0 && !r.seeksApproval() {
		return false, errors.New("no wave waits for approval")
	}
	o.Wave = cmp.Or(o.Wave, now)
	if !slices.ContainsFunc(r.Waves, func(w protocol.Wave) bool { return w.Number == o.Wave && w.NeedsApproval }) {
		return false, fmt.Errorf("wave %d needs no approval", o.Wave)
	}
	return o.Wave < now || o.Wave == now && r.Stage != StageVetting && !r.seeksApproval() || r.Undoing.Policy != "", nil
}

func (r *Rollout) approve(o *Order) (string, error) {
	if o.Wave == 0 && o.Preview == 0 && o.ByHand && r.Questions > 1 && !r.Question.AnswerBy.IsZero() {
		return "", fmt.Errorf("it may be meant for what the run has asked before: look again, and send %s", ApproveSignal(r.Approval))
	}
	if o.Wave == 0 && r.Now.Sub(r.ApprovedAt) < repeatWindow {
		return `it counts as the last approval sent twice; for the next wave, write {"wave": NUMBER}`, nil
	}
	begun, err := r.aimAtWave(o)
	shows := o.Wave == r.wave().Number && !r.Question.AnswerBy.IsZero()
	switch verdict := r.Verdicts[o.Wave].Name; {
	case err != nil:
		return "", err
	case verdict == api.SignalReject:
		return "", fmt.Errorf("wave %d has been rejected", o.Wave)
	case verdict == api.SignalApprove:
		return fmt.Sprintf("wave %d has been approved already", o.Wave), nil
	case begun:
		return fmt.Sprintf("wave %d waits for no approval any more", o.Wave), nil
	case o.Preview != 0 && (r.Approval == nil || r.Approval.Wave != o.Wave):
		return "", fmt.Errorf("wave %d has not asked yet", o.Wave)
	case o.Preview != 0 && (!shows || o.Preview != r.Approval.Preview), !shows && r.Approval != nil && r.Approval.Wave == o.Wave:
		return "", fmt.Errorf("wave %d would now do something that was not shown: look again", o.Wave)
	case !shows && r.Run.Guarded:
		return "", fmt.Errorf("wave %d has not asked yet, and under a policy an approval holds only for what was shown", o.Wave)
	}
	verdict := OnRecord(o.Order)
	if wanted := r.wave().Approvers; wanted > 1 {
		if !slices.Contains(r.Question.Approvers, o.By) {
			r.Question.Approvers = append(r.Question.Approvers, o.By)
		}
		if has := len(r.Question.Approvers); has < wanted {
			return fmt.Sprintf("wave %d %s: it has %d of %d", o.Wave, AwaitsMore, has, wanted), nil
		}
		verdict.By = strings.Join(r.Question.Approvers, " and ")
	}
	o.Answer = fmt.Sprintf("wave %d may go on", o.Wave)
	if !shows {
		o.Answer += ", whatever it will do"
	}
	verdict.Answer = o.Answer
	r.Verdicts[o.Wave], r.ApprovedAt = verdict, r.Now
	return o.Answer, nil
}

// reject also takes an approval back, as long as the wave has not begun.
func (r *Rollout) reject(o *Order) (string, error) {
	begun, err := r.aimAtWave(o)
	switch {
	case err != nil:
		return "", err
	case r.Verdicts[o.Wave].Name == api.SignalReject:
		return fmt.Sprintf("wave %d has been rejected already", o.Wave), nil
	case begun:
		return "", fmt.Errorf("wave %d has begun: cancel stops it", o.Wave)
	}
	r.Verdicts[o.Wave] = OnRecord(o.Order)
	if o.Wave == r.wave().Number && r.Stage == StageDeploying {
		return fmt.Sprintf("wave %d goes no further; what has started finishes", o.Wave), nil
	}
	return fmt.Sprintf("the run ends before wave %d", o.Wave), nil
}
