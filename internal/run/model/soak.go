package model

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Soak sees one soak through, for a release or for a Stack. A workflow of its own takes the samples.
type Soak struct {
	protocol.SoakInput
	Stage SoakStage
	// Samples are the last ones, in words.
	Samples string
	// Until ends a pause.
	Until time.Time
	// Outcome has no phase if the soak has passed.
	Outcome Ending
}

// SoakStage is where a Soak stands. It is empty before there is one.
type SoakStage string

// The stages of a soak.
const (
	SoakSampling SoakStage = "sampling"
	// SoakPaused waits for a person, after too many unknown samples.
	SoakPaused    SoakStage = "paused"
	SoakRecording SoakStage = "recording its verdict"
	// SoakRemovingJobs follows any outcome of a soak that runs Jobs.
	SoakRemovingJobs SoakStage = "removing its Jobs"
	SoakEnded        SoakStage = "ended"
)

// NewSoak begins a soak.
func NewSoak(call protocol.Call, trial protocol.Trial) Soak {
	call.Step = protocol.SoakStep
	return Soak{SoakInput: protocol.SoakInput{Call: call, Trial: trial}, Stage: SoakSampling}
}

func (k *Soak) rounds() Rounds { return NewRounds(k.Trial, &k.State) }

// Task returns what a soak that has not ended waits for.
func (k *Soak) Task() Task {
	switch k.Stage {
	case SoakSampling:
		return newTask(RunSoak.Name, func() Job { return newJob(RunSoak, "", k.SoakInput, k.sampled) })
	case SoakPaused:
		return sleepUntil(k.Until)
	case SoakRemovingJobs:
		return newTask(protocol.RemoveJobs.Name, k.removeJobs)
	}
	return newTask(protocol.RecordVerdict.Name, k.recordVerdict)
}

// Advance ends a pause that nobody has answered.
func (k *Soak) Advance(now time.Time) {
	if k.Stage == SoakSampling && k.Samples == "" {
		k.Samples = k.rounds().Progress(now)
	}
	if k.Stage == SoakPaused && k.Until.IsZero() {
		k.Until = now.Add(time.Duration(k.pauseTimeout()))
	}
	if k.Stage == SoakPaused && !now.Before(k.Until) {
		message := fmt.Sprintf("%s\nnobody ended the pause within %s; the next run soaks it again", k.rounds().cause(), k.pauseTimeout())
		k.Stop(Ending{Phase: api.PhaseInterrupted, Message: message})
	}
}

func (k *Soak) pauseTimeout() api.Duration { return k.Call.Release.WithDefaults().PauseTimeout }

func (k *Soak) sampled(state protocol.SoakState, failure Ending) {
	if failure.Phase != "" {
		k.Stop(Blameless(failure))
		return
	}
	k.State, k.Stage = state, SoakRecording
	switch state.Verdict {
	case protocol.VerdictFail:
		k.Outcome = Ending{Phase: api.PhaseFailed, Reason: api.ReasonSoak, Message: k.rounds().cause()}
	case protocol.VerdictUnknown:
		k.Stage, k.Until = SoakPaused, time.Time{}
	}
}

// VerdictInput records a pass, or rejects the revisions.
func (k *Soak) VerdictInput() protocol.VerdictInput {
	return protocol.VerdictInput{Call: k.Call, Wave: k.Trial.Wave, Subjects: k.Trial.Subjects, Rejection: k.Outcome.Message}
}

func (k *Soak) recordVerdict() Job {
	return newJob(protocol.RecordVerdict, "", k.VerdictInput(), func(_ protocol.None, failure Ending) {
		switch {
		case failure.Reason == api.ReasonRejected:
			k.Outcome = Ending{Phase: api.PhaseFailed, Reason: api.ReasonSoak, Message: failure.Message}
		case failure.Phase != "":
			k.Outcome.Phase = Blameless(failure).Phase
			k.Outcome.Message = protocol.Joined("\nand then: ", k.Outcome.Message, failure.Message)
		}
		k.Stop(k.Outcome)
	})
}

// removeJobs changes no outcome if it fails.
func (k *Soak) removeJobs() Job {
	return newJob(protocol.RemoveJobs, "", k.VerdictInput(), func(protocol.None, Ending) { k.Stage = SoakEnded })
}

// Stoppable reports whether an order can still end the soak.
func (k *Soak) Stoppable() bool { return k.Stage == SoakSampling || k.Stage == SoakPaused }

// Stop gives the soak its outcome. It has ended once its Jobs are removed.
func (k *Soak) Stop(outcome Ending) {
	k.Stage, k.Outcome = SoakEnded, outcome
	if k.Trial.RunsJobs() {
		k.Stage = SoakRemovingJobs
	}
}

// Resume has a paused soak take new samples.
func (k *Soak) Resume() {
	if k.Stage == SoakPaused {
		k.Stage, k.Samples = SoakSampling, ""
		k.rounds().resume()
	}
}

