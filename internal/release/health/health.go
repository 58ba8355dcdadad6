// Package health is the rule by which a soak judges pods: what they have done since the last look, and whose fault
// that is. It is pure.
package health

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/pods"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Object is one of a release's objects, as a look has found it.
type Object struct {
	UID   types.UID
	State ready.State
	// Workload says that it is of a kind that has Pods, and Stopped that somebody has scaled it to none.
	Workload, Stopped bool
	Pods              []corev1.Pod
	MinReady          time.Duration
	// Paused says that its State is done whatever its pods do, and Rewritten that it has had a spec that no look has seen.
	Paused, Rewritten bool
	// Outgoing are the pods of an earlier template. One counts only if the soak has counted it before, as when somebody restarts it.
	Outgoing []corev1.Pod
	// Unreached says that the revision has changed its pods, and that none has that change.
	Unreached bool
	// Events tell of its pods that are gone. They are needed only if it is Unsettled.
	Events []corev1.Event
	// Dependent says that its release is not on trial. Only its pods count then, but for the Ailing, which were
	// broken before the change, and then for the new ones too.
	Dependent bool
	Ailing    []types.UID
}

// Finding is what speaks against an object. Pod is the one at fault, if one is.
type Finding struct {
	Verdict protocol.Verdict
	Text    redact.Text
	Pod     *corev1.Pod
}

// Look is one round's.
type Look struct {
	// Before is nil for the first. Next is filled in for the one that follows.
	Before, Next *protocol.Sight
	// Patience is how long a pod may take to get ready, as when an autoscaler has added it.
	Patience time.Duration
	Now      time.Time
}

// Worse reports whether a verdict says more against its subject than another.
func Worse(verdict, than protocol.Verdict) bool {
	order := []protocol.Verdict{protocol.VerdictPass, protocol.VerdictStarting, protocol.VerdictUnknown, protocol.VerdictFail}
	return slices.Index(order, verdict) > slices.Index(order, than)
}

// Key is how a Sight names an object.
func Key(uid types.UID) string { return fmt.Sprintf("%.8s", uid) }

// Judge returns the worst that an object and its pods have done since the last look.
func (l Look) Judge(o Object) Finding {
	for _, pod := range o.Outgoing {
		before, known := cmp.Or(l.Before, &protocol.Sight{}).Pods[Key(pod.UID)]
		if known && !before.Outgoing {
			o.Pods = append(slices.Clip(o.Pods), pod)
		} else if known || pod.Status.Phase != corev1.PodFailed {
			sight := sightOf(&pod)
			sight.Outgoing = true
			l.Next.Pods[Key(pod.UID)] = sight
		}
	}
	worst, missing := l.judgeGone(o), 0
	// serves says, for each template that some pods have, whether one of them is ready.
	serves := map[string]bool{}
	up := slices.ContainsFunc(o.Pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil && pods.Is(&pod, corev1.PodReady) })
	// A dependent's own sight says whether it has ailed, and when a look has first found a pod of it ready.
	own := protocol.PodSight{Ails: len(o.Ailing) > 0 || l.before(o.UID).Ails, ReadySince: l.before(o.UID).ReadySince}
	if up && own.ReadySince == 0 {
		own.ReadySince = l.Now.Unix()
	}
	if own.Ails || o.Dependent && own.ReadySince != 0 {
		l.Next.Pods[Key(o.UID)] = own
	}
	for i := range o.Pods {
		pod := &o.Pods[i]
		if found := l.judgePod(o, pod); Worse(found.Verdict, worst.Verdict) {
			worst, worst.Pod = found, pod
		}
		template := pods.Template(pod)
		if pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed {
			serves[template] = serves[template] || pods.Is(pod, corev1.PodReady)
		}
		if !pods.Is(pod, corev1.PodReady) || pod.DeletionTimestamp != nil {
			missing++
		}
	}
	serving := len(serves) > 0 && !slices.Contains(slices.Collect(maps.Values(serves)), false)
	switch {
	case o.Dependent && worst.Verdict == protocol.VerdictPass && !up && !o.State.Done && !own.Ails && own.ReadySince != 0:
		return Finding{Verdict: protocol.VerdictUnknown, Text: "has no ready pod left: " + o.State.Detail}
	case o.Dependent, worst.Verdict == protocol.VerdictFail:
	case o.Stopped:
		return Finding{Verdict: protocol.VerdictUnknown, Text: "has been scaled to no pods"}
	case o.Unreached:
		return Finding{Verdict: protocol.VerdictUnknown, Text: "has no pod of this revision"}
	case o.State.Untried:
		return Finding{Verdict: protocol.VerdictUnknown, Text: "has no pod of this revision: " + o.State.Warning}
	case o.State.Done && o.Rewritten:
		return Finding{Verdict: protocol.VerdictStarting, Text: "has been changed more than once since the last look"}
	case o.State.Done:
	case o.State.Failed || !o.Workload:
		return Finding{Verdict: protocol.VerdictFail, Text: "is no longer ready: " + o.State.Detail}
	case worst.Verdict != protocol.VerdictPass:
	case serving && missing == 0 && slices.ContainsFunc(o.Pods, func(pod corev1.Pod) bool { return l.settles(o, &pod) }):
		return Finding{Verdict: protocol.VerdictStarting, Text: "waits for a new pod to have been ready for minReadySeconds"}
	case serving && missing > 0:
		worst.Text = redact.Sprintf("lacks %d of its pods, which is the cluster's doing", missing)
	default:
		return Finding{Verdict: protocol.VerdictUnknown, Text: "is not ready, though none of its pods is at fault: " + o.State.Detail}
	}
	return worst
}

