package ready

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

const onDelete = "OnDelete"

// counts is what a workload's status counts.
type counts struct {
	wanted, present, updated, available int64
	// spare is how many may be missing, where the cluster is why.
	spare int64
}

func replicasOf(live *unstructured.Unstructured) counts {
	return counts{
		wanted: number(live, "spec", "replicas"), present: number(live, "status", "replicas"),
		updated: number(live, "status", "updatedReplicas"), available: number(live, "status", "availableReplicas"),
	}
}

// state judges a workload whose controller replaces toUpdate of its pods.
func (p counts) state(toUpdate int64) State {
	missing := p.wanted - p.available
	switch {
	case p.updated < toUpdate:
		return State{Detail: redact.Sprintf("Updated: %d/%d", p.updated, toUpdate)}
	case p.present > p.wanted:
		return State{Detail: redact.Sprintf("old pods left: %d", p.present-p.wanted)}
	case missing <= 0:
		return State{Done: true}
	}
	state := State{Detail: redact.Sprintf("Available: %d/%d", p.available, p.wanted)}
	if p.available > 0 && missing <= p.spare {
		state.Excuse = NoRoom
	}
	return state
}

// stateOnDelete judges a workload whose controller replaces no pod.
func (p counts) stateOnDelete() State {
	state := p.state(0)
	if old := p.present - p.updated; old > 0 {
		state.Warning = redact.Sprintf("%d of its %d pods stay as they were until they are deleted, as its strategy is OnDelete", old, p.wanted)
		state.Detail, state.Untried = joined(state.Detail, state.Warning), p.updated == 0
	}
	return state
}

func deployment(live *unstructured.Unstructured) State {
	p := replicasOf(live)
	if kube.Child(live.Object, "spec", "paused") == true {
		state := State{Done: true}
		if !p.state(p.wanted).Done {
			state.Warning = redact.Sprintf("it is paused, with %d of %d pods updated", p.updated, p.wanted)
			state.Untried = p.updated == 0 && p.wanted > 0
		}
		return state
	}
	p.spare = maxUnavailable(live, "strategy", p.wanted, false)
	// A quota may hold back the last pods for good. The old ones must be gone all the same.
	if conditionOf(live, "ReplicaFailure").is("True") {
		return p.state(max(p.present, p.wanted-p.spare))
	}
	return p.state(p.wanted)
}

func statefulSet(live *unstructured.Unstructured) State {
	p := replicasOf(live)
	if number(live, "spec", "minReadySeconds") == 0 {
		p.available = number(live, "status", "readyReplicas") // Before Kubernetes 1.23 it is the only count.
	}
	if text(live, "spec", "updateStrategy", "type") == onDelete {
		return p.stateOnDelete()
	}
	partition := number(live, "spec", "updateStrategy", "rollingUpdate", "partition")
	state := p.state(p.wanted - partition)
	if old := p.present - p.updated; old > 0 && partition > 0 {
		state.Warning = redact.Sprintf("%d of its %d pods stay as they were, as its partition is %d", old, p.wanted, partition)
		state.Untried = p.updated == 0
	}
	return state
}

func daemonSet(live *unstructured.Unstructured) State {
	p := counts{
		wanted: number(live, "status", "desiredNumberScheduled"), present: number(live, "status", "currentNumberScheduled"),
		updated: number(live, "status", "updatedNumberScheduled"), available: number(live, "status", "numberAvailable"),
	}
	if text(live, "spec", "updateStrategy", "type") == onDelete {
		p.spare = p.wanted
		return p.stateOnDelete()
	}
	p.spare = maxUnavailable(live, "updateStrategy", p.wanted, true)
	return p.state(min(max(p.present, p.wanted-p.spare), p.wanted)) // A quota may hold back the last pods for good.
}

// replicaSet serves ReplicationControllers too. Neither replaces a pod.
func replicaSet(live *unstructured.Unstructured) State { return replicasOf(live).state(0) }

// maxUnavailable rounds a percentage as the kind's controller does.
func maxUnavailable(live *unstructured.Unstructured, strategy string, wanted int64, roundUp bool) int64 {
	value := intstr.Parse(fmt.Sprint(kube.Child(live.Object, "spec", strategy, "rollingUpdate", "maxUnavailable")))
	spare, _ := intstr.GetScaledValueFromIntOrPercent(&value, int(wanted), roundUp) // Without a value none may be missing.
	return int64(spare)
}
