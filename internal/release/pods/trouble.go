package pods

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/helmflow/helmflow/internal/redact"
)

// rank says how much a trouble explains.
type rank int

const (
	fine rank = iota
	// busy is a pod that does its work, and has yet to end.
	busy
	starting
	unready
	// restarted has crashed before, and runs now.
	restarted
	// killed was told to stop, which may only follow from another container's end.
	killed
	// sidecarFailed counts for less than a failure of the containers that do the work.
	sidecarFailed
	failed
	// refused is the word of the scheduler or the kubelet on the whole pod.
	refused
)

// The exit codes of a process that has died of SIGKILL or SIGTERM.
const exitKilled, exitTerminated = 128 + 9, 128 + 15

// Trouble is what is wrong with a pod.
type Trouble struct {
	Text redact.Text
	// Container is the one at fault, if one is. Run has the log that may tell why, if its Pod is set.
	Container string
	Run       Run
	rank      rank
}

// TroubleOf returns what explains most of a pod's state. It has no text if nothing is wrong.
func TroubleOf(pod *corev1.Pod) (found Trouble) {
	for _, c := range Containers(pod) {
		if t := ContainerTrouble(pod, c); t.outranks(found) {
			found = t
			found.Text = redact.Sprintf("container %s: %s", c.Name, t.Text)
		}
	}
	scheduled := Condition(pod, corev1.PodScheduled)
	switch gate := closedGate(pod); {
	case scheduled.Status == corev1.ConditionFalse:
		return Trouble{Text: because(scheduled.Reason, scheduled.Message), rank: refused}
	case pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "":
		found.Text, found.rank = because(pod.Status.Reason, pod.Status.Message), refused
	case pod.DeletionTimestamp != nil:
		return Trouble{Text: redact.Join(", and has the finalizer ", "it is being deleted", redact.Quote(strings.Join(pod.Finalizers, ", "))), rank: busy}
	case found.rank <= busy && gate != "":
		return Trouble{Text: redact.Sprintf("its readiness gate %s is not true", gate), rank: unready}
	case found.rank <= busy && Lost(pod):
		return Trouble{Text: redact.Sprintf("its node %s does not answer", pod.Spec.NodeName), rank: unready}
	case found.rank == fine && pod.Status.Phase == corev1.PodPending:
		return Trouble{Text: "Pending", rank: starting}
	}
	return found
}

// outranks prefers, of two containers that have ended a Job's pod, the first: the other's end may follow from it.
func (t Trouble) outranks(other Trouble) bool {
	if min(t.rank, other.rank) < killed || t.Run.End == nil || other.Run.End == nil || t.Run.Pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		return t.rank > other.rank
	}
	if IsSidecar(t.Run.Pod, other.Container) && !IsSidecar(t.Run.Pod, t.Container) {
		return true // A sidecar's end fails no pod.
	}
	return cmp.Or(other.Run.End.FinishedAt.Compare(t.Run.End.FinishedAt.Time), cmp.Compare(t.rank, other.rank)) > 0
}

func closedGate(pod *corev1.Pod) corev1.PodConditionType {
	for _, gate := range pod.Spec.ReadinessGates {
		if !Is(pod, gate.ConditionType) {
			return gate.ConditionType
		}
	}
	return ""
}

// Lost reports whether a pod's node has stopped answering. The node controller then marks it unready, and leaves
// the rest of its status alone.
func Lost(pod *corev1.Pod) bool {
	return !Is(pod, corev1.PodReady) && Is(pod, corev1.ContainersReady) && closedGate(pod) == ""
}

// nodeSilence is how long a node may say nothing about a pod before it counts as lost.
const nodeSilence = 30 * time.Second

