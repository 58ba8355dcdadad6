package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/pager"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/warn"
)

// crdSpread is how long an apiserver waits for its peers to hear of a new CRD. They need as long to store in another version.
const crdSpread = 5 * time.Second

func versionsOf(crd *unstructured.Unstructured, with string) (names []string) {
	versions, _ := kube.Child(crd.Object, "spec", "versions").([]any)
	for _, version := range versions {
		if name, _ := kube.Child(version, "name").(string); with == "" || kube.Child(version, with) == true {
			names = append(names, name)
		}
	}
	return names
}

// droppedVersions returns those that a live CRD has stored objects in, and that its manifest lacks.
func droppedVersions(o kube.Object, live *unstructured.Unstructured) []string {
	if !o.Is(kube.CRDKind) || live == nil {
		return nil
	}
	stored, _, _ := unstructured.NestedStringSlice(live.Object, "status", "storedVersions")
	return slices.DeleteFunc(stored, func(version string) bool { return slices.Contains(versionsOf(o.Unstructured, ""), version) })
}

// MigrateStored makes a CRD's update possible that drops a stored version, by rewriting its objects in one that stays.
// The Way has no Note if there is no such version. It is safe to repeat.
func (w Writer) MigrateStored(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (Way, error) {
	dropped := droppedVersions(o, live)
	if len(dropped) == 0 {
		return Way{}, nil
	}
	served := versionsOf(live, "served")
	kept := slices.DeleteFunc(slices.Concat(versionsOf(o.Unstructured, "storage"), versionsOf(o.Unstructured, "")), func(version string) bool {
		return !slices.Contains(served, version)
	})
	from, to := redact.Own(strings.Join(dropped, ", ")), redact.Own(cmp.Or(slices.Concat(kept, versionsOf(o.Unstructured, "storage"))...))
	refuse := func(why redact.Text) (Way, error) {
		return Way{}, immutableError{error: fault.Failf(api.ReasonRefused, "%s drops the version %s, in which objects are stored, and %s", o, from, why)}
	}
	objects, err := w.objectsOf(ctx, live, cmp.Or(slices.Concat(kept, served)...))
	if err != nil {
		return Way{}, err
	}
	if len(kept) == 0 && len(objects) > 0 {
		return refuse(redact.Sprintf("the cluster does not serve %s yet; first deploy a version of the chart that has both %s and %[1]s", to, from))
	}
	if lost, err := w.lostIn(ctx, o.Unstructured, live, dropped, to.String(), objects); err != nil {
		return Way{}, err
	} else if lost != "" {
		return refuse(redact.Sprintf("%s has no place for %s; convert that object first, as the chart's upgrade notes say", to, lost))
	}
	// The update cannot be tried before the rewriting, but a creation can.
	if invalid, err := Invalid(ctx, w.Cluster, o); err != nil {
		return Way{}, err
	} else if invalid != nil {
		return Way{}, immutableError{error: invalid}
	}
	way := Way{Note: redact.Sprintf("its %d objects are rewritten from %s to %s", len(objects), from, to)}
	if w.DryRun {
		return way, nil
	}
	warn.Printf(ctx, "%s drops a stored version: %s", o, way.Note)
	return way, w.rewriteStored(ctx, o, live, to.String())
}

func (w Writer) clientOf(crd *unstructured.Unstructured, version, namespace string) dynamic.ResourceInterface {
	plural, group, _ := strings.Cut(crd.GetName(), ".")
	of := kube.Object{Unstructured: &unstructured.Unstructured{}, Resource: schema.GroupVersionResource{Group: group, Version: version, Resource: plural}}
	of.SetNamespace(namespace)
	return w.Cluster.Client(of)
}

func (w Writer) objectsOf(ctx context.Context, crd *unstructured.Unstructured, version string) (all []*unstructured.Unstructured, err error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return w.clientOf(crd, version, metav1.NamespaceAll).List(ctx, options)
	})
	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		all = append(all, object.(*unstructured.Unstructured))
		return nil
	})
	if err != nil {
		return nil, redact.Errorf("list the objects of %s: %w", crd.GetName(), err)
	}
	return all, nil
}

// rewriteStored makes a version the one that is stored, writes each object anew, and then says that none is in another.
func (w Writer) rewriteStored(ctx context.Context, o kube.Object, live *unstructured.Unstructured, to string) error {
	_, err := patch(ctx, w.Cluster, o, live, false, func(live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		wanted := live.DeepCopy()
		versions, _ := kube.Child(wanted.Object, "spec", "versions").([]any)
		if !slices.Contains(versionsOf(live, ""), to) { // It has no objects.
			versions = append(versions, runtime.DeepCopyJSONValue(kube.Child(o.Object, "spec", "versions", strconv.Itoa(slices.Index(versionsOf(o.Unstructured, ""), to)))))
		}
		for _, version := range versions {
			version.(map[string]any)["storage"] = kube.Child(version, "name") == to
		}
		return wanted, unstructured.SetNestedSlice(wanted.Object, versions, "spec", "versions")
	})
	if err == nil {
		err = kube.Sleep(ctx, crdSpread)
	}
	if err != nil {
		return err
	}
	objects, err := w.objectsOf(ctx, live, to)
	if err != nil {
		return err
	}
	options := metav1.PatchOptions{FieldManager: kube.FieldManager}
	if err := kube.Each(len(objects), func(i int) error {
		_, err := w.clientOf(live, to, objects[i].GetNamespace()).Patch(ctx, objects[i].GetName(), types.MergePatchType, []byte("{}"), options)
		if err != nil && !fault.Absent(err) {
			return redact.Errorf("rewrite the %s %s as %s: %w", objects[i].GetKind(), objects[i].GetName(), to, err)
		}
		return nil
	}); err != nil {
		return err
	}
	stored := fmt.Appendf(nil, `{"status": {"storedVersions": [%q]}}`, to)
	if _, err := w.Cluster.Client(o).Patch(ctx, o.GetName(), types.MergePatchType, stored, options, "status"); err != nil {
		return redact.Errorf("note the stored version of %s: %w", o, err)
	}
	return nil
}
