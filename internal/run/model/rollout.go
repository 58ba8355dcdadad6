package model

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Advance is the life of a Rollout. It goes as far as the events so far allow.
func (r *Rollout) Advance(now time.Time) {
	r.Now = now
	r.proceed()
	if r.Regaining && r.hasRegained() {
		r.Regaining = false
		r.proceed()
	}
	r.report()
}

func (r *Rollout) proceed() {
	if len(r.in(MemberStarting)) == 0 {
		r.judgeQueued(func(o *Order) (string, error) { return kindOf(o).Rollout(r, o) }, r.putsOff)
	}
	r.endUnansweredPause()
	for r.moved = true; r.moved; {
		r.moved = false
		r.step()
	}
	r.probe()
	r.reserveClusters()
}

func (r *Rollout) step() {
	switch r.Stage {
	case StageVetting:
		if !r.visiting() {
			r.refuseRejected()
			r.enterWave()
		}
	case StagePreviewing, StageAsking, StageHeld:
		r.seekApproval()
	case StageDeploying:
		r.startClusters()
		r.askMidWave()
		if r.waveIsOver() {
			r.leaveWave()
		}
	case StageRejecting:
		if !r.visiting() && r.Undoing.Policy == "" {
			r.finish(r.Ending)
		} else if !r.visiting() {
			r.undoWaves()
		}
	case StageCommitting:
		r.watchCommit()
	case StageUndoing:
		r.admitUndoings()
		r.startClusters()
		if r.waveIsOver() {
			r.leaveUndoneWave()
		}
	}
}

// Tasks returns what the Rollout waits for.
func (r *Rollout) Tasks() []Task {
	tasks := slices.Concat(r.clusterTasks(), r.probeTasks(), r.reserveTasks())
	tasks = r.sleep(tasks, r.Budget.Until, r.Question.AskAt, r.Question.AnswerBy)
	switch r.Stage {
	case StageVetting:
		return append(r.sleep(tasks, r.slowToVetAt()), r.visits(protocol.Vet.Name, r.vet)...)
	case StagePreviewing:
		return append(tasks, r.visits(protocol.Preview.Name, r.previewCluster)...)
	case StageHeld:
		watch := r.Members[r.Question.HeldOn].task(protocol.FindHold.Name, r.watchHold)
		return append(tasks, r.outwait(r.Question.Hold, watch)...)
	case StageRejecting:
		return append(tasks, r.visits(protocol.RecordRejection.Name, r.recordRejection)...)
	case StageCommitting:
		if r.Confirming {
			return append(tasks, r.visits("confirm", r.commit)...)
		}
		return append(tasks, r.visits(protocol.Commit.Name, r.commit)...)
	case StageEnding:
		return nil
	}
	return tasks
}

// The stages of a Rollout, in their order. Each wave goes through those from previewing to deploying.
// After the last, a run that has succeeded goes through StageCommitting.
const (
	StageVetting    Stage = "vetting"
	StagePreviewing Stage = "previewing"
	StageAsking     Stage = "asking"
	// StageHeld keeps an approved wave from its Stacks, so that it is previewed once more when it may start.
	StageHeld      Stage = "held"
	StageDeploying Stage = "deploying"
	StageRejecting Stage = "rejecting"
	StageUndoing   Stage = "undoing"
)

// Rollout runs a Stack on each cluster, wave after wave. It is its workflow's input, also after a continue-as-new.
type Rollout struct {
	protocol.RolloutInput
	RolloutState `json:"state,omitzero"`
}

// RolloutState is all that a Rollout has learned since its start.
type RolloutState struct {
	Core
	Stage Stage
	// Wave is the position of the one under way, and News how it has come to start.
	Wave int
	News string
	// Members are the clusters, in the order of the waves.
	Members []*Member
	// RampUntil ends the time in which the fresh clusters have started.
	RampUntil time.Time
	// Paused says who has asked that nothing starts, and Cancel who has stopped the run.
	Paused string
	Cancel *api.Signal
	// Verdicts has the approval or rejection that stands for a wave, by its number. ApprovedAt is that of the last approval.
	Verdicts   map[int]api.Order
	ApprovedAt time.Time
	Question   Question
	// Questions counts the times that any wave has asked.
	Questions int
	Budget    Budget
	Undoing   Undoing
	Probes    Probes
	// Changed and Undelivered, with their counts, are as in its Result.
	Changed         []protocol.Trouble
	MoreChanged     int
	Undelivered     []protocol.Trouble `json:",omitempty"`
	MoreUndelivered int                `json:",omitempty"`
	// Ending is how the run will end once the visits under way have.
	Ending Ending
	// Confirming says that the commit is in its first round, which changes nothing.
	Confirming bool `json:",omitempty"`
	// Lingers says that the run has had work or a wait, and so that later waves will have their turn late.
	Lingers bool `json:",omitempty"`
	// Regaining says that a restarted run is not back at its question or its soaks yet.
	Regaining bool

	// moved says that a step has got somewhere, so that another may.
	moved bool
}