// Blameless reports whether a pod is ready, has ended for good, has no node that takes it, or is on a node that is lost.
func Blameless(pod *corev1.Pod, now time.Time) bool {
	switch {
	case Is(pod, corev1.PodReady), Condition(pod, corev1.PodScheduled).Status == corev1.ConditionFalse:
		return true
	case pod.DeletionTimestamp != nil, pod.Status.Phase == corev1.PodFailed, pod.Status.Phase == corev1.PodSucceeded:
		return true // Its controller no longer counts it.
	case len(pod.Status.ContainerStatuses) > 0 && pod.Spec.RestartPolicy != corev1.RestartPolicyAlways &&
		!slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
			return c.State.Terminated == nil || c.State.Terminated.ExitCode != 0
		}):
		return true // Its phase has yet to say so.
	case len(Containers(pod)) == 0:
		return now.Sub(pod.CreationTimestamp.Time) > nodeSilence
	}
	return Lost(pod)
}

// because takes one of Kubernetes' reasons, which come from a fixed list.
func because(reason, message string) redact.Text {
	return redact.Join(": ", redact.Own(reason), redact.Quote(strings.TrimSpace(message)))
}

// ContainerTrouble is TroubleOf for one container.
func ContainerTrouble(pod *corev1.Pod, c corev1.ContainerStatus) Trouble {
	t, runs := Trouble{Container: c.Name}, RunsOf(pod, c)
	crash := slices.DeleteFunc(slices.Clone(runs), func(run Run) bool {
		return run.End == nil || run.End.ExitCode == 0 && pod.Spec.RestartPolicy != corev1.RestartPolicyAlways
	})
	if len(runs) > 0 {
		t.Run = runs[len(runs)-1]
	}
	isInit := slices.ContainsFunc(pod.Spec.InitContainers, func(init corev1.Container) bool { return init.Name == c.Name })
	sidecar, waiting, ended := IsSidecar(pod, c.Name), cmp.Or(c.State.Waiting, &corev1.ContainerStateWaiting{}), c.State.Terminated
	switch {
	case ended != nil && ended.ExitCode == 0 && (isInit || pod.Spec.RestartPolicy != corev1.RestartPolicyAlways):
	case waiting.Reason == "ContainerCreating", waiting.Reason == "PodInitializing" && len(crash) == 0:
		t.Text, t.rank = because(waiting.Reason, waiting.Message), starting
	case waiting.Reason != "" && waiting.Reason != "CrashLoopBackOff" && waiting.Reason != "PodInitializing":
		t.Text, t.rank = because(waiting.Reason, waiting.Message), failed
	case len(crash) > 0:
		t.Run = crash[len(crash)-1]
		t.Text, t.rank = exit(*t.Run.End, c.RestartCount, waiting.Reason), failed
		if code := t.Run.End.ExitCode; c.State.Running != nil && c.Ready {
			t.rank = restarted
		} else if (code == exitKilled || code == exitTerminated) && t.Run.End.Reason != "OOMKilled" && c.RestartCount == 0 {
			t.rank = killed
		}
	case c.State.Running != nil && (pod.Spec.RestartPolicy != corev1.RestartPolicyAlways && c.Ready || isInit && !sidecar):
		t.Text, t.rank = "still running", busy
		if isInit && !sidecar {
			t.rank = unready // It is why the others wait.
		} else if sidecar {
			t.rank = fine
		}
	case !c.Ready:
		t.Text, t.rank = cmp.Or(because(waiting.Reason, waiting.Message), "running, not ready"), unready
	}
	if sidecar && t.rank == failed {
		t.rank = sidecarFailed
	}
	return t
}

// Tells reports whether the container's log may tell what is wrong.
func (t Trouble) Tells() bool { return t.rank > fine && t.Run.Pod != nil }

func exit(end corev1.ContainerStateTerminated, restarts int32, waits string) redact.Text {
	text := redact.Sprintf("exited with code %d (%s)", end.ExitCode, redact.Own(end.Reason))
	switch {
	case restarts == 1:
		text += ", and has restarted once"
	case restarts > 1:
		text += redact.Sprintf(", and has restarted %d times", restarts)
	}
	if waits == "CrashLoopBackOff" {
		text += " (CrashLoopBackOff)"
	}
	if message := strings.TrimSpace(end.Message); message != "" {
		text += "; its last words: " + redact.QuoteTorn(message) // The kubelet keeps only their end.
	}
	return text
}