func (l Look) settles(o Object, pod *corev1.Pod) bool {
	return o.MinReady > 0 && l.Now.Sub(pods.Condition(pod, corev1.PodReady).LastTransitionTime.Time) <= o.MinReady+startUp
}

func (l Look) before(uid types.UID) protocol.PodSight {
	return cmp.Or(l.Before, &protocol.Sight{}).Pods[Key(uid)]
}

// judgeGone finds a pod that was evicted for its own use, or that had restarted when somebody deleted it.
func (l Look) judgeGone(o Object) Finding {
	restarts := map[types.UID]int32{}
	for _, event := range o.Events {
		pod := event.InvolvedObject
		before, known := l.Before.Pods[Key(pod.UID)]
		gone := known && !slices.ContainsFunc(o.Pods, func(there corev1.Pod) bool { return there.UID == pod.UID })
		ownUse := strings.Contains(event.Message, "exceed") && !strings.HasPrefix(event.Message, "The node ")
		if event.Reason == "Started" {
			restarts[pod.UID] += event.Count - 1
		}
		switch {
		case before.Outgoing && gone:
			l.Next.Pods[Key(pod.UID)] = before // Its events outlast it.
		case event.Reason == "Evicted" && ownUse && l.counts(o, event):
			return Finding{Verdict: protocol.VerdictFail, Text: redact.Sprintf("has lost the pod %s: Evicted: %s", pod.Name, event.Message)}
		case gone && !before.Ails && !before.Recovers && restarts[pod.UID] > before.Restarts:
			return Finding{Verdict: protocol.VerdictFail, Text: redact.Sprintf("had a container that restarted, in the pod %s, which is gone", pod.Name)}
		case gone && !before.Ails && before.ReadySince != 0 && lostReadiness(o, event, before):
			return Finding{Verdict: protocol.VerdictFail, Text: redact.Sprintf("had the pod %s, which is gone: %s", pod.Name, event.Message)}
		}
	}
	return Finding{Verdict: protocol.VerdictPass}
}

// counts reports whether an eviction has come about since the last look, or is one that the last has not heard of yet.
func (l Look) counts(o Object, eviction corev1.Event) bool {
	before, known := l.Before.Pods[Key(eviction.InvolvedObject.UID)]
	if known {
		return !before.Ails
	}
	return !l.before(o.UID).Ails && eviction.LastTimestamp.Unix() > l.Before.Since
}

