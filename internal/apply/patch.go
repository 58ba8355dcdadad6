package apply

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
)

// Patch sets on the live object what target holds, and removes from it what
// only the earlier forms held. It sends nothing if there is nothing to change.
func Patch(ctx context.Context, cluster *kube.Cluster, target kube.Object, live *unstructured.Unstructured, earlier []kube.Object, dryRun bool) (*unstructured.Unstructured, error) {
	patchType, patch, err := threeWay(leaveScaleAlone(target, live, earlier), live, earlier)
	if err != nil {
		return nil, fault.Permanentf("compute the patch for %s: %w", target, err)
	}
	if string(patch) == "{}" {
		return live, nil
	}
	// The UID keeps the patch off an object that replaced the one whose owner was checked.
	if patch, err = withUID(patch, live.GetUID()); err != nil {
		return nil, err
	}
	patched, err := cluster.Client(target).Patch(ctx, target.GetName(), patchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager, DryRun: dryRunOption(dryRun)})
	switch {
	case fault.Absent(err), err != nil && strings.Contains(err.Error(), "metadata.uid: Invalid value"):
		return nil, fault.Transientf("conflict", "%s was deleted while it was being patched", target)
	case err != nil:
		return nil, fmt.Errorf("patch %s: %w", target, err)
	}
	return patched, nil
}

func withUID(patch []byte, uid types.UID) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(patch, &fields); err != nil {
		return nil, err
	}
	meta := map[string]json.RawMessage{}
	if raw, ok := fields["metadata"]; ok {
		if err := json.Unmarshal(raw, &meta); err != nil {
			return nil, err
		}
	}
	meta["uid"] = fmt.Appendf(nil, "%q", uid)
	var err error
	if fields["metadata"], err = json.Marshal(meta); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

func threeWay(target kube.Object, live *unstructured.Unstructured, earlier []kube.Object) (types.PatchType, []byte, error) {
	if len(earlier) == 0 {
		earlier = []kube.Object{target} // Adopting an object must remove nothing from it.
	}
	documents := make([][]byte, 0, len(earlier)+2)
	for _, o := range append([]kube.Object{target, {Unstructured: live}}, earlier...) {
		document, err := json.Marshal(o.Object)
		if err != nil {
			return "", nil, err
		}
		documents = append(documents, document)
	}
	wanted, current, originals := documents[0], documents[1], documents[2:]

	if typed, err := scheme.Scheme.New(target.GroupVersionKind()); err == nil {
		meta, err := strategicpatch.NewPatchMetaFromStruct(typed)
		if err != nil {
			return "", nil, err
		}
		original := union(originals, func(a, b []byte) ([]byte, error) {
			return strategicpatch.StrategicMergePatchUsingLookupPatchMeta(a, b, meta)
		})
		patch, err := strategicpatch.CreateThreeWayMergePatch(original, wanted, current, meta, true)
		// A cluster may be newer than these types.
		if err == nil || !strings.Contains(err.Error(), "unable to find api field") {
			return types.StrategicMergePatchType, patch, err
		}
	}
	patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(union(originals, jsonpatch.MergePatch), wanted, current)
	return types.MergePatchType, patch, err
}

// union merges the earlier forms of an object into one that holds every field
// that any of them set. A form too broken to merge was never applied.
func union(forms [][]byte, merge func(a, b []byte) ([]byte, error)) []byte {
	all := forms[0]
	for _, form := range forms[1:] {
		if merged, err := merge(all, withoutNulls(form)); err == nil {
			all = merged
		}
	}
	return all
}

// withoutNulls keeps a merge from reading an empty field as a deletion.
func withoutNulls(document []byte) []byte {
	if stripped, err := jsonpatch.MergePatch([]byte("{}"), document); err == nil {
		return stripped
	}
	return document
}

// leaveScaleAlone gives the target the live number of replicas when an
// autoscaler has set it and the chart has no new number to ask for.
func leaveScaleAlone(target kube.Object, live *unstructured.Unstructured, earlier []kube.Object) kube.Object {
	current, scaled, _ := unstructured.NestedInt64(live.Object, "spec", "replicas")
	if !scaled || len(earlier) == 0 || !autoscaled(live) {
		return target
	}
	wanted, asks, _ := unstructured.NestedInt64(target.Object, "spec", "replicas")
	if before, asked, _ := unstructured.NestedInt64(earlier[0].Object, "spec", "replicas"); asks && (!asked || wanted != before) || !asks && !asked {
		return target
	}
	target.Unstructured = target.DeepCopy()
	_ = unstructured.SetNestedField(target.Object, current, "spec", "replicas") // A spec that is no map is the apiserver's to refuse.
	return target
}

func autoscaled(live *unstructured.Unstructured) bool {
	for _, entry := range live.GetManagedFields() {
		if entry.Subresource == "scale" && !strings.HasPrefix(entry.Manager, "kubectl") {
			return true
		}
	}
	return false
}

// PatchLocally returns what Patch would store, as far as that can be known without the apiserver.
func PatchLocally(target kube.Object, live *unstructured.Unstructured, earlier ...kube.Object) (*unstructured.Unstructured, error) {
	patchType, patch, err := threeWay(leaveScaleAlone(target, live, earlier), live, earlier)
	if err != nil {
		return nil, fault.Permanentf("compute the patch for %s: %w", target, err)
	}
	document, err := json.Marshal(live.Object)
	if err != nil {
		return nil, err
	}
	if typed, _ := scheme.Scheme.New(target.GroupVersionKind()); patchType == types.StrategicMergePatchType {
		document, err = strategicpatch.StrategicMergePatch(document, patch, typed)
	} else {
		document, err = jsonpatch.MergePatch(document, patch)
	}
	if err != nil {
		return nil, fault.Permanentf("apply the patch for %s: %w", target, err)
	}
	patched := &unstructured.Unstructured{}
	return patched, patched.UnmarshalJSON(document)
}

// Store makes the live object, which may be nil, exactly wanted. It fails with
// a conflict if the object has changed since it was read.
func Store(ctx context.Context, cluster *kube.Cluster, wanted kube.Object, live *unstructured.Unstructured) (err error) {
	if live == nil {
		_, err = cluster.Client(wanted).Create(ctx, wanted.Unstructured, metav1.CreateOptions{FieldManager: kube.FieldManager})
	} else {
		wanted.SetManagedFields(nil)
		wanted.SetResourceVersion(live.GetResourceVersion())
		_, err = cluster.Client(wanted).Update(ctx, wanted.Unstructured, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	}
	if err != nil {
		return fmt.Errorf("restore %s: %w", wanted, err)
	}
	return nil
}
