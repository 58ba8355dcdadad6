package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/apply"
	"github.com/helmflow/helmflow/internal/deletion"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/ready"
	"github.com/helmflow/helmflow/internal/record"
	"github.com/helmflow/helmflow/internal/warn"
)

// establishTime is how long a release that does not wait gives its CRDs all the same.
const establishTime = api.Duration(10 * time.Second)

// Apply brings the live objects to the record's manifest.
func (s *Step) Apply(ctx context.Context, step protocol.RevisionStep) (result protocol.ApplyResult, err error) {
	ctx, o, history, err := s.ownWithHistory(ctx, step.Revision, step.Revision.Number > 1)
	if err != nil {
		return result, err
	}
	mark := o.head.Mark
	change, err := s.change(ctx, o.body, history.Before(o.head.Revision))
	if err != nil {
		return result, err
	}
	awaited, _, err := ready.Readiness(change.Target, s.spec.Health, s.spec.WaitForJobs)
	if err != nil {
		return result, err
	}
	if result.Awaited = len(awaited); *s.spec.Wait {
		withholdTTLs(change.Target, awaited)
	}
	absent, err := s.absent(ctx, o.body, mark)
	if err != nil {
		return result, err
	}
	if err := s.clearFormerHooks(ctx, o.body, change, mark); err != nil {
		return result, err
	}
	change.Persevere = mark.Operation == record.Rollback
	written, err := change.Apply(ctx, absent)
	if err != nil {
		return result, err
	}
	judge, items, err := s.dropped(ctx, o.body, mark.Shipped, change.Dropped(), written)
	if err == nil {
		err = judge.Remove(ctx, items)
	}
	if err == nil {
		err = change.Rescale(ctx)
	}
	if err == nil && !*s.spec.Wait {
		err = s.awaitKindsBriefly(ctx, awaited)
	}
	return result, err
}

func withholdTTLs(targets, awaited []kube.Object) {
	for i, o := range targets {
		if _, expires := apply.TTL(o.Unstructured); expires && slices.ContainsFunc(awaited, func(a kube.Object) bool { return a.Key() == o.Key() }) {
			targets[i] = apply.WithoutTTL(o)
		}
	}
}

// restoreTTLs follows the end of a revision, however it ended.
func (s *Step) restoreTTLs(ctx context.Context, head record.Head) error {
	body, err := s.body(ctx, head)
	if errors.Is(err, record.ErrCorrupt) {
		return nil
	} else if err != nil {
		return err
	}
	parsed, _ := body.Objects() // A manifest that does not parse was never applied.
	parsed = slices.DeleteFunc(slices.Clone(parsed), func(o *unstructured.Unstructured) bool { _, expires := apply.TTL(o); return !expires })
	if len(parsed) == 0 {
		return nil
	}
	jobs, err := s.cluster.ResolveEarlier(ctx, parsed, s.release(body).Namespace)
	if err != nil {
		return err
	}
	return kube.Each(len(jobs), func(i int) error {
		refusal, err := kube.Insist(ctx, func() error {
			live, err := s.cluster.Get(ctx, jobs[i])
			if live == nil || !s.release(body).Owns(live) {
				return err
			}
			return apply.RestoreTTL(ctx, s.cluster, jobs[i], live)
		})
		if refusal != nil {
			warn.Printf(ctx, "%s will not expire: %v", jobs[i], refusal)
		}
		return err
	})
}

// absent returns the objects that did not exist when the revision was recorded.
func (s *Step) absent(ctx context.Context, body *record.Body, mark *record.Mark) (map[kube.Key]bool, error) {
	all, err := s.manifest(ctx, body)
	if err != nil {
		return nil, err
	}
	absent := map[kube.Key]bool{}
	for _, i := range mark.Absent {
		absent[all[i].Key()] = true
	}
	return absent, nil
}

