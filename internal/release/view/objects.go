package view

import (
	"context"
	"errors"
	"slices"
	"sync"

	"helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/hook"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/recreate"
)

// Release is the owner of a record's objects. The record knows their namespace
// even where a command was only told where the record lies.
func (v *View) Release(body *record.Body) apply.Release {
	if namespace := body.Namespace(); namespace != "" {
		return apply.Release{Name: v.Spec.Name, Namespace: namespace}
	}
	return apply.Release{Name: v.Spec.Name, Namespace: v.Spec.Namespace}
}

// Manifest returns all the objects of a revision that is about to be applied, in the positions that its mark refers to.
func (v *View) Manifest(ctx context.Context, body *record.Body) ([]kube.Object, error) {
	parsed, err := body.Objects()
	if err != nil {
		return nil, err
	}
	return v.Cluster.Resolve(ctx, parsed, v.Release(body).Namespace)
}

// Targets is Manifest with each object once.
func (v *View) Targets(ctx context.Context, body *record.Body) ([]kube.Object, error) {
	objects, err := v.Manifest(ctx, body)
	objects, _ = kube.Distinct(objects)
	return objects, err
}

// Stored returns those objects of any revision whose kinds the cluster has.
func (v *View) Stored(ctx context.Context, body *record.Body) ([]kube.Object, error) {
	parsed, _ := body.Objects() // A manifest that does not parse was never applied.
	return v.Cluster.ResolveEarlier(ctx, parsed, v.Release(body).Namespace)
}

func (v *View) storedIn(ctx context.Context, head record.Head) ([]kube.Object, error) {
	body, err := v.Body(ctx, head)
	if err != nil {
		return nil, err
	}
	return v.Stored(ctx, body)
}

// Served returns those objects of a hook's manifest whose kinds the cluster has.
func (v *View) Served(ctx context.Context, body *record.Body, manifest string) ([]kube.Object, error) {
	parsed, _ := kube.Parse(manifest) // What does not parse was never created.
	return v.Cluster.ResolveEarlier(ctx, parsed, v.Release(body).Namespace)
}

// SortByServed parts a manifest's objects by whether the cluster serves their kinds.
func (v *View) SortByServed(ctx context.Context, body *record.Body) (known, unknown []kube.Object, err error) {
	parsed, err := body.Objects()
	if err != nil {
		return nil, nil, err
	}
	for _, object := range parsed {
		bound, err := v.Cluster.Resolve(ctx, []*unstructured.Unstructured{object}, v.Release(body).Namespace)
		if errors.Is(err, kube.ErrUnknownKind) {
			unknown = append(unknown, kube.Object{Unstructured: object})
		} else if err != nil {
			return nil, nil, err
		}
		known = append(known, bound...)
	}
	return known, unknown, nil
}

// Earlier returns the objects that the revisions in history may have left in the cluster, and before
// them those that the ledger names. backwards says that those revisions are being taken back.
func (v *View) Earlier(ctx context.Context, history record.History, backwards bool) ([]apply.Earlier, error) {
	if len(history) == 0 {
		return nil, nil
	}
	stored, err := v.Ledgers.Ledger(ctx)
	if err != nil {
		return nil, err
	}
	all, err := v.Left(ctx, stored.Left)
	if err != nil {
		return nil, err
	}
	// Helm starts from the last good revision, and without one from the newest.
	var unbroken map[kube.Key]bool
	for _, head := range history.Live() {
		mark := head.MarkOrEmpty()
		if mark.Reach == record.ReachNothing {
			continue
		}
		objects, err := v.storedIn(ctx, head)
		if errors.Is(err, record.ErrCorrupt) {
			continue
		} else if err != nil {
			return nil, err
		}
		worked := head.Deployed() || head.Status == release.StatusSuperseded || mark.Was == release.StatusDeployed
		has, isBase := map[kube.Key]bool{}, unbroken == nil || !history.EverDeployed()
		entry := stored.Of(head)
		final := worked && !backwards && entry.State == ledger.Committed && !stored.Bad(head)
		for _, o := range objects {
			has[o.Key()] = isBase || unbroken[o.Key()]
			adopted := !final && slices.Contains(entry.Adopted, o.Key().String())
			all = append(all, apply.Earlier{Object: o, Applied: worked || mark.Reach == record.ReachAll, Adopted: adopted})
		}
		unbroken = has
	}
	for i := range all {
		all[i].Unbroken = unbroken[all[i].Key()]
	}
	return all, nil
}

