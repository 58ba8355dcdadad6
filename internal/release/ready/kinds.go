package ready

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

// builtIn has the built-in kinds that are not ready the moment they exist. docs/objects.md has the same table in words.
var builtIn = map[schema.GroupKind]rule{
	{Group: "apps", Kind: "Deployment"}:  observed(deployment),
	{Group: "apps", Kind: "StatefulSet"}: observed(statefulSet),
	{Group: "apps", Kind: "DaemonSet"}:   observed(daemonSet),
	{Group: "apps", Kind: "ReplicaSet"}:  observed(replicaSet),
	{Kind: "ReplicationController"}:      observed(replicaSet),
	kube.JobKind:                         Finished,
	kube.PodKind:                         pod,
	kube.ClaimKind:                       claim,
	kube.CRDKind:                         definition,

	{Group: "apiregistration.k8s.io", Kind: "APIService"}: apiService,
}

var unobserved = State{Detail: "its controller has not seen the change yet"}

func observed(judge rule) rule {
	return func(live *unstructured.Unstructured) State {
		if behind(number(live, "status", "observedGeneration"), live) {
			return unobserved
		}
		return judge(live)
	}
}

// job takes only the chart's own word that a Job is not to run: one that a queue has suspended will be resumed.
func job(o kube.Object, live *unstructured.Unstructured) State {
	state := Finished(live)
	paused := func(job *unstructured.Unstructured) bool {
		return kube.Child(job.Object, "spec", "suspend") == true || kube.Child(job.Object, "spec", "parallelism") == int64(0)
	}
	if !state.Done && !state.Failed && paused(o.Unstructured) && paused(live) && live.GetLabels()["kueue.x-k8s.io/queue-name"] == "" {
		return State{Done: true, Warning: "it is suspended, and has not run"}
	}
	return state
}

func pod(live *unstructured.Unstructured) State {
	state := Finished(live)
	state.Done = state.Done || !state.Failed && conditionOf(live, "Ready").is("True")
	return state
}

func claim(live *unstructured.Unstructured) State {
	phase := cmp.Or(text(live, "status", "phase"), "Pending")
	state := State{Done: phase == "Bound", Detail: "phase " + redact.Quote(phase)}
	// The scheduler names a node once a pod wants the claim, and from then on the volume is under way.
	if phase == "Pending" && live.GetAnnotations()["volume.kubernetes.io/selected-node"] == "" && text(live, "spec", "volumeName") == "" {
		state.Excuse = NoConsumer
	}
	return state
}

func definition(live *unstructured.Unstructured) State {
	if names := conditionOf(live, "NamesAccepted"); names.is("False") {
		return State{Detail: names.text()}
	}
	established := conditionOf(live, "Established")
	return State{Done: established.is("True"), Detail: joined("not established", established.cause())}
}

// apiService bears with one that is not available: many get their certificate from a hook that runs after the wait.
func apiService(live *unstructured.Unstructured) State {
	available := conditionOf(live, "Available")
	return State{Done: available.is("True"), Detail: joined("not available", available.cause()), Excuse: Bearable}
}

// hints are conditions that are usual, but by no convention mean that an object will ever be otherwise.
var hints = []struct{ name, bad string }{
	{"Available", "False"}, {"Healthy", "False"}, {"Accepted", "False"}, {"Programmed", "False"}, {"Valid", "False"}, {"Synced", "False"},
	{"Failed", "True"}, {"Degraded", "True"},
}

// custom bears with an object that the chart tells its controller to leave alone.
func custom(o kube.Object, live *unstructured.Unstructured) State {
	state := byStatus(o, live)
	for _, field := range []string{"suspend", "paused"} {
		if !state.Done && kube.Child(o.Object, "spec", field) == true {
			return State{Detail: joined(redact.Sprintf("it has spec.%s", field), state.Detail), Excuse: Bearable}
		}
	}
	return state
}

// byStatus judges by the conventions of kstatus: observedGeneration, Reconciling, Stalled and Ready.
func byStatus(o kube.Object, live *unstructured.Unstructured) State {
	if !seen(o, live) {
		return unobserved
	}
	for _, name := range []string{"Reconciling", "Stalled"} {
		if c := conditionOf(live, name); c.is("True") {
			return State{Detail: c.text()}
		}
	}
	switch ready := conditionOf(live, "Ready"); {
	case ready.is("False"), ready.is("Unknown"):
		return State{Detail: ready.text()}
	case ready != nil && o.HasStatus && behind(ready["observedGeneration"], live):
		// Not every controller writes a condition anew that has not changed.
		return State{Detail: "its condition Ready is from before the change", Excuse: Bearable}
	case ready != nil:
		return State{Done: true}
	}
	for _, hint := range hints {
		if c := conditionOf(live, hint.name); c.is(hint.bad) {
			return State{Detail: c.text(), Excuse: Bearable}
		}
	}
	if phase := text(live, "status", "phase"); slices.Contains([]string{"failed", "error", "degraded"}, strings.ToLower(phase)) {
		return State{Detail: "phase " + redact.Quote(phase), Excuse: Bearable}
	}
	if status, _ := live.Object["status"].(map[string]any); o.HasStatus && len(status) == 0 && live.GetGeneration() == 1 {
		return State{Detail: redact.Sprintf("no controller has reported on the %s yet", live.GetKind()), Excuse: NoController}
	}
	return State{Done: true}
}

// seen reports whether the status is about the present spec. Without a status subresource, each
// write of the status is a new generation, so a controller that has caught up is one behind.
func seen(o kube.Object, live *unstructured.Unstructured) bool {
	return !o.HasStatus || !behind(kube.Child(live.Object, "status", "observedGeneration"), live)
}
