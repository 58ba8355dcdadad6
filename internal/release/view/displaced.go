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

// Undo makes a change the undoing that a mark says. Any other change only gives back the objects that it drops,
// and that were adopted by revisions which have not passed.
func (v *View) Undo(ctx context.Context, change *apply.Change, mark record.Mark) (err error) {
	change.Undoes = mark.Undoes
	adopted := slices.DeleteFunc(change.Dropped(), func(e apply.Earlier) bool { return !wasAdopted(change, e) })
	switch {
	case mark.Undoes:
		change.Displaced, err = v.DisplacedAfter(ctx, mark.Source)
	case len(adopted) > 0:
		change.Displaced, err = v.DisplacedAfter(ctx, 0)
		change.Displaced = slices.DeleteFunc(change.Displaced, func(d apply.Displaced) bool {
			return !slices.ContainsFunc(adopted, func(e apply.Earlier) bool { return d.Names(e.Unstructured) })
		})
	}
	if err != nil || !change.DryRun {
		return err
	}
	for _, d := range change.Displaced {
		v.Secrets.addDisplaced(d)
	}
	return v.maskAdopted(ctx, adopted)
}

func wasAdopted(change *apply.Change, dropped apply.Earlier) bool {
	return slices.ContainsFunc(change.Earlier, func(e apply.Earlier) bool { return e.Adopted && e.Key() == dropped.Key() })
}

// maskAdopted reads the Secrets among some objects, whose values may be in no manifest, and in what another object gets back.
func (v *View) maskAdopted(ctx context.Context, adopted []apply.Earlier) error {
	return kube.Each(len(adopted), func(i int) error {
		if !adopted[i].Is(kube.SecretKind) {
			return nil
		}
		live, err := v.Cluster.Get(ctx, adopted[i].Object)
		if live != nil {
			v.Secrets.AddForeign(live)
		}
		return err
	})
}

// WayBack returns the change that puts back what the revisions after one have displaced, where no rollback does.
func (v *View) WayBack(ctx context.Context, history record.History, after int) (*apply.Change, error) {
	displaced, err := v.DisplacedAfter(ctx, after)
	return &apply.Change{
		Cluster: v.Cluster, Release: apply.Release{Name: v.Spec.Name, Namespace: v.Spec.Namespace},
		ServerSide: history.Newest().MarkOrEmpty().ServerSide, Displaced: displaced,
	}, err
}
