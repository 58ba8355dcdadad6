package inspect

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/diff"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/hook"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func objectChange(o kube.Object, change string) protocol.ObjectChange {
	return protocol.ObjectChange{Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName(), Change: change}
}

// list adds an object to the plan if it changes.
func (p *planning) list(o kube.Object, before, after *unstructured.Unstructured) {
	change, way := objectChange(o, protocol.ChangeUpdate), p.ways[o.Key()]
	if way.Note != "" {
		change.Note = p.Mask(way.Note)
	}
	switch {
	case way.Recreates:
		change.Change, change.Destructive, change.PodsStop = protocol.ChangeRecreate, true, way.Stops
	case before == nil:
		change.Change = protocol.ChangeCreate
	case after == nil:
		change.Change = protocol.ChangeDelete
		change.Destructive = deletion.Holder(o.Key().GroupKind)
	case diff.Same(before, after):
		return
	}
	if before != nil && after != nil && len(deletion.ScaledAway(before, after)) > 0 {
		for _, claim := range deletion.ScaledAway(before, after) {
			p.list(claim, claim.Unstructured, nil)
		}
		p.warn("%s gets fewer replicas, and its whenScaled has Kubernetes delete their claims at once; no rollback brings them back", o)
	}
	if after != nil {
		change.Diff = diff.Text(before, after, p.masker)
	}
	p.found.Objects = append(p.found.Objects, change)
}

// preview lists what applying a manifest would write, by a dry run of each write. mark is the revision's, if it has one.
func (p *planning) preview(ctx context.Context, body *record.Body, history record.History, mark record.Mark) error {
	change, err := p.ChangeFrom(ctx, body, history)
	if err != nil {
		return err
	}
	known, unknown, err := p.SortByServed(ctx, body)
	if err != nil {
		return err
	}
	draft.WarnOfDuplicates(ctx, known)
	change.Target, _ = kube.Distinct(known)
	change.DryRun, change.Recreates, change.Foreseen = true, change.Recreates || mark.Recreates, p.noteWay
	change.Persevere, change.Concedes = p.found.Answer == protocol.AnswerRollback, p.Spec.OnUpgradeFailure == api.FailureRollback
	if err := p.Undo(ctx, change, mark); err != nil {
		return err
	}
	if err := change.PutBack(ctx, p.list); err != nil {
		return err
	}
	live, err := p.previewTargets(ctx, body, change)
	if err != nil {
		return err
	}
	if err := p.previewUnknown(ctx, unknown); err != nil {
		return err
	}
	p.foretellUnserved(ctx, change.Target)
	shipped, err := p.Shipped(ctx, p.wanted, body, change.Dropped(), history)
	if err != nil {
		return err
	}
	live = slices.DeleteFunc(live, func(o *unstructured.Unstructured) bool { return o == nil })
	judge, items, err := p.Dropped(ctx, body, shipped, change.Dropped(), live)
	if err == nil && mark.Undoes {
		var last []deletion.Item
		items, last, err = judge.Last(ctx, items, true)
		for _, item := range last {
			p.warn("%s stays, as it may hold data", item)
		}
	}
	return cmp.Or(err, p.listDeletions(ctx, items))
}

func (p *planning) noteWay(o kube.Object, way apply.Way) {
	p.heardMu.Lock()
	defer p.heardMu.Unlock()
	p.ways[o.Key()] = way
}

func (p *planning) previewLeftovers(ctx context.Context) error {
	_, items, err := p.Leftovers(ctx, p.history, p.books)
	return cmp.Or(err, p.listDeletions(ctx, items))
}

// listDeletions also lists what moves to another release, and the claims that go with a StatefulSet.
func (p *planning) listDeletions(ctx context.Context, items []deletion.Item) error {
	var going []kube.Object
	for _, item := range items {
		switch heir := item.Case.Heir; {
		case heir.Unsure:
			p.ways[item.Key()] = apply.Way{Note: redact.Sprintf("unless %s has it, or still cannot be rendered by then", redact.Own(heir.Release))}
			p.list(item.Object, item.Live, nil)
		case heir.Release != "" && heir.Release != deletion.SomeHeir && item.Case.Owner != deletion.AnotherRelease:
			moves := objectChange(item.Object, protocol.ChangeMove)
			moves.To = heir.Release
			p.found.Objects = append(p.found.Objects, moves)
		case item.Verdict.Fate == deletion.Delete:
			p.list(item.Object, item.Live, nil)
			going = append(going, kube.Object{Unstructured: item.Live})
		}
	}
	_, claims, err := deletion.ClaimsOf(ctx, p.Cluster, going)
	for _, claim := range claims {
		p.list(claim, claim.Unstructured, nil)
	}
	if err != nil && !fault.Classify(err).OfTheRoad() {
		p.warn("it is not known which claims go too: %v", err)
		return nil
	}
	return err
}

