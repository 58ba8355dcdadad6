package hook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/ready"
	"github.com/helmflow/helmflow/internal/record"
)

// Runner runs the hooks of one release.
type Runner struct {
	Cluster   *kube.Cluster
	Namespace string
	Patience  ready.Patience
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
	}, r.Patience)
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
			err := r.makeRoom(ctx, h, o, live[i])
			if err == nil {
				live[i], err = r.create(ctx, h, o)
			}
			if err != nil {
				return run, err
			}
		}
		run.UIDs = append(run.UIDs, string(live[i].GetUID()))
		run.Started = live[i].GetCreationTimestamp().UTC()
	}
	return run, nil
}

// makeRoom deletes an object in the hook's way if a delete policy says so,
// which includes one that a dead run never got to delete.
func (r Runner) makeRoom(ctx context.Context, h Hook, o kube.Object, live *unstructured.Unstructured) error {
	if live == nil {
		return nil
	}
	state := ready.Finished(live)
	_, wasHook := live.GetAnnotations()[release.HookAnnotation]
	overdue := wasHook && (h.deletes(release.HookSucceeded) && !state.Failed || h.deletes(release.HookFailed) && !state.Done)
	if !h.deletes(release.HookBeforeHookCreation) && !overdue && live.GetDeletionTimestamp() == nil {
		return fault.Permanentf("%s already exists; delete it, or give the hook the delete policy before-hook-creation", o)
	}
	if err := r.awaitStandstill(ctx, []kube.Object{o}); err != nil {
		return err
	}
	return r.delete(ctx, o, live, metav1.DeletePropagationBackground)
}

// create leaves a Job's TTL out, as it could remove the Job before its outcome is on record.
func (r Runner) create(ctx context.Context, h Hook, o kube.Object) (*unstructured.Unstructured, error) {
	object := o.DeepCopy()
	if ttlOf(object) != nil {
		unstructured.RemoveNestedField(object.Object, "spec", "ttlSecondsAfterFinished")
	}
	if err := kube.SetMeta(object, "annotations", tokenAnnotation, h.token); err != nil {
		return nil, err
	}
	live, err := r.Cluster.Client(o).Create(ctx, object, metav1.CreateOptions{FieldManager: kube.FieldManager})
	if err != nil {
		return nil, fmt.Errorf("create %s: %w", o, err)
	}
	return live, nil
}

func (r Runner) delete(ctx context.Context, o kube.Object, live *unstructured.Unstructured, policy metav1.DeletionPropagation) error {
	if err := r.Cluster.Delete(ctx, o, live.GetUID(), policy); err != nil {
		return err
	}
	if left, err := r.Cluster.Get(ctx, o); err != nil || left == nil {
		return err
	}
	return ready.Until(ctx, r.Cluster, []kube.Object{o}, ready.Gone([]*unstructured.Unstructured{live}), r.Patience)
}
