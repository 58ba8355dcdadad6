package steps

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// operatorTime bounds how long an uninstall keeps a release's operator alive for its own custom resources.
const operatorTime = time.Minute

// DeleteObjects removes a release's objects, and waits for their finalizers.
func DeleteObjects(ctx context.Context, a *Attempt, step protocol.RevisionStep) (protocol.Remarks, error) {
	ctx, o, err := a.own(ctx, step.Revision, byHistory)
	if err != nil {
		return protocol.Remarks{}, err
	}
	judge, judged, err := o.Uninstalls(ctx, o.body, o.history)
	if err != nil {
		return protocol.Remarks{}, err
	}
	items := deletion.Going(judged)
	// In Helm's order the operator would go before the custom resources that only it can finalize.
	finalized := slices.DeleteFunc(slices.Clone(items), func(item deletion.Item) bool {
		return merge.BuiltIn(item.Live) || len(item.Live.GetFinalizers()) == 0
	})
	if len(finalized) > 0 && len(finalized) < len(items) {
		if err := judge.Remove(ctx, finalized); err != nil {
			return protocol.Remarks{}, err
		}
		brief := o.wait.Within(api.Duration(o.wait.Left(2*operatorTime) / 2))
		if err := o.awaitGone(ctx, finalized, brief); err != nil && !errors.Is(err, ready.ErrTimeout) {
			return protocol.Remarks{}, err
		}
	}
	if err = judge.Remove(ctx, judged); err == nil && *o.Spec.Wait {
		if err = o.awaitGone(ctx, items, o.wait); errors.Is(err, ready.ErrTimeout) {
			err = fault.Because(api.ReasonNotGone, err)
		}
	}
	return protocol.Remarks{}, err
}

func (o *owned) awaitGone(ctx context.Context, items []deletion.Item, wait ready.Wait) error {
	var objects []kube.Object
	var before []*unstructured.Unstructured
	for _, item := range items {
		objects, before = append(objects, item.Object), append(before, item.Live)
	}
	return ready.Until(ctx, o.Cluster, objects, ready.Gone(before), wait)
}

// Purge deletes the records of an uninstalled release.
func Purge(ctx context.Context, a *Attempt, step protocol.RevisionStep) (protocol.None, error) {
	history, err := a.Store.History(ctx)
	if err != nil || len(history) == 0 {
		return protocol.None{}, err
	}
	if ctx, _, err = a.own(ctx, step.Revision, byHead); err != nil {
		return protocol.None{}, err
	}
	if history.EverDeployed() {
		_ = a.drafter.Logs().Delete(ctx) // Those that have an owner go with it in any case.
	}
	return protocol.None{}, a.ledger().purge(ctx, history.Before(step.Revision.Number+1))
}
