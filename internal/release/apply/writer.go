package apply

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/merge"
)

// Writer makes single writes in the way of one revision. The apiserver keeps what a manager has
// applied apart from what it has written otherwise, and the next apply would conflict with the latter.
type Writer struct {
	Cluster    *kube.Cluster
	ServerSide bool
	// DryRun has the apiserver judge a Create without storing it.
	DryRun bool
}

// neverCurrent is a resourceVersion that no object has, as it is that of an empty etcd. An apply that
// names it creates a missing object, and is refused with a conflict for one that exists.
const neverCurrent = "1"

// Create makes an object, and fails with status 409 if it exists.
func (w Writer) Create(ctx context.Context, o kube.Object) (created *unstructured.Unstructured, err error) {
	if w.ServerSide {
		config := merge.Configuration(merge.Input{Target: o.Unstructured, Live: &unstructured.Unstructured{}})
		config.SetResourceVersion(neverCurrent)
		created, err = w.apply(ctx, o, config, false)
	} else {
		created, err = w.Cluster.Client(o).Create(ctx, o.Unstructured, metav1.CreateOptions{FieldManager: kube.FieldManager, DryRun: dryRunOption(w.DryRun)})
	}
	if err != nil {
		return nil, redact.Errorf("create %s: %w", o, err)
	}
	return created, nil
}

// Unify follows a write that was no apply. In a server-side revision it makes all that
// Helm's manager has written count as applied.
func (w Writer) Unify(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if !w.ServerSide {
		return live, nil
	}
	return afresh(ctx, w.Cluster, o, live, func(live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		return w.unify(ctx, o, live)
	})
}

// unify fails with a conflict if live is out of date.
func (w Writer) unify(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(live, sets.New(kube.FieldManager), kube.FieldManager)
	if err == nil && patch != nil {
		live, err = w.Cluster.Client(o).Patch(ctx, o.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	}
	if err != nil {
		return nil, redact.Errorf("move the fields of %s to server-side apply: %w", o, err)
	}
	return live, nil
}

// Store makes the live object, which may be nil, exactly wanted. It fails with
// a conflict if the object has changed since it was read.
func (w Writer) Store(ctx context.Context, wanted kube.Object, live *unstructured.Unstructured) error {
	if live == nil {
		_, err := w.Create(ctx, wanted)
		return err
	}
	wanted.SetManagedFields(nil)
	wanted.SetResourceVersion(live.GetResourceVersion())
	stored, err := w.Cluster.Client(wanted).Update(ctx, wanted.Unstructured, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	if err != nil {
		return redact.Errorf("restore %s: %w", wanted, err)
	}
	_, err = w.Unify(ctx, wanted, stored)
	return err
}