// eventLag is how long after the successor of an evicted pod the kubelet's event is still looked for.
const eventLag = time.Minute

// Unsettled reports whether an object may have lost a pod lately: it lacks one, or one is new or going.
func (l Look) Unsettled(o Object) bool {
	return l.Before != nil && (!o.State.Done || slices.ContainsFunc(o.Pods, func(pod corev1.Pod) bool {
		late := pod.CreationTimestamp.Unix() >= l.Before.Since && l.Now.Sub(pod.CreationTimestamp.Time) < eventLag
		return late || l.before(pod.UID).ReadySince == 0 || pod.DeletionTimestamp != nil || !pods.Is(&pod, corev1.PodReady)
	}))
}

func (l Look) judgePod(o Object, pod *corev1.Pod) Finding {
	before, known := cmp.Or(l.Before, &protocol.Sight{}).Pods[Key(pod.UID)]
	now := sightOf(pod)
	now.Ails = before.Ails || slices.Contains(o.Ailing, pod.UID) || !known && l.before(o.UID).Ails
	// The cluster restarts containers when it resizes them, and when their node is back from a reboot.
	disturbed := before.Recovers || known && now.Size != before.Size || now.Restarts > before.Restarts && l.rebooted(pod, before)
	now.Recovers = pods.Lost(pod) || now.Size != 0 && resizing(pod) || disturbed && now.ReadySince == 0
	// A client may still be finding its way back to what has changed, for which each of its containers may restart once.
	spare := before.Spare - (now.Restarts - before.Restarts)
	if l.Before == nil && o.Dependent {
		spare = containers(pod) + 1
	}
	reconnects := spare > 0 && (l.Before == nil || before.Spare > 0)
	if disturbed = disturbed || reconnects; reconnects && now.ReadySince == 0 {
		now.Spare = spare
	}
	if pod.Status.Phase != corev1.PodFailed {
		l.Next.Pods[Key(pod.UID)] = now
	}
	fail := func(text redact.Text) Finding { return Finding{Verdict: protocol.VerdictFail, Text: text} }
	unreadyFor := l.Now.Sub(pods.Condition(pod, corev1.ContainersReady).LastTransitionTime.Time)
	switch {
	case !now.Ails && !disturbed && before.ReadySince != 0 && unreadyBeforeDeletion(pod):
		return fail("was no longer ready when somebody deleted it")
	case now.Ails, pod.DeletionTimestamp != nil && (!known || now.Restarts == before.Restarts), pods.Is(pod, corev1.DisruptionTarget):
	case pod.Status.Phase == corev1.PodFailed && before.ReadySince != 0:
		return fail("has lost a pod")
	case l.Before != nil && now.Restarts > before.Restarts && (!disturbed || now.Restarts > before.Restarts+containers(pod)):
		return fail("has a container that has restarted")
	case pods.Is(pod, corev1.PodReady) && before.ReadySince != 0 && now.ReadySince != before.ReadySince && !disturbed:
		return fail(redact.Sprintf("was not ready for a time, until %s", clock(now.ReadySince)))
	case pods.Blameless(pod, l.Now), o.State.Done && !o.Paused && before.ReadySince == 0:
	case now.Recovers && unreadyFor < l.Patience:
		return Finding{Verdict: protocol.VerdictStarting, Text: redact.Sprintf("waits for the pod %s, which the cluster has restarted", pod.Name)}
	case now.Spare > 0 && unreadyFor < l.Patience:
		return Finding{Verdict: protocol.VerdictStarting, Text: redact.Sprintf("waits for the pod %s to get over the change", pod.Name)}
	case before.ReadySince == 0 && neverReady(pod) && now.Restarts == 0 && l.Now.Sub(pod.CreationTimestamp.Time) < l.Patience:
		return Finding{Verdict: protocol.VerdictStarting, Text: redact.Sprintf("waits for the new pod %s", pod.Name)}
	default:
		return fail("is no longer ready")
	}
	return Finding{Verdict: protocol.VerdictPass}
}