// previewHook tells what would happen to the objects in a hook's way, unless it is the usual replacement.
func (p *planning) previewHook(ctx context.Context, body *record.Body, h hook.Hook) error {
	items, err := p.Hooks(body, ready.Wait{}).InTheWay(ctx, h)
	if err != nil {
		if fault.Classify(err).OfTheRoad() {
			return err
		}
		p.warn("the hook %s could not be checked: %v", h.Title(), err)
		return nil
	}
	objects, _ := kube.Parse(h.Manifest) // InTheWay has parsed them.
	for _, object := range objects {
		bound, _ := p.Cluster.Resolve(ctx, []*unstructured.Unstructured{object}, p.Spec.Namespace) // Its kind may yet come.
		for _, o := range bound {
			if invalid, err := apply.Invalid(ctx, p.Cluster, o); err != nil {
				return err
			} else if invalid != nil {
				p.fail("%s hook: %v", h.Event, invalid)
			}
		}
	}
	deletion.Warn(ctx, items...)
	for _, item := range items {
		switch {
		case item.Verdict.Fate == deletion.Refuse:
			p.fail("%s hook: %v", h.Event, hook.Refusal(item))
		case item.Verdict.Fate == deletion.Delete && deletion.Holder(item.Key().GroupKind):
			p.list(item.Object, item.Live, nil)
		}
	}
	return nil
}

// previewNamespaces covers the namespaces of a release that has no record yet.
func (p *planning) previewNamespaces(ctx context.Context) error {
	if p.found.Revision > 0 {
		return nil
	}
	for _, name := range slices.Compact([]string{p.Spec.RecordNamespace(), p.Spec.Namespace}) {
		_, err := p.Cluster.Typed.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
		switch {
		case err != nil && !fault.Absent(err) && fault.Classify(err).OfTheRoad():
			return err
		case !fault.Absent(err): // It exists, or the user may not know.
		case p.Spec.CreateNamespace:
			p.found.Objects = append(p.found.Objects, protocol.ObjectChange{Kind: "Namespace", Name: name, Change: protocol.ChangeCreate, Unowned: true})
		case len(p.Spec.Needs) > 0:
			p.found.Answer, p.found.Reason = protocol.AnswerUnverified, "the namespace "+name+" does not exist yet"
		default:
			p.fail("the namespace %s does not exist; create it, or set createNamespace", name)
		}
	}
	return nil
}

// previewTargets returns the live objects that it has found.
func (p *planning) previewTargets(ctx context.Context, body *record.Body, change *apply.Change) ([]*unstructured.Unstructured, error) {
	n := len(change.Target)
	before, after, refusals := make([]*unstructured.Unstructured, n), make([]*unstructured.Unstructured, n), make([]error, n)
	try := func(i int) (err error) {
		o := change.Target[i]
		if before[i], err = p.Cluster.Get(ctx, o); err != nil {
			return err
		}
		if _, replaced, err := p.FormerRun(ctx, body, change, o, before[i]); err != nil || replaced {
			before[i], after[i] = nil, o.Unstructured
			return err
		}
		if slices.Contains(p.redefined, o.GroupVersionKind()) {
			if refusals[i], err = change.TryRedefined(ctx, o, before[i]); err == nil {
				after[i], err = change.Guess(ctx, o, before[i])
			}
			return err
		}
		after[i], err = change.Converge(ctx, o, before[i])
		if err != nil {
			treatment := fault.Classify(err)
			if treatment.OfTheRoad() && treatment.Cause != fault.CauseWebhook && treatment.Cause != fault.CauseTerminating {
				return err
			}
			refusals[i] = err
		}
		// A new object reads better as the chart wrote it, without the server's defaults.
		if err != nil || before[i] == nil {
			if after[i], err = change.Guess(ctx, o, before[i]); err == nil {
				diff.Normalise(before[i], after[i])
			}
		}
		return err
	}
	for _, crds := range []bool{true, false} {
		if err := kube.Each(n, func(i int) error {
			if change.Target[i].Is(kube.CRDKind) != crds {
				return nil
			}
			return try(i)
		}); err != nil {
			return nil, err
		}
		for i := range change.Target {
			p.noteSchema(before[i], after[i])
		}
	}
	for i, o := range change.Target {
		p.list(o, before[i], after[i])
	}
	var readOnly error
	for i, o := range change.Target {
		switch {
		case p.bringsWhatLacks(body, o, refusals[i]):
		case apierrors.IsForbidden(refusals[i]) && fault.Classify(refusals[i]).Cause == fault.CauseForbidden:
			readOnly = refusals[i]
		case refusals[i] != nil:
			p.foretell(body, change, o, refusals[i])
		}
	}
	if readOnly != nil {
		p.warn("these credentials may not write, so the diffs are estimates and no dry run has checked them: %v", readOnly)
	}
	return before, nil
}

// noteSchema remembers the kinds whose definition changes. A dry run would judge their objects by the old one.
func (p *planning) noteSchema(before, after *unstructured.Unstructured) {
	if before != nil && after != nil && !reflect.DeepEqual(kube.Child(before.Object, "spec", "versions"), kube.Child(after.Object, "spec", "versions")) {
		p.redefined = append(p.redefined, apply.DefinedKinds(after)...)
		if apply.Loosens(before, after) {
			p.loosened = append(p.loosened, apply.DefinedKinds(after)...)
		}
	}
}

// previewUninstall supposes that the stack's other absent releases go too, so that it shows the most that can be deleted.
func (p *planning) previewUninstall(ctx context.Context, stored *record.Body) error {
	p.SupposeUninstalled(p.stack)
	_, items, err := p.Uninstalls(ctx, stored, p.history)
	return cmp.Or(err, p.listDeletions(ctx, items))
}
