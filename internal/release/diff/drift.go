// Package diff tells how live objects differ from a manifest. It leaves the
// comparing to the apiserver, whose dry run fills in defaults and normalises
// quantities exactly as a real write would.
package diff

import (
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/render"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// placeholderCA is a line break in base64, which kubebuilder's manifests hold until a controller injects the real one.
const placeholderCA = "Cg=="

// fluxDriftKey is the label or annotation with which charts and operators tell Flux to let an object drift.
const fluxDriftKey = "helm.toolkit.fluxcd.io/driftDetection"

// Drift is one object that is not as its manifest says.
type Drift struct {
	Object kube.Object
	// Live is nil if the object is missing. Wanted is what correcting it would store.
	Live, Wanted *unstructured.Unstructured
	Fields       []protocol.FieldChange
	// Refusal says why it must not be corrected, if it must not.
	Refusal error
	// reapplied is the dry run of a forced apply that would correct this, and would touch nothing that is ignored.
	reapplied *apply.Change
}

// Drifts compares each of a release's objects with its live state. One without
// a resource is of a kind that the cluster no longer serves, and so is missing.
// lookedUp names the Secrets that the chart reads, as NAMESPACE/NAME. What others have set in those is no drift.
func Drifts(
	ctx context.Context, writer apply.Writer, owner apply.Release, objects []kube.Object, ignore []api.DriftIgnore, lookedUp []string,
) ([]Drift, error) {
	change := &apply.Change{Cluster: writer.Cluster, Release: owner, ServerSide: writer.ServerSide, ForceConflicts: true, DryRun: true}
	return drifts(ctx, change, objects, ignore, lookedUp...)
}

func drifts(ctx context.Context, change *apply.Change, objects []kube.Object, ignore []api.DriftIgnore, lookedUp ...string) ([]Drift, error) {
	objects, _ = kube.Distinct(objects)
	for i, o := range objects {
		var err error
		if objects[i], err = change.Release.Stamp(o); err != nil {
			return nil, err
		}
		set := objects[i]
		if !change.ServerSide { // An apply removes what it leaves out.
			set.Unstructured = whatIsSet(set.Unstructured)
		}
		change.Target, change.Earlier = append(change.Target, set), append(change.Earlier, apply.Earlier{Object: set, Applied: true})
	}
	found := make([]*Drift, len(objects))
	if err := kube.Each(len(objects), func(i int) (err error) {
		found[i], err = drift(ctx, change, objects[i], change.Target[i], ignore, lookedUp)
		return err
	}); err != nil {
		return nil, err
	}
	var drifts []Drift
	for _, d := range found {
		if d != nil {
			drifts = append(drifts, *d)
		}
	}
	return drifts, nil
}

// whatIsSet leaves out what a chart leaves empty, and so to others, such as a webhook's caBundle.
func whatIsSet(object *unstructured.Unstructured) *unstructured.Unstructured {
	set := object.DeepCopy()
	withoutEmpty(set.Object, false)
	// Most lists are written whole, so a null in them that is stored as "" must stay.
	set = merge.Stored(set)
	withoutEmpty(set.Object, true)
	delete(set.Object, "status")
	return set
}

// drift compares the live object with set, which is the part of o that can drift.
func drift(ctx context.Context, change *apply.Change, o, set kube.Object, ignore []api.DriftIgnore, lookedUp []string) (*Drift, error) {
	ignored, whole, err := ignoredPaths(o, ignore)
	if err != nil || whole || mayDrift(o.Unstructured) {
		return nil, err
	}
	var live *unstructured.Unstructured
	if !o.Resource.Empty() {
		if live, err = change.Cluster.Get(ctx, o); err != nil {
			return nil, err
		}
	}
	if live == nil {
		if _, expires, _ := unstructured.NestedFieldNoCopy(o.Object, "spec", "ttlSecondsAfterFinished"); expires {
			return nil, nil
		}
		return &Drift{Object: o, Wanted: o.Unstructured}, nil
	}
	if mayDrift(live) {
		return nil, nil
	}
	rotated := rotatedPaths(o, live)
	if slices.Contains(lookedUp, o.GetNamespace()+"/"+o.GetName()) {
		ignored = append(ignored, rotated...)
	}
	wanted, err := change.Update(ctx, set, live)
	if apierrors.IsForbidden(err) || err != nil && fault.Classify(err).Class == fault.ClassPermanent {
		// An immutable field differs, a policy says no, or the user may only read.
		if wanted, err = change.Guess(ctx, set, live); err == nil {
			Normalise(live, wanted)
		}
	}
	if err != nil {
		return nil, err
	}
	wanted = wanted.DeepCopy()
	d := &Drift{Object: o, Live: live, Wanted: wanted}
	if change.ServerSide {
		d.reapplied = change
	}
	for _, path := range changedPaths(Tidy(live), Tidy(wanted)) {
		// Admission may write labels and annotations of its own anew with each request, as GKE Autopilot does.
		has := func(form apply.Earlier) bool { return form.Key() == o.Key() && path.in(form.Object.Object) != nil }
		if path.among(ignored) || path.inMetadata() && !slices.ContainsFunc(change.Earlier, has) {
			path.copy(live.Object, wanted.Object)
			d.reapplied = nil
		} else {
			d.Fields = append(d.Fields, protocol.FieldChange{Path: path.pointer(), By: managerOf(live, path)})
		}
	}
	if len(d.Fields) == 0 {
		return nil, nil
	}
	isRotated := func(field protocol.FieldChange) bool { return slices.Contains(rotated, field.Path) }
	switch {
	case change.Release.OwnedByAnother(live):
		d.Refusal = fault.Failf(api.ReasonOwner, "%s belongs to another release now, and is left alone", o)
	case slices.Contains(lookedUp, render.AnySecret) && slices.ContainsFunc(d.Fields, isRotated):
		const unsure = "%s is left alone, as somebody has set a value in it that the chart may keep by lookup; " +
			"to render the chart again, deploy with --redeploy"
		d.Refusal = fault.Failf(api.ReasonOwner, unsure, o)
	}
	return d, nil
}

// rotatedPaths leads to the values that somebody else has set, if the object is a Secret.
func rotatedPaths(o kube.Object, live *unstructured.Unstructured) (paths []string) {
	if !o.Is(kube.SecretKind) {
		return nil
	}
	for key := range merge.SetByOthers(live) {
		paths = append(paths, path{"data", key}.pointer())
	}
	return paths
}

// mayDrift follows Flux, which heeds the mark in the manifest and on the live object, in any case of letters.
func mayDrift(o *unstructured.Unstructured) bool {
	return strings.EqualFold(o.GetLabels()[fluxDriftKey], "disabled") || strings.EqualFold(o.GetAnnotations()[fluxDriftKey], "disabled")
}

func ignoredPaths(o kube.Object, rules []api.DriftIgnore) (paths []string, whole bool, err error) {
	for _, rule := range rules {
		matches, err := kube.Matches(rule.Target, o)
		if err != nil || matches && len(rule.Paths) == 0 {
			return nil, true, err
		}
		if matches {
			paths = append(paths, rule.Paths...)
		}
	}
	return paths, false, nil
}

func withoutEmpty(object map[string]any, inLists bool) {
	for key, value := range object {
		switch value := value.(type) {
		case nil:
			delete(object, key)
		case string:
			if key == "caBundle" && (value == "" || value == placeholderCA) {
				delete(object, key)
			}
		case map[string]any:
			withoutEmpty(value, inLists)
		case []any:
			if len(value) == 0 {
				delete(object, key)
			}
			for _, item := range value {
				if item, ok := item.(map[string]any); ok && inLists {
					withoutEmpty(item, inLists)
				}
			}
		}
	}
}

// Correct undoes the drift, and nothing else.
func (d Drift) Correct(ctx context.Context, writer apply.Writer) error {
	if trial := d.reapplied; trial != nil {
		change := &apply.Change{Cluster: writer.Cluster, Release: trial.Release, Target: trial.Target, Earlier: trial.Earlier, ServerSide: true, ForceConflicts: true}
		_, err := change.Update(ctx, d.Object, d.Live)
		return err
	}
	if d.Object.Resource.Empty() {
		bound, err := writer.Cluster.Resolve(ctx, []*unstructured.Unstructured{d.Wanted}, d.Wanted.GetAnnotations()["meta.helm.sh/release-namespace"])
		if err != nil {
			return err
		}
		return writer.Store(ctx, bound[0], nil)
	}
	return writer.Store(ctx, kube.Object{Unstructured: d.Wanted, Resource: d.Object.Resource}, d.Live)
}
