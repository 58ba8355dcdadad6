package hook

import (
	"context"
	"errors"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
)

// Runner runs the hooks of one release.
type Runner struct {
	apply.Writer
	Namespace string
	Wait      ready.Wait
	// Deletions returns the judge of the release's deletions.
	Deletions func(context.Context) (deletion.Judge, error)
}

// Run creates or adopts the hook and waits for its end. past is what the record
// says of it, and created is told once its objects exist. The HookRun that
// comes back has a final phase if the hook has ended or timed out.
func (r Runner) Run(ctx context.Context, h Hook, past record.HookRun, created func(record.HookRun) error) (record.HookRun, error) {
	if past.Phase == release.HookPhaseSucceeded {
		return past, nil
	}
	objects, live, err := h.look(ctx, r.Cluster, r.Namespace, true)
	if err != nil {
		return past, err
	}
	run := past
	if len(run.UIDs) != len(objects) {
		if run, err = r.start(ctx, h, objects, live); err != nil {
			return past, err
		}
		if !slices.ContainsFunc(live, awaited) {
			return ended(run, release.HookPhaseSucceeded), nil
		}
		if err := created(run); err != nil {
			return run, err
		}
	}
	err = ready.Until(ctx, r.Cluster, objects, func(i int, live *unstructured.Unstructured) ready.State {
		if live == nil || string(live.GetUID()) != run.UIDs[i] {
			return ready.State{Failed: true, Detail: "it was deleted before it was seen to finish, so its outcome is unknown"}
		}
		return ready.Finished(live)
	}, r.Wait)
	switch {
	case err == nil:
		return ended(run, release.HookPhaseSucceeded), nil
	case errors.Is(err, ready.ErrFailed), errors.Is(err, ready.ErrTimeout):
		return ended(run, release.HookPhaseFailed), err
	}
	return run, err
}

func ended(run record.HookRun, phase release.HookPhase) record.HookRun {
	run.Phase, run.Completed = phase, time.Now().UTC()
	return run
}

// start makes sure that each object exists with the hook's token, and updates live.
func (r Runner) start(ctx context.Context, h Hook, objects []kube.Object, live []*unstructured.Unstructured) (record.HookRun, error) {
	run := record.HookRun{Phase: release.HookPhaseRunning}
	for i, o := range objects {
		if !h.owns(live[i]) {
			var err error
			if live[i], err = r.establish(ctx, h, o, live[i]); err != nil {
				return run, err
			}
		}
		run.UIDs = append(run.UIDs, string(live[i].GetUID()))
		run.Started = live[i].GetCreationTimestamp().UTC()
	}
	return run, nil
}

// Output returns what the hook's pods have logged, if its output policy asks for that after this run.
func (r Runner) Output(ctx context.Context, h Hook, run record.HookRun) (output redact.Text) {
	policy := release.HookOutputOnSucceeded
	if run.Phase == release.HookPhaseFailed {
		policy = release.HookOutputOnFailed
	}
	if !slices.Contains(h.OutputLogPolicies, policy) {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for _, object := range r.Printing(ctx, h) {
		all, _ := r.Wait.Pods.Of(ctx, object) // As in Helm, a log that cannot be read fails nothing.
		output = redact.Join("\n", output, r.Wait.Pods.Output(ctx, all))
	}
	return output
}

// Printing returns the hook's live Jobs and Pods.
func (r Runner) Printing(ctx context.Context, h Hook) []*unstructured.Unstructured {
	_, live, _ := h.look(ctx, r.Cluster, r.Namespace, false) // As in Helm, a log that cannot be read fails nothing.
	return slices.DeleteFunc(live, func(object *unstructured.Unstructured) bool { return !h.owns(object) || !awaited(object) })
}
