package workflows

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/mock"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"
	sdklog "go.temporal.io/sdk/log"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/tuning"
)

// script runs workflows on a clock that skips, with activities that only answer.
type script struct {
	*testsuite.TestWorkflowEnvironment
	// steps holds the title of each step that was started, and calls its input.
	steps []string
	calls []protocol.Call
	// takes and fails say how long a step lasts and how it ends, by its title.
	takes map[string]time.Duration
	fails map[string]error
	// marks stand for what any cluster would do now. Nil is one change.
	marks []string
	// resumed is how far the release had come before a restart.
	resumed *protocol.Resumed
}

func newScript() *script {
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(sdklog.NewStructuredLogger(slog.New(slog.DiscardHandler)))
	s := &script{TestWorkflowEnvironment: suite.NewTestWorkflowEnvironment(), takes: map[string]time.Duration{}, fails: map[string]error{}}
	s.SetWorkerOptions(worker.Options{Interceptors: tuning.Worker().Interceptors})
	Register(s)
	declare(s, protocol.FindHold, s.findHold)
	declare(s, protocol.Preview, s.preview)
	return s
}

func declare[In, Out any](s *script, a protocol.Activity[In, Out], do func(In) (Out, error)) {
	s.RegisterActivityWithOptions(func(_ context.Context, in In) (Out, error) { return do(in) }, activity.RegisterOptions{Name: a.Name})
}

func answer[In protocol.StepInput, Out any](s *script, a protocol.Activity[In, Out], reply func(In) Out) {
	declare(s, a, func(in In) (Out, error) { return reply(in), s.fails[in.Common().Step] })
}

// upgrade runs the upgrade of a release with one migration.
func (s *script) upgrade(t *testing.T, policy api.Policy) api.ReleaseStatus {
	t.Helper()
	revision := 1
	answer(s, protocol.FetchChart, func(protocol.Call) protocol.Chart { return protocol.Chart{Name: "app", Version: "1.0.0"} })
	answer(s, protocol.AcquireLock, func(in protocol.LockStep) protocol.Decision {
		revision++
		if in.Goal == protocol.GoalRollback {
			return protocol.Decision{Work: protocol.WorkCreate, Verb: "rollback", Revision: revision, Source: 1, Locked: true}
		}
		return protocol.Decision{Work: protocol.WorkCreate, Verb: protocol.VerbUpgrade, Revision: revision, Locked: true}
	})
	answer(s, protocol.RecordPending, func(in protocol.DecisionStep) protocol.Revision {
		r := protocol.Revision{Ref: protocol.Ref{Number: in.Decision.Revision, UID: "uid"}, Verb: in.Decision.Verb}
		if r.Verb == protocol.VerbUpgrade {
			r.Pre = protocol.Event{Name: "pre-upgrade", Hooks: []protocol.Hook{{Title: "Job/migrate"}}}
		}
		return r
	})
	answer(s, protocol.RunHook, func(protocol.HookStep) protocol.HookResult { return protocol.HookResult{} })
	answer(s, protocol.Apply, func(protocol.ApplyStep) protocol.ApplyResult { return protocol.ApplyResult{Awaited: 1} })
	answer(s, protocol.Wait, func(protocol.RevisionStep) protocol.Remarks { return protocol.Remarks{} })
	answer(s, protocol.RecordStatus, func(protocol.StatusStep) protocol.StatusResult { return protocol.StatusResult{} })
	answer(s, protocol.Unlock, func(protocol.UnlockStep) protocol.Remarks { return protocol.Remarks{} })
	if took := s.takes[migration]; took > 0 {
		s.OnActivity(protocol.RunHook.Name, mock.Anything, mock.Anything).After(took).Return(protocol.HookResult{}, nil)
	}
	s.SetOnActivityStartedListener(func(_ *activity.Info, _ context.Context, args converter.EncodedValues) {
		var call protocol.Call
		if err := args.Get(&call); err != nil {
			t.Error(err)
		}
		s.steps, s.calls = append(s.steps, call.Step), append(s.calls, call)
	})

	release := api.Release{Name: "app", Namespace: "shop", Policy: policy}
	s.ExecuteWorkflow(protocol.ReleaseWorkflow, protocol.ReleaseInput{Release: release, Resumed: s.resumed})
	var status api.ReleaseStatus
	if err := s.GetWorkflowResult(&status); !outcome.Of(err, &status) {
		t.Fatalf("the workflow ended without a status: %v", err)
	}
	return status
}