// Open makes a Rollout ready for events, at its start or after it has been through JSON.
func (r *Rollout) Open(now time.Time) {
	r.Now, r.notifier = now, notifierOf(r.Run, r.Audience)
	r.link()
	if r.Stage != "" {
		return
	}
	r.Stage, r.Verdicts = StageVetting, map[int]api.Order{}
	r.begin(r.Run, r.Operation, r.Restraint, r.Audience, r.Restarted)
	r.visit(filter(r.Members, func(m *Member) bool { return m.input.Undoable }))
}

func (r *Rollout) goTo(stage Stage) { r.Stage, r.moved = stage, true }

func (r *Rollout) wave() *protocol.Wave { return &r.Waves[r.Wave] }

func (r *Rollout) enterWave() {
	r.Question, r.News = Question{}, ""
	r.goTo(StageDeploying)
	if r.wave().NeedsApproval {
		for _, m := range r.ofWave() {
			m.Reservation = "" // Now also for what it is to install.
		}
		r.preview()
	}
}

// waveIsOver reports whether no cluster is under way, and no other is to start.
func (r *Rollout) waveIsOver() bool {
	awaited := func(m *Member) bool { return !m.Stalled || r.Undoing.Policy == "" }
	paused := r.Budget.State == BudgetPaused && r.Cancel == nil
	return !slices.ContainsFunc(r.underWay(), awaited) && (len(r.pending()) == 0 || r.halted()) && !paused
}

// leaveWave goes on to the next wave, unless there is a reason to stop.
func (r *Rollout) leaveWave() {
	var worst api.Phase
	overBudget := r.overBudget()
	for _, m := range r.ofWave() {
		if m.State == MemberDone && (overBudget || !Counts(m.Status.Phase)) {
			worst = protocol.Worst(worst, m.Status.Phase)
		}
		if m.State == MemberDone {
			m.input.Shown = nil
		}
	}
	switch {
	case r.Undoing.Policy != "":
		r.beginUndoing()
	case r.Question.Refusal != "" && !Counts(worst):
		r.finish(Ending{Phase: api.PhaseCancelled, Message: r.Question.Refusal})
	case r.Cancel != nil && worst == api.PhaseCancelled:
		r.finish(Ending{Phase: worst, Message: cancelledBy(*r.Cancel)})
	case worst != "" && !worst.Succeeded():
		ended := fmt.Sprintf("wave %d ended %s", r.wave().Number, worst)
		r.spreadRejection(Ending{Phase: worst, Message: protocol.Joined(": ", ended, r.Budget.Cause)})
	case r.Wave+1 < len(r.Waves):
		r.Wave++
		r.enterWave()
	default:
		r.beginCommit()
	}
}

// finish ends the run, and the clusters that it has not come to. The ending is zero if all waves have had their turn.
func (r *Rollout) finish(ending Ending) {
	failures := r.count(Counts)
	if ending.Phase == "" && failures > 0 {
		ending.Message = fmt.Sprintf("%d of %d clusters have failed, which was tolerated", failures, len(r.Members))
	}
	result := protocol.Result{Phase: ending.Phase, Summary: cmp.Or(ending.Message, fmt.Sprint(len(r.Members), " clusters done"))}
	result.Troubles, result.More = r.troubles(func(phase api.Phase) bool { return phase.ExitCode() != 0 && phase != api.PhaseBlocked })
	left := Ending{Phase: api.PhaseBlocked, Message: ending.Message}
	if ending.Phase == api.PhaseCancelled {
		left = ending
	}
	for _, m := range r.in(MemberPending) {
		r.drop(m, left)
	}
	for _, m := range r.Members {
		if r.Undoing.Policy == "" {
			result.Phase = protocol.Worst(result.Phase, m.Status.Phase)
		}
	}
	for _, m := range r.WorthALook() {
		result.Releases = append(result.Releases, fmt.Sprintf("%s %s: %s", m.Status.Name, m.Status.Phase, m.Status.Message))
	}
	result.Changed, result.MoreChanged, result.Terms = r.Changed, r.MoreChanged, termsOf(r.Selection, r.Verdicts)
	result.Undelivered, result.MoreUndelivered = r.Undelivered, r.MoreUndelivered
	r.Result, r.News, r.Question = &result, ending.Message, Question{}
	r.goTo(StageEnding)
	r.notify(LastNews(r.Run, result))
}

// IsName reports whether a word names one of the Rollout's clusters or releases.
func (r *Rollout) IsName(word string) bool {
	return r.member(word) != nil || slices.ContainsFunc(r.Members, func(m *Member) bool { return len(named(m.input.Nodes, word)) > 0 })
}
