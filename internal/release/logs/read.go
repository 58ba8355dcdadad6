// Package logs reads what a release's hooks, tests and failed pods have printed, and keeps
// the end of it in the cluster, masked. Nothing in it fails a release.
package logs

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// The bounds of one container's log, and of the pods of one object. docs/commands.md states them.
const (
	maxLines     = 2000
	maxLogBytes  = 64 << 10
	maxLineBytes = 4 << 10
	maxPods      = 3
)

// Reader reads the logs of one revision.
type Reader struct {
	Cluster  *kube.Cluster
	Mask     func(string) string
	Run      string
	Revision int
}

// OfHook returns those of a hook's Job or Pod.
func (r Reader) OfHook(ctx context.Context, event string, live *unstructured.Unstructured) []protocol.Log {
	return r.read(ctx, event, live, func(c corev1.ContainerStatus) (wanted, previous bool) {
		return c.State.Waiting == nil || c.RestartCount > 0, c.State.Waiting != nil
	})
}

// OfTrouble returns those of an object's containers that have failed or are not ready.
func (r Reader) OfTrouble(ctx context.Context, live *unstructured.Unstructured) []protocol.Log {
	return r.read(ctx, "", live, ready.Troubled)
}

func (r Reader) read(ctx context.Context, event string, live *unstructured.Unstructured, choose func(corev1.ContainerStatus) (wanted, previous bool)) (all []protocol.Log) {
	pods, _ := ready.Pods(ctx, r.Cluster, live) // What cannot be read is left out.
	containers := func(pod corev1.Pod) []corev1.ContainerStatus {
		return slices.DeleteFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(c corev1.ContainerStatus) bool {
			wanted, _ := choose(c)
			return !wanted
		})
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return len(containers(pod)) == 0 })
	slices.SortStableFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for _, pod := range pods[max(len(pods)-maxPods, 0):] {
		for _, c := range containers(pod) {
			_, previous := choose(c)
			log := protocol.Log{
				ID: fmt.Sprintf("%s/%s/%d/%d", pod.UID, c.Name, c.RestartCount, r.Revision), Run: r.Run, Revision: r.Revision,
				Event: event, Object: live.GetKind() + "/" + live.GetName(), Pod: pod.Name, Container: c.Name,
			}
			lines := ready.Tail(ctx, r.Cluster, &pod, corev1.PodLogOptions{Container: c.Name, Previous: previous, Timestamps: true}, maxLines)
			if log.Lines = r.masked(lines); len(log.Lines) > 0 {
				log.Cut = len(lines) == maxLines || len(log.Lines) < len(lines)
				all = append(all, log)
			}
		}
	}
	return all
}

// masked returns as many of the last lines as fit. A line is cut only once it is masked.
func (r Reader) masked(lines []string) (kept []protocol.LogLine) {
	size := 0
	for _, text := range slices.Backward(lines) {
		var line protocol.LogLine
		stamp, rest, _ := strings.Cut(text, " ")
		if at, err := time.Parse(time.RFC3339Nano, stamp); err == nil {
			line.Time, text = at.UTC(), rest
		}
		if line.Text = r.Mask(text); len(line.Text) > maxLineBytes {
			line.Text = line.Text[:maxLineBytes/2] + " […] " + line.Text[len(line.Text)-maxLineBytes/2:]
		}
		if size += len(line.Text) + 1; size > maxLogBytes {
			break
		}
		line.Text = strings.ToValidUTF8(line.Text, "\ufffd")
		kept = append(kept, line)
	}
	slices.Reverse(kept)
	return kept
}