const migration = "hook pre-upgrade Job/migrate"

func (s *script) signalAfter(delay time.Duration, name, payload string) {
	s.RegisterDelayedCallback(func() {
		if payload == "" {
			s.SignalWorkflow(name, nil)
		} else {
			s.SignalWorkflow(name, json.RawMessage(payload))
		}
	}, delay)
}

func (s *script) count(step string) int {
	return len(slices.DeleteFunc(slices.Clone(s.steps), func(started string) bool { return started != step }))
}

func stepError(kind string) error {
	return temporal.NewNonRetryableApplicationError("on purpose", kind, nil)
}

func want(t *testing.T, status api.ReleaseStatus, phase api.Phase, message string) {
	t.Helper()
	if status.Phase != phase || !strings.Contains(status.Message, message) {
		t.Errorf("ended %s: %q; want %s: %q", status.Phase, status.Message, phase, message)
	}
}

func TestMigrationMayRunFarPastHelmsFiveMinutes(t *testing.T) {
	s := newScript()
	s.takes[migration] = 9 * time.Hour
	started := s.Now()
	status := s.upgrade(t, api.Policy{Timeout: api.Duration(12 * time.Hour)})
	want(t, status, api.PhaseDeployed, "")
	if took := status.FinishedAt.Sub(started); took < 9*time.Hour || s.count(migration) != 1 {
		t.Errorf("the upgrade took %s, in the steps %q", took, s.steps)
	}
	// Each wait gets the whole timeout, from its own start.
	hook, wait := s.calls[slices.Index(s.steps, migration)], s.calls[slices.Index(s.steps, "wait")]
	if got, then := hook.Deadline.Sub(started).Round(time.Hour), wait.Deadline.Sub(started).Round(time.Hour); got != 12*time.Hour || then != 21*time.Hour {
		t.Errorf("the hook's deadline is after %s and the wait's after %s", got, then)
	}
}

func TestExtendStartsTheTimeoutAnewWithoutANewRevision(t *testing.T) {
	s := newScript()
	s.takes[migration] = 50 * time.Minute
	started := s.Now()
	s.signalAfter(40*time.Minute, api.SignalRemediate, `{"action": "extend"}`)
	want(t, s.upgrade(t, api.Policy{Timeout: api.Duration(time.Hour)}), api.PhaseDeployed, "")
	second := s.calls[slices.Index(s.steps, migration)+1]
	if got := second.Deadline.Sub(started).Round(time.Minute); second.Step != migration || got != 100*time.Minute || s.count("record pending") != 1 {
		t.Errorf("the deadline is after %s, in the steps %q", got, s.steps)
	}
}

func TestOutageAndTakeoverNeitherCloseTheRevisionNorRollBack(t *testing.T) {
	for kind, phase := range map[string]api.Phase{protocol.ErrorInterrupted: api.PhaseInterrupted, protocol.ErrorSuperseded: api.PhaseSuperseded} {
		s := newScript()
		s.fails["apply"] = stepError(kind)
		want(t, s.upgrade(t, api.Policy{OnUpgradeFailure: api.FailureRollback, Retries: 3}), phase, "on purpose")
		if after := s.steps[slices.Index(s.steps, "apply")+1:]; !slices.Equal(after, []string{"unlock"}) {
			t.Errorf("after %s came %q", kind, after)
		}
	}
}

