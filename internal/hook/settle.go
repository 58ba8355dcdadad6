package hook

import (
	"context"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/apply"
	"github.com/helmflow/helmflow/internal/deletion"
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
	if !doomed {
		return apply.RestoreTTL(ctx, r.Cluster, o, live)
	}
	item, err := r.judge(ctx, o, live, deletion.Case{Occasion: deletion.HookEnded})
	if err != nil {
		return err
	}
	deletion.Warn(ctx, item)
	switch busy, err := r.running(ctx, live); {
	case err != nil:
		return err
	case busy && awaited(live), item.Verdict.Fate != deletion.Delete:
		return apply.RestoreTTL(ctx, r.Cluster, o, live)
	}
	return r.delete(ctx, item, metav1.DeletePropagationBackground)
}