// Note says what the soak is at. target is what a person names to skip it or to roll it back.
func (k *Soak) Note(target string) protocol.Note {
	note := protocol.Note{Phase: api.PhaseProgressing, Step: protocol.SoakStep, Message: k.Samples, Waits: true}
	if k.Stage == SoakPaused {
		const pause = "%s\npaused until %s; to go on: helmflow resume %s; " +
			"to do without the soak: helmflow remediate %s --action skip; to go back: helmflow remediate %[4]s --action rollback"
		note.Phase = api.PhasePaused
		note.Message = fmt.Sprintf(pause, k.rounds().cause(), k.Until.UTC().Format(time.RFC3339), k.Call.Run.ID, target)
	}
	return note
}

// Verified is the message of a soak that has passed.
func (k *Soak) Verified() string { return "verified by a soak of " + k.Trial.For.String() }

// Blameless is for the failure of a soak's own work, such as a missing right. No check has said no, so no policy may act.
func Blameless(failure Ending) Ending {
	if failure.Phase == api.PhaseFailed {
		failure.Phase, failure.Reason = api.PhaseInterrupted, ""
	}
	return failure
}

// findUnverified finds what the Stack's own soak has to prove.
func (s *Stack) findUnverified() Job {
	in := s.batch(func(c *Child) bool { return c.Status.Phase != api.PhaseSkipped })
	return newJob(protocol.FindUnverified, "", in, func(trial protocol.Trial, failure Ending) {
		switch {
		case failure.Phase != "" || len(trial.Subjects) == 0:
			s.Stage, s.Outcome = StageEnding, Blameless(failure)
		case s.Paused != "" && s.Cancel == nil:
			s.Stage = StageReleasing
		default:
			s.Stage, s.Soak = StageSoaking, NewSoak(in.Call, trial)
		}
	})
}

// watchSoak stops the soak for a cancel or a newer run, and takes its outcome.
func (s *Stack) watchSoak() {
	winner := ""
	for _, subject := range s.Soak.Trial.Subjects {
		winner = cmp.Or(winner, s.child(subject.Release).Rivalry.LostTo)
	}
	switch {
	case !s.Soak.Stoppable():
	case s.Cancel != nil:
		s.Soak.Stop(Ending{Phase: api.PhaseCancelled, Message: "its soak was " + cancelledBy(*s.Cancel)})
	case winner != "":
		s.Soak.Stop(Ending{Phase: api.PhaseSuperseded, Message: "its soak gave way to the newer run " + winner})
	}
	s.Soak.Advance(s.Now)
	if s.Soak.Stage == SoakEnded {
		s.Stage, s.Outcome = StageEnding, s.Soak.Outcome
		s.Outcome.Message = cmp.Or(s.Outcome.Message, s.Soak.Verified())
	}
}

// rejects reports whether a soak has failed on revisions that are open.
func (s *Stack) rejects() bool {
	onTrial := func(subject protocol.Subject) bool { return subject.Verb != "" || subject.Overwrites }
	return s.culprit() != "" || s.Soak.Outcome.Reason == api.ReasonSoak && slices.ContainsFunc(s.Soak.Trial.Subjects, onTrial)
}

// culprit returns a release whose own soak has failed, if one has.
func (s *Stack) culprit() string {
	for i := 0; s.RejectedIn == "" && i < len(s.Releases); i++ {
		if s.Releases[i].Reason == api.ReasonSoak {
			return s.Releases[i].ID()
		}
	}
	return s.RejectedIn
}

// failure says why the Stack is sure to end at fault, if it is, whatever becomes of its cluster meanwhile.
func (s *Stack) failure() string {
	for i := range s.Releases {
		if status := &s.Releases[i]; atFault(status.Phase) && !untried(status) {
			return status.ID() + ": " + status.Message
		}
	}
	if s.Soak.Stage == SoakRecording || s.Soak.Stage == SoakRemovingJobs && s.Soak.Outcome.Phase == api.PhaseFailed {
		return s.Soak.Outcome.Message
	}
	return s.Rejected
}

// orderSoak carries out a force-remediate that names no release, while the Stack's own soak is under way.
func (s *Stack) orderSoak(o *Order) (string, error) {
	switch {
	case !s.Soak.Stoppable():
		return "", fmt.Errorf("the soak has its verdict already, so there is nothing to %s", o.Action)
	case o.Action == api.ActionUnblock:
		s.Soak.Resume()
		return "the soak goes on", nil
	case o.Action == api.ActionSkip:
		s.Soak.Stop(Ending{Message: "its soak was skipped " + protocol.Asker(o.Signal)})
		return "the soak is skipped " + protocol.Asker(o.Signal), nil
	}
	return "", fmt.Errorf("a soak can be skipped or cancelled here; a rollback goes to the run %s", s.Run.ID)
}
