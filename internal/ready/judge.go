package ready

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
)

// The kinds that run to an end.
var (
	JobKind = schema.GroupKind{Group: "batch", Kind: "Job"}
	PodKind = schema.GroupKind{Kind: "Pod"}
)

// slowKinds are the built-in kinds that are not ready the moment they exist.
var slowKinds = map[schema.GroupKind]bool{
	{Group: "apps", Kind: "Deployment"}: true, {Group: "apps", Kind: "StatefulSet"}: true,
	{Group: "apps", Kind: "DaemonSet"}: true, {Group: "apps", Kind: "ReplicaSet"}: true,
	{Kind: "ReplicationController"}: true, {Kind: "PersistentVolumeClaim"}: true, PodKind: true,
}

// Readiness returns those of a release's objects that are worth waiting for, and their judge.
func Readiness(objects []kube.Object, rules []api.Health, waitForJobs bool) ([]kube.Object, Judge, error) {
	var awaited []kube.Object
	var judges []func(*unstructured.Unstructured) State
	for _, object := range objects {
		judge, err := judgeFor(object, rules, waitForJobs)
		if err != nil {
			return nil, nil, err
		}
		if judge != nil {
			awaited, judges = append(awaited, object), append(judges, judge)
		}
	}
	return awaited, func(i int, live *unstructured.Unstructured) State {
		if live != nil {
			return judges[i](live)
		}
		_, expires, _ := unstructured.NestedFieldNoCopy(awaited[i].Object, "spec", "ttlSecondsAfterFinished")
		return State{Done: expires, Detail: "it does not exist"}
	}, nil
}

func judgeFor(object kube.Object, rules []api.Health, waitForJobs bool) (func(*unstructured.Unstructured) State, error) {
	for _, rule := range rules {
		switch ok, err := kube.Matches(rule.Target, object); {
		case err != nil, ok && rule.Ignore:
			return nil, err
		case ok:
			return compileRule(rule)
		}
	}
	kind := object.GroupVersionKind()
	switch {
	case kind.GroupKind() == JobKind && waitForJobs:
		return Finished, nil
	case slowKinds[kind.GroupKind()], !scheme.Scheme.Recognizes(kind):
		return Current, nil
	}
	return nil, nil
}

// Current judges by kstatus, except that only a pod that has ended counts as
// failed: a crash loop or a missed progress deadline may still recover.
func Current(live *unstructured.Unstructured) State {
	kind := live.GroupVersionKind().GroupKind()
	if kind == PodKind || kind == JobKind {
		if state := Finished(live); state.Failed || state.Done || kind == JobKind {
			return state
		}
	}
	if paused, _, _ := unstructured.NestedBool(live.Object, "spec", "paused"); paused && kind.Kind == "Deployment" {
		return State{Done: true}
	}
	result, err := status.Compute(live)
	if err != nil {
		return State{Detail: "its status cannot be read: " + err.Error()}
	}
	return State{Done: result.Status == status.CurrentStatus, Detail: result.Message}
}

// Finished judges a Job or a Pod by whether it has run to its end. Any other
// object has finished once it exists.
func Finished(live *unstructured.Unstructured) State {
	switch live.GroupVersionKind().GroupKind() {
	case JobKind:
		if failed, ok := condition(live, "Failed"); ok {
			return State{Failed: true, Detail: failed}
		}
		_, complete := condition(live, "Complete")
		return State{Done: complete, Detail: "not finished"}
	case PodKind:
		phase, _, _ := unstructured.NestedString(live.Object, "status", "phase")
		return State{Done: phase == "Succeeded", Failed: phase == "Failed", Detail: "phase " + cmp.Or(phase, "Pending")}
	}
	return State{Done: true}
}

// Gone judges objects that are being deleted, given them as they were before.
func Gone(before []*unstructured.Unstructured) Judge {
	return func(i int, live *unstructured.Unstructured) State {
		if live == nil || live.GetUID() != before[i].GetUID() {
			return State{Done: true}
		}
		if finalizers := live.GetFinalizers(); len(finalizers) > 0 {
			return State{Detail: "its deletion is held by the finalizer " + strings.Join(finalizers, ", ")}
		}
		return State{Detail: "it is being deleted"}
	}
}

// condition returns the reason and message of a condition that is true.
func condition(live *unstructured.Unstructured, name string) (string, bool) {
	withConditions, err := status.GetObjectWithConditions(live.Object)
	if err != nil {
		return "", false
	}
	for _, c := range withConditions.Status.Conditions {
		if c.Type == name && c.Status == "True" {
			return strings.TrimSuffix(fmt.Sprintf("%s: %s", c.Reason, c.Message), ": "), true
		}
	}
	return "", false
}
