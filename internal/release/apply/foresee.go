package apply

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/warn"
)

// ForeseeBefore returns the refusal that Apply is sure to meet once some CRDs have been written. It leaves out the
// objects of their kinds, and those of hooks, which may yet make room.
func (c *Change) ForeseeBefore(ctx context.Context, crds []kube.Object) error {
	live, err := c.Cluster.GetAll(ctx, c.Target)
	if err != nil {
		return err
	}
	for i, o := range c.Target {
		defines := func(crd kube.Object) bool {
			return crd.Key() == o.Key() || slices.Contains(DefinedKinds(crd.Unstructured), o.GroupVersionKind())
		}
		if live[i] != nil && (MadeByHook(live[i]) || slices.ContainsFunc(crds, defines)) {
			live[i] = nil
		}
	}
	return c.foresee(ctx, live)
}

// foresee returns the refusal that the targets are sure to meet, if there is one. It has the apiserver judge only
// those that it suspects, so an ordinary upgrade costs no request. A rollback goes on, to undo all that it can.
func (c *Change) foresee(ctx context.Context, live []*unstructured.Unstructured) error {
	if c.Persevere {
		return nil
	}
	trial := &Change{
		Cluster: c.Cluster, Release: c.Release, Target: c.Target, Earlier: c.Earlier, Hooks: c.Hooks, TitleOf: c.TitleOf, GivesUp: c.GivesUp,
		Recreator: c.Recreator, Recreates: c.Recreates, TakeOwnership: c.TakeOwnership, CreatesNamespace: c.CreatesNamespace,
		Replace: c.Replace, ServerSide: c.ServerSide, ForceConflicts: c.ForceConflicts, Returns: c.Returns, DryRun: true,
	}
	var redefined []schema.GroupVersionKind
	for i, o := range c.Target {
		if o.Is(kube.CRDKind) && live[i] != nil && c.redefines(o, live[i]) {
			redefined = append(redefined, DefinedKinds(o.Unstructured)...)
		}
	}
	ctx = warn.To(ctx, func(redact.Text) {})
	refusals := make([]error, len(c.Target))
	err := kube.Each(len(c.Target), func(i int) error {
		o := c.Target[i]
		if live[i] == nil || live[i].GetDeletionTimestamp() != nil || slices.Contains(redefined, o.GroupVersionKind()) || !c.suspects(o, live[i]) {
			return nil
		}
		_, err := trial.Converge(ctx, o, live[i])
		if err == nil {
			return nil
		}
		switch {
		case Refused(err) && c.Certain(o, err):
			refusals[i] = err
		case unanswered(err):
			return err
		}
		return nil
	})
	if first := cmp.Or(refusals...); first != nil && err == nil {
		treatment := fault.Classify(first)
		treatment.Foreseen = true
		return fault.Mark(errors.Join(refusals...), treatment)
	}
	return err
}

// Invalid returns the refusal that the creation of an object of a built-in kind is sure to meet, if there is one.
func Invalid(ctx context.Context, cluster *kube.Cluster, o kube.Object) (refusal, _ error) {
	if !merge.BuiltIn(o.Unstructured) && !o.Is(kube.CRDKind) {
		return nil, nil
	}
	_, err := Writer{Cluster: cluster, DryRun: true}.Create(warn.To(ctx, func(redact.Text) {}), o)
	switch {
	case err != nil && !exists(err) && unanswered(err):
		return nil, err
	case byValidation(err):
		return err, nil
	}
	return nil, nil
}

// TryRedefined is the dry run of an object whose CRD is yet to change. The old schema judges it, so only another owner
// and an immutable field count. live may be nil.
func (c *Change) TryRedefined(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (refusal, _ error) {
	if live == nil {
		return nil, nil
	}
	_, err := c.Converge(warn.To(ctx, func(redact.Text) {}), o, live)
	_, immutable := errors.AsType[immutableError](err)
	switch {
	case err == nil:
	case immutable && apierrors.IsInvalid(err): // The new schema may well admit its replacement.
		way, err := c.Recreator.Way(ctx, o, live)
		way.Recreates = true
		c.tell(o, way)
		return nil, err
	case immutable, fault.Classify(err).Reason == api.ReasonOwner:
		return err, nil
	}
	return nil, nil
}

// unanswered reports whether a dry run has failed on its way, and not for what the revision may yet mend.
func unanswered(err error) bool {
	treatment := fault.Classify(err)
	return treatment.OfTheRoad() && treatment.Cause != fault.CauseWebhook && treatment.Cause != fault.CauseTerminating
}

// redefines reports whether a CRD's schemas change. A dry run would judge its objects by the old ones.
func (c *Change) redefines(o kube.Object, live *unstructured.Unstructured) bool {
	versions := kube.Child(o.Object, "spec", "versions")
	return !within(versions, kube.Child(live.Object, "spec", "versions")) || slices.ContainsFunc(c.formsOf(o), func(form merge.Form) bool {
		return !reflect.DeepEqual(kube.Child(form.Object, "spec", "versions"), versions)
	})
}

func (c *Change) suspects(o kube.Object, live *unstructured.Unstructured) bool {
	foreign := !c.TakeOwnership && !c.Release.Owns(live)
	return foreign || len(c.touched(o, live)) > 0 || len(droppedVersions(o, live)) > 0 || c.mayConflict(o, live)
}

// mayConflict reports whether another manager has a field that the target sets otherwise.
func (c *Change) mayConflict(o kube.Object, live *unstructured.Unstructured) bool {
	foreign := func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager != kube.FieldManager && entry.Subresource != "status"
	}
	if !c.ServerSide || c.ForceConflicts || !slices.ContainsFunc(live.GetManagedFields(), foreign) {
		return false
	}
	in := merge.Input{Target: o.Unstructured, Live: live, Earlier: c.formsOf(o), ServerSide: true}
	in.Target = merge.WithInjected(in)
	var taken func(have, wanted any, path []string) bool
	taken = func(have, wanted any, path []string) bool {
		if reflect.DeepEqual(have, wanted) || !slices.ContainsFunc(kube.Managers(live, path...), foreign) {
			return false
		}
		fields, _ := have.(map[string]any)
		// A manager that holds a whole map also seems to hold a key that is not in it.
		if len(fields) == 0 || slices.ContainsFunc(kube.Managers(live, append(slices.Clip(path), "")...), foreign) {
			return true
		}
		return slices.ContainsFunc(slices.Collect(maps.Keys(fields)), func(key string) bool {
			return taken(fields[key], kube.Child(wanted, key), append(slices.Clip(path), key))
		})
	}
	return taken(live.Object, merge.Object(in).Object, nil)
}

// Certain reports whether a dry run's refusal stands, whatever the revision's other objects change before.
func (c *Change) Certain(o kube.Object, err error) bool {
	reason := fault.Classify(err).Reason
	if immutable, is := errors.AsType[immutableError](err); is {
		admits := func(other kube.Object) bool { return other.Key().Group == "admissionregistration.k8s.io" }
		return !immutable.byWebhook || !slices.ContainsFunc(c.Target, admits)
	}
	return reason == api.ReasonConflict || reason == api.ReasonOwner || byValidation(err) && merge.BuiltIn(o.Unstructured)
}

// byValidation reports whether a refusal is for what an object is in itself, and not for a policy or for what others hold.
func byValidation(err error) bool {
	return apierrors.IsInvalid(err) && !usedUp.MatchString(err.Error()) && !strings.Contains(err.Error(), "denied ")
}