// clearFormerHooks deletes a hook's Job or Pod that is to be a regular one now: it has run, and cannot be changed.
func (s *Step) clearFormerHooks(ctx context.Context, body *record.Body, change *apply.Change, mark *record.Mark) error {
	for _, o := range change.Target {
		if !o.Is(kube.JobKind, kube.PodKind) || !slices.Contains(mark.Adopted, o.Key().String()) {
			continue
		}
		live, err := s.cluster.Get(ctx, o)
		if err != nil {
			return err
		}
		item, goes, err := s.formerRun(ctx, body, change, o, live)
		if goes {
			runner := s.hooks(body)
			runner.Patience = runner.Patience.Within(s.spec.Timeout)
			err = runner.Clear(ctx, item)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// formerRun reports whether a live object is a Job or a Pod of one of the release's hooks, and may make room for the target.
func (s *Step) formerRun(ctx context.Context, body *record.Body, change *apply.Change, o kube.Object, live *unstructured.Unstructured) (item deletion.Item, goes bool, err error) {
	if live == nil || !o.Is(kube.JobKind, kube.PodKind) || change.Release.Owns(live) {
		return item, false, nil
	}
	if was, err := change.WasOwnHook(o, live); !was {
		return item, false, err
	}
	judge, err := s.deletions(ctx, body, nil)
	if err == nil {
		item, err = judge.One(ctx, deletion.Item{Object: o, Live: live, Case: deletion.Case{Occasion: deletion.InHooksWay, Hook: deletion.Hook{Asks: true}}})
	}
	return item, err == nil && item.Verdict.Fate == deletion.Delete, err
}

// awaitKindsBriefly serves a release that does not wait, whose dependents still render against its CRDs.
func (s *Step) awaitKindsBriefly(ctx context.Context, objects []kube.Object) error {
	err := s.awaitKinds(ctx, objects, s.patience.Within(establishTime))
	if errors.Is(err, ready.ErrTimeout) {
		warn.Printf(ctx, "%v", err)
		return nil
	}
	return err
}

// ownWithHistory is own, with the fence checked by a list of the records if one is wanted.
func (s *Step) ownWithHistory(ctx context.Context, ref protocol.Ref, wanted bool) (_ context.Context, o *owned, history record.History, err error) {
	if wanted {
		if history, err = s.fence(ref).History(ctx); err != nil {
			return nil, nil, nil, err
		}
	}
	ctx, o, err = s.own(ctx, ref)
	return ctx, o, history, err
}

// Wait waits until the record's objects are ready. Meanwhile a run with other input may take over.
func (s *Step) Wait(ctx context.Context, step protocol.RevisionStep) (protocol.Remarks, error) {
	guarded, o, err := s.ownBy(ctx, step.Revision, (*record.Fence).Last) // It writes nothing, and checks as it goes.
	if err != nil {
		return protocol.Remarks{}, err
	}
	objects, err := s.targets(guarded, o.body)
	if err != nil {
		return protocol.Remarks{}, err
	}
	defer s.lock.Offer()(ctx)
	return protocol.Remarks{}, s.awaitReady(guarded, objects)
}

func (s *Step) awaitReady(ctx context.Context, objects []kube.Object) error {
	awaited, judge, err := ready.Readiness(objects, s.spec.Health, s.spec.WaitForJobs)
	if err != nil {
		return err
	}
	if err := ready.Until(ctx, s.cluster, awaited, judge, s.patience); err != nil {
		return err
	}
	// Dependents render against discovery, so a CRD is not ready before it is in there.
	var kinds []schema.GroupVersionKind
	for _, o := range awaited {
		kinds = append(kinds, apply.DefinedKinds(o.Unstructured)...)
	}
	return s.awaitDiscovery(ctx, kinds)
}

// Purge deletes the records of an uninstalled release.
func (s *Step) Purge(ctx context.Context, step protocol.RevisionStep) (protocol.None, error) {
	history, err := s.store.History(ctx)
	if err != nil || len(history) == 0 {
		return protocol.None{}, err
	}
	if ctx, _, err = s.own(ctx, step.Revision); err != nil {
		return protocol.None{}, err
	}
	return protocol.None{}, s.purge(ctx, history.Before(step.Revision.Number+1))
}
