// Package logs reads what a release's hooks, tests and failed pods have printed, and keeps
// the end of it in the cluster, masked. Nothing in it fails a release.
package logs

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/pods"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// The bounds of one container's log, and of the pods of one object. docs/commands.md states them.
const (
	maxLogBytes  = 64 << 10
	maxLineBytes = 4 << 10
	maxPods      = 3
)

// Reader reads the logs of one revision.
type Reader struct {
	Pods     *pods.Reader
	Mask     func(redact.Text) string
	Run      string
	Revision int
}

// OfHook returns those of a hook's Job or Pod.
func (r Reader) OfHook(ctx context.Context, event string, live *unstructured.Unstructured) []protocol.Log {
	found, _ := r.Pods.Of(ctx, live) // What cannot be read is left out.
	return r.read(ctx, event, live, found, pods.RunsOf)
}

// OfTrouble returns those of an object's containers that have failed or are not ready.
func (r Reader) OfTrouble(ctx context.Context, live *unstructured.Unstructured) []protocol.Log {
	found, _ := r.Pods.Suspects(ctx, live)
	return r.read(ctx, "", live, found, func(pod *corev1.Pod, c corev1.ContainerStatus) []pods.Run {
		if trouble := pods.ContainerTrouble(pod, c); trouble.Tells() {
			return []pods.Run{trouble.Run}
		}
		return nil
	})
}

func (r Reader) read(
	ctx context.Context, event string, live *unstructured.Unstructured, found []corev1.Pod,
	choose func(*corev1.Pod, corev1.ContainerStatus) []pods.Run,
) (all []protocol.Log) {
	var byPod [][]pods.Run
	for _, pod := range found {
		var runs []pods.Run
		for _, c := range pods.Containers(&pod) {
			runs = append(runs, choose(&pod, c)...)
		}
		if len(runs) > 0 {
			byPod = append(byPod, runs)
		}
	}
	for _, run := range slices.Concat(byPod[max(len(byPod)-maxPods, 0):]...) {
		log := protocol.Log{
			ID: fmt.Sprint(run.ID(), "/", r.Revision), Run: r.Run, Revision: r.Revision,
			Event: event, Object: live.GetKind() + "/" + live.GetName(), Pod: run.Pod.Name, Container: run.Container,
		}
		if log.Lines, log.Cut = r.masked(r.Pods.Log(ctx, run)); len(log.Lines) > 0 {
			all = append(all, log)
		}
	}
	return all
}

// masked returns as many of the last lines as fit. A line is shortened only once it is masked.
func (r Reader) masked(log pods.Log) (kept []protocol.LogLine, cut bool) {
	size := 0
	for _, line := range slices.Backward(log.Lines) {
		text := r.Mask(line.Quoted())
		if len(text) > maxLineBytes {
			text, log.Cut = text[:maxLineBytes/2]+" […] "+text[len(text)-maxLineBytes/2:], true
		}
		if size += len(text) + 1; size > maxLogBytes {
			break
		}
		kept = append(kept, protocol.LogLine{Time: line.Time, Text: strings.ToValidUTF8(text, "\ufffd")})
	}
	slices.Reverse(kept)
	return kept, log.Cut || len(kept) < len(log.Lines)
}
