package hook

import (
	"context"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/pods"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/warn"
)

// AwaitEarlier waits until no hook of an unfinished revision has a running
// container, so that two migrations never run at once. With replace it deletes
// such hooks instead.
func (r Runner) AwaitEarlier(ctx context.Context, head record.Head, body *record.Body, replace bool) error {
	var objects []kube.Object
	for _, event := range []release.HookEvent{
		release.HookPreInstall, release.HookPostInstall, release.HookPreUpgrade, release.HookPostUpgrade,
		release.HookPreRollback, release.HookPostRollback, release.HookPreDelete, release.HookPostDelete,
	} {
		for _, h := range Of(head, body, event) {
			if !h.Runs() {
				continue
			}
			found, live, err := h.look(ctx, r.Cluster, r.Namespace, false)
			if err != nil {
				return err
			}
			for i, o := range found {
				if live[i] == nil || ready.Finished(live[i]).Done {
					continue
				}
				if replace {
					if err := r.stop(ctx, o, live[i]); err != nil {
						return err
					}
				}
				objects = append(objects, o)
			}
		}
	}
	return r.awaitStandstill(ctx, objects)
}

// stop deletes a hook's Job or Pod because an operator has asked to, and waits until its pods are gone too.
func (r Runner) stop(ctx context.Context, o kube.Object, live *unstructured.Unstructured) error {
	item, err := r.judge(ctx, o, live, deletion.Case{Occasion: deletion.InHooksWay, Hook: deletion.Hook{Asks: true}})
	if err != nil || item.Verdict.Fate != deletion.Delete {
		return err
	}
	warn.Printf(ctx, "deleted the hook %s, which had not finished", o)
	return r.delete(ctx, item, metav1.DeletePropagationForeground)
}

// awaitStandstill polls, as a container's state is not on the Job that a watch would follow.
func (r Runner) awaitStandstill(ctx context.Context, objects []kube.Object) error {
	for len(objects) > 0 {
		o := objects[0]
		if !awaited(o.Unstructured) {
			objects = objects[1:]
			continue
		}
		late := r.Wait.Left(time.Second) <= 0
		live, err := r.Cluster.Get(ctx, o)
		if err != nil {
			return err
		}
		switch busy, err := r.running(ctx, live); {
		case err != nil:
			return err
		case !busy:
			objects = objects[1:]
			continue
		case late:
			return fault.Permanentf("%w waiting for the earlier hook %s, which is still running and was left alone", ready.ErrTimeout, o)
		}
		r.Wait.Report("waiting for the earlier hook " + o.String() + ", which is still running; the action stop-hooks would delete it")
		if err := kube.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	return nil
}

func (r Runner) running(ctx context.Context, live *unstructured.Unstructured) (bool, error) {
	if live == nil || ready.Finished(live).Done {
		return false, nil
	}
	all, err := pods.Of(ctx, r.Cluster, live)
	return slices.ContainsFunc(all, func(pod corev1.Pod) bool {
		// A sidecar runs while the work cannot start, and after it has ended.
		works := func(c corev1.ContainerStatus) bool { return c.State.Running != nil && !pods.IsSidecar(&pod, c.Name) }
		return pod.Status.Phase != corev1.PodFailed && slices.ContainsFunc(pods.Containers(&pod), works)
	}), err
}
