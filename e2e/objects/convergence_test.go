package objects_test

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/diff"

	"github.com/helmflow/helmflow/api"
)

func TestGeneratedUpgradesEndAsAFreshInstall(t *testing.T) {
	t.Parallel()
	inBatches(t, 10, (*batch).converges)
}

// converges takes each trial through its revisions, and installs the last one afresh beside it.
func (b *batch) converges() {
	for _, c := range b.trials {
		c.revisions = c.charts()
		// In every other case the release goes back and forth between the two methods.
		for i := range c.revisions {
			c.revisions[i].clientSide = b.mode.ServerSide() && c.number%2 == 1 && c.IntN(2) == 0
		}
	}
	for step := 0; ; step++ {
		var namespaces []string
		want := map[string]api.Phase{}
		for _, c := range b.trials {
			if step >= len(c.revisions) {
				continue
			}
			deployed := []string{c.ours}
			if step == len(c.revisions)-1 {
				deployed = append(deployed, c.oracle)
			}
			for _, namespace := range deployed {
				b.chart(namespace, step, c.revisions[step])
				if b.mode.ServerSide() && c.number%2 == 1 {
					b.fields[namespace] = fmt.Sprint("serverSideApply: ", !c.revisions[step].clientSide)
				}
				if namespaces, want[namespace] = append(namespaces, namespace), api.PhaseDeployed; c.revisions[step].fails {
					want[namespace] = api.PhaseFailed
				}
			}
		}
		if len(namespaces) == 0 {
			break
		}
		ended := b.run(namespaces, "wait: false", "deploy")
		for _, c := range b.trials {
			for _, namespace := range []string{c.ours, c.oracle} {
				if got := ended[namespace]; got.Phase != want[namespace] {
					b.T.Errorf("chart %d ended %s in %s: %s\n%s", step+1, got.Phase, namespace, got.Message, c)
				}
			}
		}
	}
	for _, c := range b.trials {
		if got, want := content(b.live(c, c.ours)), content(b.live(c, c.oracle)); !reflect.DeepEqual(got, want) {
			b.T.Errorf("the upgraded objects differ (-fresh +upgraded):\n%s\n%s", diff.Diff(want, got), c)
		}
	}
}

// content returns objects whole, defaults included, but for what the cluster assigns.
func content(objects map[string]*unstructured.Unstructured) map[string]any {
	all := map[string]any{}
	for key, o := range objects {
		annotations := o.GetAnnotations()
		maps.DeleteFunc(annotations, func(key, _ string) bool {
			return slices.Contains([]string{"meta.helm.sh/release-namespace", "deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation"}, key)
		})
		o.Object["metadata"] = map[string]any{"labels": o.GetLabels(), "annotations": annotations}
		delete(o.Object, "status")
		// The apiserver spells this default out only if a StatefulSet's strategy has no type.
		if rolling, _, _ := unstructured.NestedMap(o.Object, "spec", "updateStrategy", "rollingUpdate"); len(rolling) == 1 && rolling["partition"] == int64(0) {
			unstructured.RemoveNestedField(o.Object, "spec", "updateStrategy", "rollingUpdate")
		}
		if spec, _ := o.Object["spec"].(map[string]any); o.GetKind() == "Service" {
			ports, _ := spec["ports"].([]any)
			for _, holder := range append(slices.Clone(ports), spec) {
				for _, assigned := range []string{"clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort"} {
					if holder := holder.(map[string]any); holder[assigned] != nil {
						holder[assigned] = "assigned"
					}
				}
			}
		}
		all[key] = withoutNulls(o.Object)
	}
	return all
}

// withoutNulls serves custom resources, where a create stores the nulls that a patch cannot.
func withoutNulls(node any) any {
	if node, ok := node.(map[string]any); ok {
		maps.DeleteFunc(node, func(_ string, value any) bool { return withoutNulls(value) == nil })
	}
	return node
}
