package pods

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// explainTime bounds the requests of one explanation, and explainedLines the log in it.
	explainTime, explainedLines = 15 * time.Second, 15
	// withheld stands for what could not be masked.
	withheld redact.Text = "what it has printed is not shown, as the values to mask in it could not be read"
)

// Explain looks for the cause behind a workload's state: what its pods are stuck on, the event that tells why,
// and with final the last lines of a log. It does its best, and is silent about what it cannot read.
func (r *Reader) Explain(ctx context.Context, live *unstructured.Unstructured, final bool) redact.Text {
	ctx, cancel := context.WithTimeout(ctx, explainTime)
	defer cancel()
	var all []corev1.Pod
	var worst *corev1.Pod
	least, areOld := busy, false
	if final {
		least = fine
		all, areOld = r.Suspects(ctx, live)
	} else {
		all, _ = r.Of(ctx, live) // A wait that may yet end well is not worth another request.
	}
	for i, pod := range slices.Backward(all) {
		if rank := TroubleOf(&pod).rank; rank > least {
			worst, least = &all[i], rank
		}
	}
	if worst != nil && !areOld {
		return r.ExplainPod(ctx, worst, final)
	}
	warning := telling(r.Events(ctx, live), Trouble{})
	if (final || warning != "") && r.Learn(ctx, Holdings{}) != nil {
		return ""
	}
	if worst != nil {
		return redact.Join("; ", warning, "from an earlier revision, "+r.ExplainPod(ctx, worst, final))
	}
	return warning
}

// ExplainPod is Explain for one pod.
func (r *Reader) ExplainPod(ctx context.Context, pod *corev1.Pod, final bool) redact.Text {
	ctx, cancel := context.WithTimeout(ctx, explainTime)
	defer cancel()
	trouble := TroubleOf(pod)
	event, log := telling(r.Events(ctx, pod), trouble), redact.Text("")
	if event != "" || trouble.rank > unready {
		held := holdingsOf(pod, trouble.Run.since(), hasScratch(pod))
		if event != "" { // It may have a probe's output, from any run of any container.
			held = holdingsOf(pod, firstStart(pod), true)
		}
		if err := r.Learn(ctx, held); err != nil {
			why := withheld
			if _, rotated := errors.AsType[RotatedError](err); rotated {
				why = redact.Own(err.Error())
			}
			return redact.Sprintf("pod %s: %s", pod.Name, redact.Join("; ", TroubleOf(withoutMessages(pod)).Text, why))
		}
	}
	if final && trouble.Tells() {
		log = r.Log(ctx, trouble.Run).quoted(explainedLines)
	}
	cause := redact.Join(": ", redact.Sprintf("pod %s", pod.Name), redact.Join("; ", trouble.Text, event))
	return redact.Join("\n"+protocol.LogHeading, cause, log)
}

func withoutMessages(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	for _, c := range Containers(pod) {
		if c.State.Waiting != nil {
			c.State.Waiting.Message = ""
		}
		for _, run := range RunsOf(pod, c) {
			if run.End != nil {
				run.End.Message = ""
			}
		}
	}
	return pod
}

// EventsOfPods returns those of a workload's pods. A pod that is gone leaves no other trace.
func (r *Reader) EventsOfPods(ctx context.Context, live metav1.Object) ([]corev1.Event, error) {
	list, err := r.Cluster.Typed.CoreV1().Events(live.GetNamespace()).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.kind=Pod"})
	if apierrors.IsForbidden(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(e corev1.Event) bool { return !strings.HasPrefix(e.InvolvedObject.Name, live.GetName()+"-") }), nil
}

// Events returns those of an object, or none if they cannot be read.
func (r *Reader) Events(ctx context.Context, of metav1.Object) []corev1.Event {
	if of.GetNamespace() == "" {
		return nil
	}
	options := metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(of.GetUID())}
	list, err := r.Cluster.Typed.CoreV1().Events(of.GetNamespace()).List(ctx, options)
	if err != nil {
		return nil
	}
	return list.Items
}

func lastSeen(event corev1.Event) time.Time {
	return cmp.Or(event.LastTimestamp.Time, cmp.Or(event.Series, &corev1.EventSeries{}).LastObservedTime.Time, event.EventTime.Time)
}

// telling returns the newest event that adds to a trouble. That a probe has killed a container shows nowhere else.
func telling(events []corev1.Event, t Trouble) redact.Text {
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return lastSeen(b).Compare(lastSeen(a)) })
	events = slices.DeleteFunc(events, func(event corev1.Event) bool {
		ofContainer := strings.HasSuffix(event.InvolvedObject.FieldPath, "{"+t.Container+"}")
		return t.Container != "" && t.rank > starting && t.rank < refused && !ofContainer
	})
	newest := func(is func(corev1.Event) bool) (event corev1.Event) {
		if i := slices.IndexFunc(events, is); i >= 0 {
			return events[i]
		}
		return event
	}
	crashed := t.Run.End != nil
	for _, probe := range []redact.Text{"liveness", "startup"} {
		kill := newest(func(e corev1.Event) bool {
			return e.Reason == "Killing" && strings.Contains(e.Message, "failed "+string(probe)+" probe")
		})
		if crashed && kill.Reason != "" {
			failure := newest(func(e corev1.Event) bool {
				return strings.HasPrefix(strings.ToLower(e.Message), string(probe)+" probe")
			})
			_, why, _ := strings.Cut(failure.Message, ":")
			killed := "it was killed, as its " + probe + " probe has failed"
			if lastSeen(kill).Before(t.Run.Started) {
				killed = "in an earlier run " + killed
			}
			return redact.Join(": ", killed, quotedOutput(why))
		}
	}
	event := newest(func(e corev1.Event) bool {
		repeats := e.Reason == "BackOff" || strings.HasPrefix(e.Message, "Error: ") || strings.Contains(t.Text.String(), e.Message)
		past := t.Run.Pod != nil && (e.Reason == "Failed" || e.Reason == "Unhealthy" && crashed) || t.rank == refused ||
			t.rank != fine && e.Reason == "FailedScheduling"
		return e.Type == corev1.EventTypeWarning && !repeats && !past
	})
	if event.Reason == "" {
		return ""
	}
	return redact.Sprintf("warning %s: %s", event.Reason, quotedOutput(event.Message))
}

// quotedOutput takes an event's message, which may end with a probe's output. The kubelet keeps only the beginning of that.
func quotedOutput(message string) redact.Text {
	const whole = 1000
	if message = strings.TrimSpace(message); len(message) > whole {
		return redact.QuoteTorn(message)
	}
	return redact.Quote(message)
}