func clock(seconds int64) string { return time.Unix(seconds, 0).UTC().Format("15:04:05 UTC") }

func containers(pod *corev1.Pod) int32 { return int32(len(pods.Containers(pod))) }

func sightOf(pod *corev1.Pod) (sight protocol.PodSight) {
	var sizes []byte
	for _, c := range pods.Containers(pod) {
		sight.Restarts += c.RestartCount
	}
	for _, c := range pod.Spec.Containers {
		if slices.ContainsFunc(c.ResizePolicy, func(p corev1.ContainerResizePolicy) bool { return p.RestartPolicy == corev1.RestartContainer }) {
			sizes = append(sizes, c.Resources.String()...)
		}
	}
	if len(sizes) > 0 && pods.Is(pod, corev1.PodResizePending) {
		sizes = append(sizes, corev1.PodResizePending...) // The restart comes when the node has room.
	}
	sight.Size = crc32.ChecksumIEEE(sizes)
	// A lost node changes the condition Ready, and leaves this one alone. So does a readiness gate.
	condition := corev1.ContainersReady
	if len(pod.Spec.ReadinessGates) > 0 && !pods.Lost(pod) {
		condition = corev1.PodReady
	}
	if since := pods.Condition(pod, condition); since.Status == corev1.ConditionTrue {
		sight.ReadySince = since.LastTransitionTime.Unix()
	}
	return sight
}

// resizing leaves out a resize that is pending or has failed, as those may stay for good.
func resizing(pod *corev1.Pod) bool {
	return pods.Is(pod, corev1.PodResizeInProgress) && pods.Condition(pod, corev1.PodResizeInProgress).Reason != corev1.PodReasonError
}

// rebooted reports whether a container has lately ended with nobody there to see how. Its status tells of that until it ends again.
func (l Look) rebooted(pod *corev1.Pod, before protocol.PodSight) bool {
	since := max(before.ReadySince, l.Now.Add(-l.Patience).Unix())
	return slices.ContainsFunc(pods.Containers(pod), func(c corev1.ContainerStatus) bool {
		end := c.LastTerminationState.Terminated
		recent := c.State.Running == nil && c.State.Terminated == nil || c.State.Running != nil && c.State.Running.StartedAt.Unix() > since
		return end != nil && recent && (end.Reason == "Unknown" || end.Reason == "ContainerStatusUnknown")
	})
}

// startUp is how long after its start a pod may first be reported as not ready.
const startUp = 2 * time.Second

// neverReady tells a pod that is still starting from one that has lost its readiness: only that changes the time of its condition.
func neverReady(pod *corev1.Pod) bool {
	since := cmp.Or(pod.Status.StartTime, &pod.CreationTimestamp).Time
	return pods.Condition(pod, corev1.PodReady).LastTransitionTime.Sub(since) <= startUp
}

// lately is how long the kubelet lets a crashing container wait at most, twice over.
const lately = 10 * time.Minute

// Ailed reports whether a pod was broken already when a change began. It takes the pod's events, as a
// crash loop renews every time in its status.
func Ailed(pod *corev1.Pod, events []corev1.Event, began, now time.Time) bool {
	ready := pods.Condition(pod, corev1.ContainersReady)
	if ready.Status != corev1.ConditionTrue && cmp.Or(ready.LastTransitionTime.Time, pod.CreationTimestamp.Time).Before(began) {
		return true
	}
	// One that has had a hard start, and has since run far longer than it did then, has got over that.
	loops := slices.ContainsFunc(pods.Containers(pod), func(c corev1.ContainerStatus) bool {
		last := c.LastTerminationState.Terminated
		return last != nil && (c.State.Running == nil || now.Sub(c.State.Running.StartedAt.Time) < 2*last.FinishedAt.Sub(last.StartedAt.Time)+time.Second)
	})
	return loops && slices.ContainsFunc(events, func(event corev1.Event) bool {
		return event.Reason == "BackOff" && event.FirstTimestamp.Time.Before(began) && began.Sub(event.LastTimestamp.Time) < lately
	})
}
