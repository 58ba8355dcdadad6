package batch

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// lookAtDependents looks at the releases that need a soak's subjects. The first look finds them.
func (b *Batch) lookAtDependents(ctx context.Context, in protocol.SampleInput) (all []protocol.Dependent, looks []protocol.Samples, err error) {
	began := in.Run.StartedAt // Only the first look asks when.
	if in.Seen != nil {
		all = in.Seen.Dependents
	} else if all, began, err = b.dependents(ctx, in); err != nil {
		return nil, nil, err
	}
	looks = make([]protocol.Samples, len(all))
	return all, looks, kube.Each(len(all), func(i int) (err error) {
		call := in.For(all[i].Release)
		if all[i].Unselected {
			call.Unselected, call.Release.StorageNamespace = true, all[i].StorageNamespace
		}
		looks[i], err = InStep(ctx, b, call, ready.Silent, func(step *steps.Attempt) (protocol.Samples, error) {
			return steps.DependentsHealth(ctx, step, all[i].Revision, began, in.Seen)
		})
		return err
	})
}

// dependents returns those that need a subject, directly or not, and when the first subject was changed.
// A release's own soak leaves out those that the run has yet to change: they may be what is to be mended.
func (b *Batch) dependents(ctx context.Context, in protocol.SampleInput) (found []protocol.Dependent, began time.Time, _ error) {
	needs, unselected, err := b.needs(ctx, in)
	if err != nil {
		return nil, began, err
	}
	subjects := releasesOf(in.Subjects)
	reached := slices.Clone(subjects)
	for i := 0; i < len(reached); i++ {
		for _, id := range slices.Sorted(maps.Keys(needs)) {
			if slices.Contains(needs[id], reached[i]) && !slices.Contains(reached, id) {
				reached = append(reached, id)
			}
		}
	}
	if len(reached) == len(subjects) {
		return nil, began, nil
	}
	selected := slices.DeleteFunc(reached, func(id string) bool {
		dependent, is := unselected[id]
		if is && dependent.Revision > 0 {
			found = append(found, dependent)
		}
		return is
	})
	all, _, err := b.list(ctx, in.Call, selected)
	if err != nil {
		return nil, began, err
	}
	began = b.Now()
	asked := digests(ctx, all, func(one listed) bool { return !in.Wave && !slices.Contains(subjects, one.Spec.ID()) })
	for i, one := range all {
		last := one.books.Last()
		changes := !in.Wave && one.Spec.State != api.StateIgnored && !record.SameInput(asked[i], last.Digest)
		if i < len(subjects) && last.At.Before(began) {
			began = last.At
		} else if i >= len(subjects) && !changes {
			found = append(found, protocol.Dependent{Release: one.Spec.ID(), Revision: one.History.Newest().Revision})
		}
	}
	return found, began, nil
}

// needs returns what each of a stack's releases needs. The marks add the needs that have left the file, as together
// with an uninstalled release.
func (b *Batch) needs(ctx context.Context, in protocol.SampleInput) (map[string][]string, map[string]protocol.Dependent, error) {
	loaded, err := b.Engine.Bundles.Load(ctx, in.Bundle)
	if err != nil {
		return nil, nil, err
	}
	needs, unselected, namespaces := map[string][]string{}, map[string]protocol.Dependent{}, map[string]bool{}
	for _, release := range loaded.Stack.Releases {
		needs[release.ID()], namespaces[release.RecordNamespace()] = release.Needs, true
	}
	cluster, err := b.Engine.Cluster(in.Context)
	for i := 0; err == nil && i < len(loaded.Stack.Dependents); i++ {
		release := loaded.Stack.Dependents[i]
		needs[release.ID()] = release.Needs
		dependent := protocol.Dependent{Release: release.ID(), StorageNamespace: release.StorageNamespace, Unselected: true}
		// A job may have no right to the releases that it does not select. Then no revision is watched.
		admitted := cluster.Admit(release.Namespace) == nil && cluster.Admit(release.RecordNamespace()) == nil
		_, err = kube.Try(ctx, func() error {
			if !admitted {
				return nil
			}
			history, err := record.NewStore(cluster, b.Engine.Driver, release.RecordNamespace(), release.Name).History(ctx)
			dependent.Revision = history.Newest().Revision
			return err
		})
		unselected[release.ID()] = dependent
	}
	if err != nil {
		return nil, nil, err
	}
	uninstalls := slices.ContainsFunc(in.Subjects, func(s protocol.Subject) bool { return s.Verb == protocol.VerbUninstall })
	if in.Rules.Whole && !uninstalls {
		return needs, nil, nil
	}
	owned, err := inspect.Owned(ctx, b.Engine, in.Call, slices.Collect(maps.Keys(namespaces)), nil)
	for _, one := range owned {
		id := one.Namespace + "/" + one.Name
		if _, listed := loaded.Release(id); !listed {
			unselected[id] = protocol.Dependent{Release: id, StorageNamespace: one.StorageNamespace, Revision: one.Revision, Unselected: true}
		}
		needs[id] = slices.Concat(needs[id], one.Needs)
	}
	return needs, unselected, err
}