func TestPauseEndsAsAFailureAfterItsTimeout(t *testing.T) {
	s := newScript()
	s.fails[migration] = stepError(protocol.ErrorPermanent)
	started := s.Now()
	status := s.upgrade(t, api.Policy{OnUpgradeFailure: api.FailurePause})
	want(t, status, api.PhaseFailed, "nobody ended the pause")
	if took := status.FinishedAt.Sub(started).Round(time.Hour); took != 24*time.Hour {
		t.Errorf("the pause took %s", took)
	}
}

// If it gave way, it would be started afresh, and its migration would run again with nobody having asked.
func TestAPauseAfterAFailureIgnoresAnEarlyYieldAlsoAfterARestart(t *testing.T) {
	failed := &protocol.Resumed{
		Lock: protocol.LockStep{Goal: protocol.GoalDeploy}, Decision: &protocol.Decision{Verb: protocol.VerbUpgrade, Revision: 2},
		Failed: 2, Failure: "on purpose", Closed: true,
	}
	for _, resumed := range []*protocol.Resumed{nil, failed} {
		for _, yield := range []string{`{"early": true, "paused": true}`, `{"early": true, "to": "next"}`} {
			s := newScript()
			s.resumed, s.fails[migration] = resumed, stepError(protocol.ErrorPermanent)
			s.signalAfter(time.Minute, string(protocol.YieldSignal), yield)
			want(t, s.upgrade(t, api.Policy{OnUpgradeFailure: api.FailurePause}), api.PhaseFailed, "nobody ended the pause")
		}
	}
}

func TestSignalsSentTwiceOrEmptyDoTheirWorkOnce(t *testing.T) {
	for _, c := range []struct {
		signal, payload string
		phase           api.Phase
		revisions       int
	}{
		{api.SignalCancel, "", api.PhaseCancelled, 2}, // The second is the policy's rollback.
		{api.SignalCancel, `"a bare reason"`, api.PhaseCancelled, 2},
		{api.SignalRemediate, "", api.PhaseDeployed, 1},
		{api.SignalRemediate, `{"action": "retry"}`, api.PhaseDeployed, 2},
		{api.SignalRemediate, `{"action": "rollback", "release": "shop/app"}`, api.PhaseRolledBack, 2},
		{api.SignalRemediate, `{"action": "skip", "release": "app"}`, api.PhaseSkipped, 1},
		{api.SignalCancel, `{"relase": "other"}`, api.PhaseDeployed, 1},
		{api.SignalCancel, `{"release": "other"}`, api.PhaseDeployed, 1},
		{api.SignalRemediate, `{"action": "explode"}`, api.PhaseDeployed, 1},
	} {
		t.Run(c.signal+" "+c.payload, func(t *testing.T) {
			s := newScript()
			s.takes[migration] = 2 * time.Minute
			s.signalAfter(time.Minute, c.signal, c.payload)
			s.signalAfter(time.Minute+time.Second, c.signal, c.payload)
			want(t, s.upgrade(t, api.Policy{OnUpgradeFailure: api.FailureRollback}), c.phase, "")
			if s.count("record pending") != c.revisions {
				t.Errorf("the steps were %q", s.steps)
			}
		})
	}
}

func TestNewerRunWaitsForTheHookAndTheApplyButNotForReadiness(t *testing.T) {
	s := newScript()
	s.takes[migration] = 2 * time.Minute
	s.signalAfter(time.Minute, string(protocol.YieldSignal), `{"to": "next"}`)
	want(t, s.upgrade(t, api.Policy{OnUpgradeFailure: api.FailureRollback}), api.PhaseSuperseded, "next")
	if last := s.steps[len(s.steps)-3:]; !slices.Equal(last, []string{migration, "apply", "unlock"}) {
		t.Errorf("the steps were %q", s.steps)
	}
}

func TestTextStaysTextInTheWebUI(t *testing.T) {
	got := escape("a|b\n[x](http://y) <b>`c`*\x1b")
	if want := "a\\|b · \\[x\\](http://y) \\<b\\>\\`c\\`\\*"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