// EverHad returns the workloads of all revisions on record that may have written any, the oldest first.
func (v *View) EverHad(ctx context.Context, history record.History) (all []apply.Earlier, _ error) {
	for _, head := range history {
		if head.MarkOrEmpty().Reach == record.ReachNothing {
			continue
		}
		objects, err := v.storedIn(ctx, head)
		if err != nil && !errors.Is(err, record.ErrCorrupt) {
			return nil, err
		}
		for _, o := range objects {
			if o.Key().Group == "apps" {
				all = append(all, apply.Earlier{Object: o})
			}
		}
	}
	return all, nil
}

// Left returns those of a ledger's objects whose kinds the cluster has.
func (v *View) Left(ctx context.Context, named []ledger.Object) (left []apply.Earlier, _ error) {
	for _, o := range named {
		stub := kube.Stub(o.APIVersion, o.Kind, o.Namespace, o.Name)
		bound, err := v.Cluster.ResolveEarlier(ctx, []*unstructured.Unstructured{stub}, v.Spec.Namespace)
		if err != nil {
			return nil, err
		}
		for _, object := range bound {
			left = append(left, apply.Earlier{Object: object, Applied: true, Left: true, Kept: o.Kept, Offered: o.Offered})
		}
	}
	return left, nil
}

// Change returns the move from the revisions in history to a manifest.
func (v *View) Change(ctx context.Context, body *record.Body, history record.History) (*apply.Change, error) {
	change, err := v.ChangeFrom(ctx, body, history)
	if err == nil {
		change.Target, err = v.Targets(ctx, body)
	}
	return change, err
}

// ChangeFrom is Change without the target.
func (v *View) ChangeFrom(ctx context.Context, body *record.Body, history record.History) (*apply.Change, error) {
	returns := body.Info.Status == release.StatusPendingRollback
	earlier, err := v.Earlier(ctx, history, returns)
	givesUp := v.GivesUp
	if returns {
		givesUp = nil // The stack says what is to come, and not what has been.
	}
	return &apply.Change{
		Cluster: v.Cluster, Release: v.Release(body), Earlier: earlier, Hooks: v.formerHooks(ctx, body, history),
		TakeOwnership: v.Spec.TakeOwnership, CreatesNamespace: v.Spec.CreateNamespace, Replace: v.Spec.ForceReplace && !body.ServerSide(),
		ServerSide: body.ServerSide(), ForceConflicts: v.Spec.ForceConflicts, TitleOf: v.titleOf, Returns: returns,
		GivesUp: givesUp, Recreator: v.Recreator(body), Recreates: v.Recreates(history, 0), WouldAdopt: v.Secrets.AddForeign,
	}, err
}

// Recreator returns the means to replace a revision's objects. Its templates have looked those Secrets up, besides any that are known.
func (v *View) Recreator(body *record.Body, lookedUp ...string) recreate.Recreator {
	deletions := func(ctx context.Context) (deletion.Judge, error) { return v.Deletions(ctx, body, nil) }
	return recreate.Recreator{Cluster: v.Cluster, LookedUp: slices.Concat(lookedUp, v.Secrets.LookedUp()), Deletions: deletions}
}

// Recreates reports whether the revision that follows history may replace objects. A copy of a source, which is 0 for
// any other, may go back in the way that the revisions since have come.
func (v *View) Recreates(history record.History, source int) bool {
	return v.Spec.OnImmutableChange == api.ImmutableRecreate || slices.ContainsFunc(history, func(head record.Head) bool {
		since := head.Revision > source || head.Revision == source && head.Status == release.StatusFailed // A retry copies that.
		return source > 0 && since && head.MarkOrEmpty().Recreates
	})
}

// formerHooks returns a function that reads, once and only if need be, the objects of the hooks of a revision and of all before it.
func (v *View) formerHooks(ctx context.Context, body *record.Body, history record.History) func() ([]kube.Object, error) {
	return sync.OnceValues(func() (all []kube.Object, err error) {
		bodies := []*record.Body{body}
		for _, head := range history {
			if earlier, err := v.Body(ctx, head); err == nil {
				bodies = append(bodies, earlier)
			} else if !errors.Is(err, record.ErrCorrupt) {
				return nil, err
			}
		}
		for _, body := range bodies {
			for _, h := range body.Hooks {
				objects, err := v.Served(ctx, body, h.Manifest)
				if err != nil {
					return nil, err
				}
				all = append(all, objects...)
			}
		}
		return all, nil
	})
}

// Writer returns the means to write a revision's objects outside its apply.
func (v *View) Writer(body *record.Body) apply.Writer {
	return apply.Writer{Cluster: v.Cluster, ServerSide: body.ServerSide()}
}

// Hooks returns the runner of a revision's hooks.
func (v *View) Hooks(body *record.Body, wait ready.Wait) hook.Runner {
	return hook.Runner{Writer: v.Writer(body), Namespace: v.Release(body).Namespace, Wait: wait, Deletions: func(ctx context.Context) (deletion.Judge, error) {
		return v.Deletions(ctx, body, nil)
	}}
}
