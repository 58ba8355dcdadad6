package workflows

import (
	"fmt"
	"testing"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func (s sequel) String() string {
	switch i := s.intent; {
	case s.pause:
		return "pause"
	case i == nil:
		return fmt.Sprintf("end %s: %s", s.ending.phase, s.ending.message)
	case i.undoes != nil:
		return fmt.Sprintf("%s after %d, to end %s", i.lock.Goal, i.lock.Expect, i.undoes.phase)
	}
	return fmt.Sprintf("%s after %d, retry %d", s.intent.lock.Goal, s.intent.lock.Expect, s.intent.retries)
}

func TestWhatFollowsAnAttempt(t *testing.T) {
	deploy := func(policy api.Policy) request {
		return request{goal: protocol.GoalDeploy, policy: policy.WithDefaults()}
	}
	plain, pauses := deploy(api.Policy{}), deploy(api.Policy{OnUpgradeFailure: api.FailurePause})
	undoes := deploy(api.Policy{OnUpgradeFailure: api.FailureRollback, OnInstallFailure: api.FailureUninstall})
	retries := deploy(api.Policy{Retries: 1, OnUpgradeFailure: api.FailureRollback})

	upgrade := result{ending: ending{phase: api.PhaseFailed, message: "broken"}, closed: true, verb: protocol.VerbUpgrade, failed: 5}
	with := func(change func(*result)) result { r := upgrade; change(&r); return r }
	ordered := func(o order, paused bool) result {
		return with(func(r *result) { r.order, r.phase, r.paused = &o, o.ending().phase, paused })
	}
	action := func(action api.Action) order { return order{signal: api.Signal{Action: action}} }
	rollingBack := intent{lock: protocol.LockStep{Goal: protocol.GoalRollback}, undoes: &ending{phase: api.PhaseRolledBack, message: "first"}}

	for name, c := range map[string]struct {
		request
		was intent
		result
		cancelled bool
		want      string
	}{
		"a new revision":                {plain, intent{}, result{done: true, decision: protocol.Decision{Work: protocol.WorkCreate}}, false, "end deployed: "},
		"only tests":                    {plain, intent{}, result{done: true, decision: protocol.Decision{Work: protocol.WorkClaim, Verb: protocol.VerbTest}}, false, "end unchanged: "},
		"a failure that is kept":        {plain, intent{}, upgrade, false, "end failed: broken"},
		"a failed upgrade":              {undoes, intent{}, upgrade, false, "rollback after 5, to end rolled-back"},
		"a failed install":              {undoes, intent{}, with(func(r *result) { r.verb = protocol.VerbInstall }), false, "uninstall after 5, to end failed"},
		"a failure before any revision": {retries, intent{}, with(func(r *result) { r.verb = "" }), false, "end failed: broken"},
		"a failed rollback command":     {request{goal: protocol.GoalRollback, policy: retries.policy}, intent{}, upgrade, false, "end failed: broken"},
		"an outage":                     {retries, intent{}, with(func(r *result) { r.phase, r.closed = api.PhaseInterrupted, false }), false, "end interrupted: broken"},
		"a retry is left":               {retries, intent{}, upgrade, false, "deploy after 5, retry 1"},
		"none is left":                  {retries, intent{retries: 1}, upgrade, false, "rollback after 5, to end rolled-back"},
		"a cancellation":                {retries, intent{}, ordered(order{cancel: true}, false), true, "rollback after 5, to end cancelled"},
		"a pause":                       {pauses, intent{}, upgrade, false, "pause"},
		"no pause once cancelled":       {pauses, intent{}, upgrade, true, "end failed: broken"},
		"a pause that nobody ends":      {pauses, intent{}, with(func(r *result) { r.paused = true }), false, "end failed: broken"},
		"a pause that is cancelled":     {pauses, intent{}, ordered(order{cancel: true}, true), true, "end cancelled: broken"},
		"a pause that gives way":        {pauses, intent{}, ordered(order{yieldTo: "newer"}, true), false, "end superseded: broken"},
		"a pause that is unblocked":     {pauses, intent{retries: 2}, ordered(action(api.ActionUnblock), true), false, "deploy after 5, retry 2"},
		"the order to skip":             {undoes, intent{}, ordered(action(api.ActionSkip), false), false, "end skipped: broken"},
		"the order to uninstall":        {plain, intent{}, ordered(action(api.ActionUninstall), false), false, "uninstall after 5, to end uninstalled"},
		"the order to retry a rollback": {undoes, rollingBack, ordered(action(api.ActionRetry), false), true, "deploy after 5, retry 0"},
		"a rollback that works":         {undoes, rollingBack, result{done: true, decision: protocol.Decision{Work: protocol.WorkCreate, Source: 4}}, false, "end rolled-back: first\nrolled back to revision 4"},
		"a rollback that fails":         {undoes, rollingBack, upgrade, false, "end failed: first\nthe rollback that followed did not finish: broken"},
	} {
		if got := c.next(c.was, c.result, c.cancelled).String(); got != c.want {
			t.Errorf("%s: %q, want %q", name, got, c.want)
		}
	}
}
