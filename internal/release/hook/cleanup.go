package hook

import (
	"context"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/record"
)

// CleanUp carries out the delete policies of an event's hooks, last hook first,
// and gives Jobs their TTL back. runs must be on record already. It deletes
// nothing that still has a running container.
func (r Runner) CleanUp(ctx context.Context, hooks []Hook, runs map[string]record.HookRun) error {
	for _, h := range slices.Backward(hooks) {
		phase := runs[h.Key()].Phase
		deletes := phase == release.HookPhaseSucceeded && h.deletes(release.HookSucceeded) ||
			phase == release.HookPhaseFailed && h.deletes(release.HookFailed)
		if phase == "" || !deletes && !h.NeedsCleanUp() {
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
			if err := r.cleanUp(ctx, o, live[i], deletes); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r Runner) cleanUp(ctx context.Context, o kube.Object, live *unstructured.Unstructured, deletes bool) error {
	if !deletes {
		return r.RestoreTTL(ctx, o, live)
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
		return r.RestoreTTL(ctx, o, live)
	}
	return r.delete(ctx, item, metav1.DeletePropagationBackground)
}
