package steps

import (
	"context"
	"maps"
	"reflect"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/hook"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// RunHook creates or adopts one hook, waits for it and records its outcome.
func RunHook(ctx context.Context, a *Attempt, step protocol.HookStep) (protocol.HookResult, error) {
	ctx, o, err := a.ownForHooks(ctx, step)
	if err != nil {
		return protocol.HookResult{}, err
	}
	h := hook.Of(o.head, o.body, release.HookEvent(step.Event))[step.Position]
	run, err := o.runHook(ctx, h)
	if run.Phase != release.HookPhaseSucceeded && run.Phase != release.HookPhaseFailed {
		return protocol.HookResult{}, err
	}
	o.keepHookLogs(ctx, h, run.Phase == release.HookPhaseFailed)
	var result protocol.HookResult
	noteErr := o.noteHook(ctx, h, run)
	// The live object tells the outcome until it is deleted, and it is not deleted before it is on record.
	if result.Unrecorded = blockedByWebhook(noteErr); noteErr != nil && !result.Unrecorded {
		return result, noteErr
	}
	if log := o.Hooks(o.body, o.wait).Output(ctx, h, run); log != "" {
		result.Output = []api.HookOutput{{Hook: step.Event + " " + h.Title(), Log: o.Mask(log)}}
	}
	return result, err
}

func (a *Attempt) ownForHooks(ctx context.Context, step protocol.HookStep) (context.Context, *owned, error) {
	ctx, o, err := a.own(ctx, step.Revision, byHead)
	if err != nil {
		return nil, nil, err
	}
	pre, post := hook.Events(o.head.Mark.Verb)
	event := release.HookEvent(step.Event)
	return ctx, o, o.isPartOf((event == pre || event == post) && !o.Spec.DisableHooks || event == release.HookTest && o.Spec.Test)
}

func (o *owned) runHook(ctx context.Context, h hook.Hook) (record.HookRun, error) {
	run, err := o.Hooks(o.body, o.wait).Run(ctx, h, o.head.Mark.Hooks[h.Key()], func(run record.HookRun) error {
		if err := o.noteHook(ctx, h, run); !blockedByWebhook(err) {
			return err
		}
		return nil
	})
	if err != nil {
		reason := api.ReasonHook
		if h.Event == release.HookTest {
			reason = api.ReasonTest
		}
		err = fault.Because(reason, redact.Errorf("%s hook: %w", h.Event, err))
	}
	return run, err
}

func blockedByWebhook(err error) bool {
	return err != nil && fault.Classify(err).Cause == fault.CauseWebhook
}

func (o *owned) noteHook(ctx context.Context, h hook.Hook, run record.HookRun) error {
	mark := *o.head.Mark
	if reflect.DeepEqual(mark.Hooks[h.Key()], run) {
		return nil
	}
	mark.Hooks = map[string]record.HookRun{}
	maps.Copy(mark.Hooks, o.head.Mark.Hooks)
	mark.Hooks[h.Key()] = run
	head, err := o.store.SetMark(ctx, o.head, mark)
	if err != nil {
		o.fence.Doubt()
		return err
	}
	o.head = head
	o.fence.Wrote(head)
	return nil
}

// CleanUpHooks follows an event whose hooks have all succeeded. It records what
// could not be recorded before, and only then carries out the delete policies.
func CleanUpHooks(ctx context.Context, a *Attempt, step protocol.HookStep) (protocol.Remarks, error) {
	ctx, o, err := a.ownForHooks(ctx, step)
	if err != nil {
		return protocol.Remarks{}, err
	}
	hooks := hook.Of(o.head, o.body, release.HookEvent(step.Event))
	for _, h := range hooks {
		run, err := o.runHook(ctx, h)
		if err == nil {
			err = o.noteHook(ctx, h, run)
		}
		if err != nil {
			return protocol.Remarks{}, err
		}
	}
	return protocol.Remarks{}, o.Hooks(o.body, o.wait).CleanUp(ctx, hooks, o.head.Mark.Hooks)
}
