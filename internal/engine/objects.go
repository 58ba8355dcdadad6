package engine

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/internal/apply"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/ready"
	"github.com/helmflow/helmflow/internal/record"
)

// Apply brings the live objects to the record's manifest.
func (s *Step) Apply(ctx context.Context, step protocol.RevisionStep) (protocol.ApplyResult, error) {
	ctx, o, history, err := s.ownWithHistory(ctx, step.Revision, step.Revision.Number > 1)
	if err != nil {
		return protocol.ApplyResult{}, err
	}
	change, err := s.change(ctx, o.body, history.Before(o.head.Revision))
	if err != nil {
		return protocol.ApplyResult{}, err
	}
	awaited, _, err := ready.Readiness(change.Target, s.spec.Health, s.spec.WaitForJobs)
	if err != nil {
		return protocol.ApplyResult{}, err
	}
	return protocol.ApplyResult{Awaited: len(awaited)}, change.Apply(ctx, s.cluster, o.head.Mark.Absent)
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
func (s *Step) Wait(ctx context.Context, step protocol.RevisionStep) (protocol.None, error) {
	guarded, o, err := s.ownBy(ctx, step.Revision, (*record.Fence).Last) // It writes nothing, and checks as it goes.
	if err != nil {
		return protocol.None{}, err
	}
	objects, err := s.targets(guarded, o.body)
	if err != nil {
		return protocol.None{}, err
	}
	defer s.lock.Offer()(ctx)
	return protocol.None{}, s.awaitReady(guarded, objects)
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

// DeleteObjects removes a release's objects, and waits for their finalizers.
func (s *Step) DeleteObjects(ctx context.Context, step protocol.RevisionStep) (protocol.None, error) {
	ctx, o, history, err := s.ownWithHistory(ctx, step.Revision, true)
	if err != nil {
		return protocol.None{}, err
	}
	objects, err := s.uninstalls(ctx, history)
	if err != nil {
		return protocol.None{}, err
	}
	deleted, before, err := s.release(o.body).Remove(ctx, s.cluster, objects, nil)
	if err == nil && *s.spec.Wait {
		err = ready.Until(ctx, s.cluster, deleted, ready.Gone(before), s.patience)
	}
	return protocol.None{}, err
}

// uninstalls returns the objects that an uninstall deletes. As in Helm, it is
// the manifest that says which to keep.
func (s *Step) uninstalls(ctx context.Context, history record.History) ([]kube.Object, error) {
	history = slices.Clone(history)
	if newest := &history[len(history)-1]; newest.Mark != nil && newest.Mark.Was != "" {
		newest.Status = newest.Mark.Was
	}
	earlier, err := s.earlier(ctx, history)
	return slices.DeleteFunc(apply.Change{Earlier: earlier}.Dropped(), func(o kube.Object) bool { return apply.Keeps(o) }), err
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
