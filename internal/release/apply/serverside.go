package apply

import (
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/merge"
)

func (c *Change) writer() Writer {
	return Writer{Cluster: c.Cluster, ServerSide: c.ServerSide, DryRun: c.DryRun}
}

// Update brings a live object to a stamped one by the change's method, whichever release owns it.
func (c *Change) Update(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if !c.ServerSide {
		return c.Patch(ctx, o, live)
	}
	return afresh(ctx, c.Cluster, o, live, func(live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		applied, err := c.reapply(ctx, o, live)
		if conflict, ok := errors.AsType[fieldConflict](err); ok && c.Persevere {
			return c.applyAround(ctx, o, live, conflict.conflicts, err)
		}
		return applied, err
	})
}

// afresh repeats a write that has met a conflict, as long as the object turns out to have changed since it was read.
func afresh(ctx context.Context, cluster *kube.Cluster, o kube.Object, live *unstructured.Unstructured, write wanted) (*unstructured.Unstructured, error) {
	for try := 1; ; try++ {
		written, err := write(live)
		if vanished(err) {
			return nil, deletedMeanwhile(o)
		} else if !apierrors.IsConflict(err) || try == conditionalTries {
			return written, err
		}
		switch now, readErr := cluster.Get(ctx, o); {
		case readErr != nil:
			return nil, readErr
		case now == nil || now.GetUID() != live.GetUID():
			return nil, deletedMeanwhile(o)
		case now.GetResourceVersion() == live.GetResourceVersion():
			return nil, err
		default:
			live = now
		}
	}
}

// reapply is one apply, where that is enough. An apply removes only what Helm's manager alone has applied: not a default
// whose reason has gone, nor a key that came from stringData. Then a patch makes the whole change first, in one write,
// once a dry run has shown no conflict.
func (c *Change) reapply(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	in, err := c.input(ctx, o, live)
	if err != nil {
		return nil, err
	}
	config := merge.Configuration(in)
	if live, err = c.leaveReplicas(ctx, config, o, live); err != nil {
		return nil, redact.Errorf("hand the replicas of %s over: %w", o, err)
	}
	config.SetUID(live.GetUID())
	// A dry run cannot unify, so its apply would leave what client-side revisions have set.
	if merge.LeavesOver(in) || c.DryRun && slices.ContainsFunc(live.GetManagedFields(), writtenClientSide) {
		trial := c.writer()
		trial.DryRun = true
		if _, err := c.send(ctx, trial, o, config, live); err != nil && !apierrors.IsInvalid(err) {
			return nil, err
		}
		if live, err = c.Patch(ctx, o, live); err != nil || c.DryRun {
			return live, err
		}
	}
	if !c.DryRun {
		if live, err = c.writer().unify(ctx, o, live); err != nil {
			return nil, err
		}
		// The first apply under a new version of the API passes through the old one, which may reorder a list.
		if slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Manager == kube.FieldManager && entry.APIVersion != o.GetAPIVersion()
		}) {
			if live, err = c.send(ctx, c.writer(), o, config, live); err != nil {
				return nil, err
			}
		}
	}
	return c.send(ctx, c.writer(), o, config, live)
}

func writtenClientSide(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == kube.FieldManager && entry.Operation == metav1.ManagedFieldsOperationUpdate && entry.Subresource == ""
}

// send applies a configuration, and takes only those fields by force that nobody has a claim to any more.
func (c *Change) send(ctx context.Context, w Writer, o kube.Object, config, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	applied, err := w.apply(ctx, o, config, c.ForceConflicts)
	if conflicts := conflictsIn(err); len(conflicts) > 0 {
		if conflicts, err = c.standing(ctx, o, live, conflicts); err != nil {
			return nil, err
		} else if len(conflicts) > 0 {
			return nil, conflictError(o, conflicts)
		}
		config = config.DeepCopy()
		config.SetResourceVersion(live.GetResourceVersion())
		applied, err = w.apply(ctx, o, config, true)
	}
	if err != nil {
		return nil, redact.Errorf("apply %s: %w", o, err)
	}
	return applied, nil
}

func (w Writer) apply(ctx context.Context, o kube.Object, config *unstructured.Unstructured, force bool) (*unstructured.Unstructured, error) {
	applied, err := w.Cluster.Client(o).Apply(ctx, o.GetName(), config, metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: force, DryRun: dryRunOption(w.DryRun)})
	if refused := refusedNulls(err); len(refused) > 0 {
		if config = config.DeepCopy(); dropNulls(config.Object, "", refused) {
			return w.apply(ctx, o, config, force)
		}
	}
	if err != nil && strings.Contains(err.Error(), "failed to create typed patch object") {
		err = fault.Mark(redact.Errorf("%w\nServer-side apply takes no unknown field, no value of another type and no repeated key in a list: mend the chart or its values, or set serverSideApply: false", err), fault.Classify(err))
	}
	return applied, err
}
