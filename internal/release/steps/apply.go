package steps

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

// establishTime is how long a release that does not wait gives its CRDs all the same.
const establishTime = api.Duration(10 * time.Second)

// Apply brings the live objects to the record's manifest.
func Apply(ctx context.Context, a *Attempt, step protocol.ApplyStep) (result protocol.ApplyResult, err error) {
	how := byHistory
	if step.Revision.Number == 1 {
		how = byHead
	}
	ctx, o, err := a.own(ctx, step.Revision, how)
	if err == nil {
		err = o.isPartOf(o.head.Status.IsPending())
	}
	if err != nil {
		return result, err
	}
	mark := o.head.Mark
	change, err := o.Change(ctx, o.body, o.history.Before(o.head.Revision))
	if err != nil {
		return result, err
	}
	awaited, readiness, err := ready.Readiness(change.Target, o.Spec.Health, o.Spec.WaitForJobs)
	if err != nil {
		return result, err
	}
	if result.Awaited = len(awaited); *o.Spec.Wait {
		withholdTTLs(change.Target, awaited)
	}
	var live *kube.View
	if *o.Spec.Wait && len(awaited) > 0 && step.Moment > 0 {
		live = o.Cluster.View(awaited)
		live.Open()
		defer live.Close()
	}
	absent, err := o.absent(ctx)
	if err != nil {
		return result, err
	}
	if err := o.clearFormerHooks(ctx, change); err != nil {
		return result, err
	}
	change.Persevere, change.Concedes = mark.Verb == protocol.VerbRollback, o.Spec.OnUpgradeFailure == api.FailureRollback
	change.Recreates, change.Recreator = change.Recreates || mark.Recreates, o.Recreator(o.body, mark.LookedUp...)
	change.Adopted = mark.Adopted
	change.Save = func(ctx context.Context, displaced []apply.Displaced) error {
		result.Leaves = true
		return o.saver(o.head.Revision)(ctx, displaced)
	}
	written, err := o.applyAndPutBack(ctx, change, absent)
	if err != nil {
		return result, err
	}
	for _, recreated := range change.Recreated(written) {
		if err := o.Recreator(o.body).Renew(ctx, recreated, o.wait.Within(o.Spec.Timeout)); err != nil {
			return result, err
		}
	}
	if err := o.sweep(ctx, o.history.Before(o.head.Revision), change.Dropped()); err != nil {
		return result, err
	}
	judge, items, err := o.Dropped(ctx, o.body, mark.Shipped, change.Dropped(), written)
	judge.Stays = change.Target
	var last []deletion.Item
	if err == nil {
		items, last, err = judge.Last(ctx, items, mark.Undoes)
	}
	if err == nil {
		err = o.leave(ctx, judge, items, last)
	}
	if err == nil {
		err = judge.Remove(ctx, items)
	}
	result.Leaves = result.Leaves || len(last) > 0 || slices.ContainsFunc(items, func(item deletion.Item) bool { return item.Case.Heir.Unsure })
	for i := 0; mark.Undoes && i < len(last); i++ {
		warn.Printf(ctx, "%s stays, as it may hold data; the next upgrade that succeeds without it deletes it", last[i])
	}
	if err == nil {
		err = change.Rescale(ctx)
	}
	if err == nil && !*o.Spec.Wait {
		err = o.awaitKindsBriefly(ctx, awaited)
	}
	if err == nil && live != nil {
		began := time.Now()
		moment, cancel := context.WithTimeout(ctx, time.Duration(step.Moment))
		defer cancel()
		result.Ready = ready.Soon(moment, live, readiness) && awaitDefined(moment, o.Cluster, awaited) == nil
		result.Waited = api.Duration(time.Since(began))
	}
	return result, err
}

// sweep follows a revision among some that may have died while it recreated one of the objects that are to go.
func (o *owned) sweep(ctx context.Context, history record.History, going []apply.Earlier) error {
	died := func(head record.Head) bool {
		mark := head.MarkOrEmpty()
		return mark.Recreates && cmp.Or(mark.Was, head.Status) != release.StatusDeployed && head.Status != release.StatusSuperseded
	}
	if !slices.ContainsFunc(history.Live(), died) {
		return nil
	}
	return o.Recreator(o.body).Sweep(ctx, going)
}

func withholdTTLs(targets, awaited []kube.Object) {
	for i, o := range targets {
		if _, expires := apply.TTL(o.Unstructured); expires && slices.ContainsFunc(awaited, func(a kube.Object) bool { return a.Key() == o.Key() }) {
			targets[i] = apply.WithoutTTL(o)
		}
	}
}

// absent returns the objects that did not exist when the revision was recorded.
func (o *owned) absent(ctx context.Context) (map[kube.Key]bool, error) {
	all, err := o.Manifest(ctx, o.body)
	if err != nil {
		return nil, err
	}
	absent := map[kube.Key]bool{}
	for _, i := range o.head.Mark.Absent {
		absent[all[i].Key()] = true
	}
	return absent, nil
}

// clearFormerHooks deletes a hook's Job or Pod that is to be a regular one now: it has run, and cannot be changed.
func (o *owned) clearFormerHooks(ctx context.Context, change *apply.Change) error {
	for _, target := range change.Target {
		if !target.Is(kube.JobKind, kube.PodKind) || !slices.Contains(o.head.Mark.Adopted, target.Key().String()) {
			continue
		}
		live, err := o.Cluster.Get(ctx, target)
		if err != nil {
			return err
		}
		item, goes, err := o.FormerRun(ctx, o.body, change, target, live)
		if goes {
			err = o.Hooks(o.body, o.wait.Within(o.Spec.Timeout)).Clear(ctx, item)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitKindsBriefly serves a release that does not wait, whose dependents still render against its CRDs.
func (o *owned) awaitKindsBriefly(ctx context.Context, objects []kube.Object) error {
	err := awaitKinds(ctx, o.Cluster, objects, o.wait.Within(establishTime))
	if errors.Is(err, ready.ErrTimeout) {
		warn.Printf(ctx, "%v", err)
		return nil
	}
	return err
}
