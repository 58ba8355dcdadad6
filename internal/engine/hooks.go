package engine

import (
	"context"
	"fmt"
	"maps"
	"reflect"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/deletion"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/hook"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/record"
)

func (s *Step) hooks(body *record.Body) hook.Runner {
	return hook.Runner{Cluster: s.cluster, Namespace: s.release(body).Namespace, Patience: s.patience, Deletions: func(ctx context.Context) (deletion.Judge, error) {
		return s.deletions(ctx, body, nil)
	}}
}

// RunHook creates or adopts one hook, waits for it and records its outcome.
func (s *Step) RunHook(ctx context.Context, step protocol.HookStep) (protocol.HookResult, error) {
	ctx, o, err := s.own(ctx, step.Revision)
	if err != nil {
		return protocol.HookResult{}, err
	}
	h := hook.Of(o.head, o.body, release.HookEvent(step.Event))[step.Position]
	run, err := s.runHook(ctx, o, h)
	if run.Phase != release.HookPhaseSucceeded && run.Phase != release.HookPhaseFailed {
		return protocol.HookResult{}, err
	}
	var result protocol.HookResult
	noteErr := s.noteHook(ctx, o, h, run)
	// The live object tells the outcome until it is deleted, and it is not deleted before it is on record.
	if result.Unrecorded = blockedByWebhook(noteErr); noteErr != nil && !result.Unrecorded {
		return result, noteErr
	}
	if log := s.hooks(o.body).Output(ctx, h, run); log != "" {
		result.Output = []api.HookOutput{{Hook: step.Event + " " + h.Title(), Log: s.Mask(log)}}
	}
	return result, err
}

func (s *Step) runHook(ctx context.Context, o *owned, h hook.Hook) (record.HookRun, error) {
	run, err := s.hooks(o.body).Run(ctx, h, o.head.Mark.Hooks[h.Key()], func(run record.HookRun) error {
		if err := s.noteHook(ctx, o, h, run); !blockedByWebhook(err) {
			return err
		}
		return nil
	})
	if err != nil {
		err = fmt.Errorf("%s hook: %w", h.Event, err)
	}
	return run, err
}

func blockedByWebhook(err error) bool { return err != nil && fault.Classify(err).Cause == "webhook" }

func (s *Step) noteHook(ctx context.Context, o *owned, h hook.Hook, run record.HookRun) error {
	mark := *o.head.Mark
	if reflect.DeepEqual(mark.Hooks[h.Key()], run) {
		return nil
	}
	mark.Hooks = map[string]record.HookRun{}
	maps.Copy(mark.Hooks, o.head.Mark.Hooks)
	mark.Hooks[h.Key()] = run
	head, err := s.store.SetMark(ctx, o.head, mark)
	if err != nil {
		o.fence.Doubt()
		return err
	}
	o.head = head
	o.fence.Wrote(head)
	return nil
}

// SettleHooks follows an event whose hooks have all succeeded. It records what
// could not be recorded before, and only then carries out the delete policies.
func (s *Step) SettleHooks(ctx context.Context, step protocol.HookStep) (protocol.Remarks, error) {
	ctx, o, err := s.own(ctx, step.Revision)
	if err != nil {
		return protocol.Remarks{}, err
	}
	hooks := hook.Of(o.head, o.body, release.HookEvent(step.Event))
	for _, h := range hooks {
		run, err := s.runHook(ctx, o, h)
		if err == nil {
			err = s.noteHook(ctx, o, h, run)
		}
		if err != nil {
			return protocol.Remarks{}, err
		}
	}
	return protocol.Remarks{}, s.hooks(o.body).Settle(ctx, hooks, o.head.Mark.Hooks)
}
