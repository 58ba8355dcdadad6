// Package recreate replaces an object that Kubernetes does not let change, in the way that does least harm to its kind.
// Each part finds from the cluster what is left to do, so a run may die between any two requests.
package recreate

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/release/pods"
)

// goneSoon is how long Clear waits for the garbage collector, before it leaves the waiting to the step's retries.
const goneSoon = 5 * time.Second

var (
	deploymentKind  = schema.GroupKind{Group: appsv1.GroupName, Kind: "Deployment"}
	daemonSetKind   = schema.GroupKind{Group: appsv1.GroupName, Kind: "DaemonSet"}
	statefulSetKind = schema.GroupKind{Group: appsv1.GroupName, Kind: "StatefulSet"}
)

// Recreator is an apply.Recreator. Deletions returns the judge of the release's.
type Recreator struct {
	Cluster   *kube.Cluster
	Deletions func(context.Context) (deletion.Judge, error)
	// LookedUp has the Secrets that the templates have read, as NAMESPACE/NAME.
	LookedUp []string
}

// adopts reports whether an object's successor can take its pods over, and replace them as in any rollout.
func adopts(o kube.Object) bool { return o.Is(deploymentKind, daemonSetKind, statefulSetKind) }

// Way says what recreating an object would do.
func (r Recreator) Way(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (way apply.Way, _ error) {
	switch {
	case adopts(o) && !apply.Keeps(live):
		return wayOfWorkload(o, live), nil
	case o.Is(kube.SecretKind) && slices.Contains(r.LookedUp, o.GetNamespace()+"/"+o.GetName()):
		return apply.Way{Never: "the chart reads its values from it"}, nil
	case o.GetKind() == "ConfigMap" && hasOthersKeys(o, live):
		return apply.Way{Never: "somebody has added keys to it"}, nil
	}
	judge, err := r.Deletions(ctx)
	if err != nil {
		return way, err
	}
	if way.Never, err = judge.Precious(ctx, o, live); err != nil || way.Never != "" {
		return way, err
	}
	switch {
	case o.Is(kube.JobKind):
		way.Note, way.Stops = "it runs again, and any pod that still runs stops", true
	case pods.Runs(live):
		way.Note, way.Stops = "its pods stop", true
	case o.GetKind() == "Service":
		way.Note = "it gets another address, and has none for a moment"
	case !merge.BuiltIn(live):
		way.Note, way.Stops = "what others have set in it and what its operator has made for it go too, so pods may stop", true
	}
	return way, nil
}

// hasOthersKeys reports whether a ConfigMap has a key that somebody else has set, and that its replacement would lack.
func hasOthersKeys(o kube.Object, live *unstructured.Unstructured) bool {
	for _, field := range []string{"data", "binaryData"} {
		keys, _ := live.Object[field].(map[string]any)
		for key := range keys {
			if kube.Child(o.Object, field, key) == nil && kube.ManagedByOthers(live, field, key) {
				return true
			}
		}
	}
	return false
}

func wayOfWorkload(o kube.Object, live *unstructured.Unstructured) apply.Way {
	if !o.Is(statefulSetKind) {
		way := apply.Way{Note: "its pods keep running until they are replaced as in any rollout"}
		before, _, _ := unstructured.NestedStringMap(live.Object, "spec", "selector", "matchLabels")
		for key, value := range before {
			if now := text(o.Unstructured, "spec", "selector", "matchLabels", key); o.Is(deploymentKind) && now != "" && now != value {
				way.Note = "its pods keep running until they are replaced as in any rollout, but a Service that selects the new labels has none until then"
			}
		}
		return way
	}
	way := apply.Way{Note: "it keeps its claims, and its pods until they are replaced as in any rollout"}
	had := claimTemplates(live)
	adds := slices.ContainsFunc(claimTemplates(o.Unstructured), func(name string) bool { return !slices.Contains(had, name) })
	if adds || text(o.Unstructured, "spec", "serviceName") != text(live, "spec", "serviceName") {
		way.Note, way.Stops = "it keeps its claims, and its pods stop one after the other", true
	}
	if len(deletion.ScaledAway(live, o.Unstructured)) > 0 {
		way.Note += "; but whenScaled deletes the claims of the replicas that go"
	}
	if len(had) > 0 {
		way.Note += "; a claim that exists keeps its size and its class"
	}
	return way
}

func text(object *unstructured.Unstructured, path ...string) string {
	value, _ := kube.Child(object.Object, path...).(string)
	return value
}

func claimTemplates(set *unstructured.Unstructured) (names []string) {
	templates, _ := kube.Child(set.Object, "spec", "volumeClaimTemplates").([]any)
	for _, template := range templates {
		name, _ := kube.Child(template, "metadata", "name").(string)
		names = append(names, name)
	}
	return names
}

// Clear deletes the live object. A workload leaves its pods and its claims behind, and a Job first takes its pods along.
func (r Recreator) Clear(ctx context.Context, o kube.Object, live *unstructured.Unstructured) error {
	policy := metav1.DeletePropagationBackground
	if adopts(o) {
		policy = metav1.DeletePropagationOrphan
	} else if o.Is(kube.JobKind) {
		policy = metav1.DeletePropagationForeground
	}
	if err := r.Cluster.Delete(ctx, o, live.GetUID(), policy); err != nil {
		return err
	}
	for end := time.Now().Add(goneSoon); time.Now().Before(end); {
		now, err := r.Cluster.Get(ctx, o)
		if err != nil || now == nil {
			return err
		}
		if err := kube.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
	return fault.Transientf(fault.CauseTerminating, "%s is being deleted, and is created anew once it is gone", o)
}
