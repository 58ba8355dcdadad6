package hook

import (
	"context"
	"fmt"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/record"
)

// Settle carries out the delete policies of an event's hooks, last hook first,
// and gives Jobs their TTL back. runs must be on record already. It deletes
// nothing that still has a running container.
func (r Runner) Settle(ctx context.Context, hooks []Hook, runs map[string]record.HookRun) error {
	for _, h := range slices.Backward(hooks) {
		phase := runs[h.Key()].Phase
		doomed := phase == release.HookPhaseSucceeded && h.deletes(release.HookSucceeded) ||
			phase == release.HookPhaseFailed && h.deletes(release.HookFailed)
		if phase == "" || !doomed && !h.NeedsSettling() {
			continue
		}
		objects, live, err := h.look(ctx, r.Cluster, r.Namespace, false)
		if err != nil {
			return err
		}
		for i, o := range objects {
			if !h.owns(live[i]) {
				continue
			}
			if err := r.settle(ctx, o, live[i], doomed); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r Runner) settle(ctx context.Context, o kube.Object, live *unstructured.Unstructured, doomed bool) error {
	if doomed {
		busy, err := r.running(ctx, live)
		if err != nil {
			return err
		}
		if !busy {
			return r.delete(ctx, o, live, metav1.DeletePropagationBackground)
		}
	}
	ttl := ttlOf(o.Unstructured)
	if ttl == nil || ttlOf(live) != nil {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"ttlSecondsAfterFinished":%d}}`, live.GetUID(), *ttl)
	_, err := r.Cluster.Client(o).Patch(ctx, o.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	if err != nil && !fault.Absent(err) {
		return fmt.Errorf("restore the TTL of %s: %w", o, err)
	}
	return nil
}
