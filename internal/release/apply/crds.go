package apply

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

// CRDs creates the objects of a chart's crds/ directory that are missing, and with update patches the others. As in Helm
// they belong to no release. If any is to be written, foresee is told which, and its error comes before the first write.
func (w Writer) CRDs(ctx context.Context, objects []kube.Object, update bool, save Saver, foresee func([]kube.Object) error) error {
	// Reading first serves a user who may see CRDs but not create them.
	lives, err := w.Cluster.GetAll(ctx, objects)
	if err == nil && update {
		err = kube.Each(len(objects), func(i int) error { return w.tryUpdate(ctx, objects[i], lives[i]) })
	}
	var changing []kube.Object
	for i := 0; err == nil && i < len(objects); i++ {
		if lives[i] == nil || update && differs(objects[i], lives[i]) {
			changing = append(changing, objects[i])
		}
	}
	if len(changing) > 0 {
		err = foresee(changing)
	}
	if err == nil && update {
		err = save.save(ctx, lives, func(i int) (Displaced, error) {
			return displacedOf(lives[i], wayBack(lives[i], GuessUnrecorded(objects[i], lives[i])))
		})
	}
	if err != nil {
		return err
	}
	return kube.EachByKind(objects, func(i int) (err error) {
		o, live := objects[i], lives[i]
		switch {
		case live != nil && update:
			if _, err := w.MigrateStored(ctx, o, live); err != nil {
				return err
			}
			if live, err = w.update(ctx, o, live); err == nil {
				_, err = w.Unify(ctx, o, live)
			}
			return err
		case live != nil:
			return nil
		}
		if _, err = w.Create(kube.About(ctx, o), o); update || !exists(err) {
			return err
		}
		return nil
	})
}

// update patches a CRD, unless the apiserver would only put its own defaults back.
func (w Writer) update(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if o.Is(kube.CRDKind) && !differs(o, live) {
		after, err := PatchUnrecorded(ctx, w.Cluster, o, live, true)
		content := func(crd *unstructured.Unstructured) []any {
			return []any{crd.Object["spec"], crd.GetLabels(), crd.GetAnnotations()}
		}
		if err != nil || reflect.DeepEqual(content(after), content(live)) {
			return live, err
		}
	}
	return PatchUnrecorded(ctx, w.Cluster, o, live, false)
}

// Unserved returns the refusal of an object in a version that one of some CRDs does not serve, if there is one.
func Unserved(objects, crds []kube.Object) error {
	for _, crd := range crds {
		kinds := DefinedKinds(crd.Unstructured)
		for _, o := range objects {
			if len(kinds) > 0 && o.Is(kinds[0].GroupKind()) && !slices.Contains(kinds, o.GroupVersionKind()) {
				version := redact.Own(o.GroupVersionKind().Version)
				return fault.Failf(api.ReasonRefused, "%s is in the version %s, which the chart's %s does not serve", o, version, crd)
			}
		}
	}
	return nil
}

// Loosens reports whether a CRD loses a rule that compares an object with its former self.
func Loosens(before, after *unstructured.Unstructured) bool {
	return slices.ContainsFunc(versionsOf(after, "served"), func(version string) bool {
		kept := transitionRules(map[string]any(schemaIn(after, version)), "")
		had := transitionRules(map[string]any(schemaIn(before, version)), "")
		return slices.ContainsFunc(had, func(rule string) bool { return !slices.Contains(kept, rule) })
	})
}

// transitionRules returns each with its path.
func transitionRules(node any, path string) (rules []string) {
	switch node := node.(type) {
	case map[string]any:
		for key, value := range node {
			rules = append(rules, transitionRules(value, path+"/"+key)...)
		}
	case []any:
		for _, item := range node {
			rules = append(rules, transitionRules(item, path)...)
		}
	case string:
		if strings.HasSuffix(path, "/x-kubernetes-validations/rule") && strings.Contains(node, "oldSelf") {
			return []string{path + " " + node}
		}
	}
	return rules
}

// tryUpdate returns the refusal that a CRD's update would meet. One that does not change costs no request.
func (w Writer) tryUpdate(ctx context.Context, o kube.Object, live *unstructured.Unstructured) error {
	way, err := Writer{Cluster: w.Cluster, DryRun: true}.MigrateStored(ctx, o, live)
	if err != nil || live == nil || way.Note != "" || !differs(o, live) {
		return err
	}
	_, err = PatchUnrecorded(ctx, w.Cluster, o, live, true)
	return err
}

// differs reports whether an update sets something in a CRD, or takes something from its versions. What else the live
// one has may be the apiserver's defaults.
func differs(o kube.Object, live *unstructured.Unstructured) bool {
	after := GuessUnrecorded(o, live).Object
	return !within(after, live.Object) || !within(kube.Child(live.Object, "spec", "versions"), kube.Child(after, "spec", "versions"))
}

// DefinedKinds returns the kinds that a CRD has the cluster serve.
func DefinedKinds(crd *unstructured.Unstructured) []schema.GroupVersionKind {
	if crd == nil || crd.GroupVersionKind().GroupKind() != kube.CRDKind {
		return nil
	}
	group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
	kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
	raw, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
	versions, _ := raw.([]any)
	var kinds []schema.GroupVersionKind
	for _, entry := range versions {
		version, _ := entry.(map[string]any)
		if name, ok := version["name"].(string); ok && version["served"] == true {
			kinds = append(kinds, schema.GroupVersionKind{Group: group, Version: name, Kind: kind})
		}
	}
	return kinds
}
