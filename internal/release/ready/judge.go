package ready

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/merge"
)

// rule judges one live object.
type rule func(live *unstructured.Unstructured) State

// Readiness returns those of a release's objects that are worth waiting for, and their judge.
func Readiness(objects []kube.Object, rules []api.Health, waitForJobs bool) ([]kube.Object, Judge, error) {
	var awaited []kube.Object
	var judges []rule
	for _, object := range objects {
		judge, err := ruleFor(object, rules, waitForJobs)
		if err != nil {
			return nil, nil, err
		}
		if judge != nil {
			awaited, judges = append(awaited, object), append(judges, judge)
		}
	}
	// ended keeps the outcome of a Job that was seen to end before it was deleted.
	ended := make([]*State, len(awaited))
	return awaited, func(i int, live *unstructured.Unstructured) State {
		if live == nil {
			return *cmp.Or(ended[i], new(absent(awaited[i])))
		}
		state := judges[i](live)
		if awaited[i].Is(kube.JobKind) && (state.Done || state.Failed) {
			ended[i] = &state
		}
		return state
	}, nil
}

func absent(o kube.Object) State {
	const unknown = "it was deleted before it was seen to finish, so its outcome is unknown"
	switch {
	case o.Is(kube.JobKind):
		return State{Failed: true, Detail: unknown}
	case kube.Child(o.Object, "spec", "ttlSecondsAfterFinished") != nil:
		return State{Detail: unknown, Excuse: Bearable}
	}
	return State{Detail: "it does not exist"}
}

func ruleFor(object kube.Object, rules []api.Health, waitForJobs bool) (rule, error) {
	for _, health := range rules {
		switch ok, err := kube.Matches(health.Target, object); {
		case err != nil, ok && health.Ignore:
			return nil, err
		case ok:
			return compileRule(health, object)
		}
	}
	_, hasRule := builtIn[object.Key().GroupKind]
	if object.Is(kube.JobKind) && !waitForJobs || !hasRule && merge.BuiltIn(object.Unstructured) {
		return nil, nil
	}
	return func(live *unstructured.Unstructured) State { return Current(object, live) }, nil
}

// Current judges the live state of a manifest's object. It is ready when its controller
// has done all that it will do unaided, and what it has made is healthy. Only what has run
// to its end can have failed: a crash loop or a missed progress deadline may still recover.
func Current(o kube.Object, live *unstructured.Unstructured) State {
	judge, hasRule := builtIn[o.Key().GroupKind]
	switch {
	case o.Is(kube.JobKind):
		return job(o, live)
	case live.GetDeletionTimestamp() != nil:
		return State{Detail: "it is being deleted"}
	case hasRule:
		return judge(live)
	case merge.BuiltIn(live):
		return State{Done: true}
	}
	return custom(o, live)
}

// Finished judges a Job or a Pod by whether it has run to its end. Any other
// object has finished once it exists.
func Finished(live *unstructured.Unstructured) State {
	switch live.GroupVersionKind().GroupKind() {
	case kube.JobKind:
		if failed := conditionOf(live, "Failed"); failed.is("True") {
			return State{Failed: true, Detail: failed.cause()}
		}
		return State{Done: conditionOf(live, "Complete").is("True"), Detail: "not finished"}
	case kube.PodKind:
		phase := text(live, "status", "phase")
		return State{Done: phase == "Succeeded", Failed: phase == "Failed", Detail: "phase " + redact.Own(cmp.Or(phase, "Pending"))}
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
			return State{Detail: "its deletion is held by the finalizer " + redact.Quote(strings.Join(finalizers, ", "))}
		}
		return State{Detail: "it is being deleted"}
	}
}

// condition is one of a status's conditions, or nil. Custom resources bend their form in every way, so none is relied on.
type condition map[string]any

func conditionOf(live *unstructured.Unstructured, name string) condition {
	conditions, _ := kube.Child(live.Object, "status", "conditions").([]any)
	var found condition
	// Some controllers append, and keep the older ones as a log.
	for _, c := range conditions {
		if c, ok := c.(map[string]any); ok && c["type"] == name {
			found = c
		}
	}
	return found
}

func (c condition) is(status string) bool { return strings.EqualFold(fmt.Sprint(c["status"]), status) }

func (c condition) cause() redact.Text {
	reason, _ := c["reason"].(string)
	message, _ := c["message"].(string)
	return redact.Quote(strings.Trim(reason+": "+message, ": "))
}

func (c condition) text() redact.Text {
	return redact.Join(": ", redact.Sprintf("%v is %v", c["type"], c["status"]), c.cause())
}

// behind reports whether an observedGeneration, which may be a number in a string, is older than the object.
func behind(observed any, live *unstructured.Unstructured) bool {
	generation, err := strconv.ParseInt(fmt.Sprint(observed), 10, 64)
	return err == nil && generation < live.GetGeneration()
}

func text(live *unstructured.Unstructured, path ...string) string {
	value, _ := kube.Child(live.Object, path...).(string)
	return value
}

func number(live *unstructured.Unstructured, path ...string) int64 {
	value, _ := kube.Child(live.Object, path...).(int64)
	return value
}
