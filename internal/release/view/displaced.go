package view

import (
	"context"
	"slices"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/shelf"
	"github.com/helmflow/helmflow/internal/warn"
)

// Displaced returns where the release keeps what its revisions have displaced, until one has succeeded.
func (v *View) Displaced() shelf.Shelf[apply.Displaced] {
	return shelf.Shelf[apply.Displaced]{
		Cluster: v.Cluster, Namespace: v.Spec.RecordNamespace(), Release: v.Spec.Name,
		Prefix: shelf.DisplacedPrefix, Key: "displaced", Type: "helmflow.io/displaced.v1",
	}
}

// DisplacedAfter returns what the revisions after one have displaced, the oldest first.
func (v *View) DisplacedAfter(ctx context.Context, revision int) (all []apply.Displaced, _ error) {
	stored, err := v.Ledgers.Ledger(ctx)
	if err != nil || !stored.Displaced {
		return nil, err
	}
	refusal, err := kube.Try(ctx, func() (err error) { all, err = v.Displaced().Load(ctx); return err })
	if refusal != nil {
		warn.Printf(ctx, "what its revisions have written over is not known: %v", refusal)
	}
	return slices.DeleteFunc(all, func(d apply.Displaced) bool { return d.Revision <= revision }), err
}

// Undo makes a change the undoing that a mark says, if it says one.
func (v *View) Undo(ctx context.Context, change *apply.Change, mark record.Mark) (err error) {
	if change.Undoes = mark.Undoes; mark.Undoes {
		change.Displaced, err = v.DisplacedAfter(ctx, mark.Source)
	}
	for i := 0; change.DryRun && i < len(change.Displaced); i++ {
		v.Secrets.addDisplaced(change.Displaced[i])
	}
	return err
}
