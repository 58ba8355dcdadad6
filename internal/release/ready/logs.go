package ready

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// explainedLines and quotedBytes bound a log in a message.
	explainedLines, quotedBytes = 15, 16 << 10
	// readBytes bounds what is read of one container's log.
	readBytes = 4 << 20
)

// Tail returns the last lines of a container's log, whole. It is silent about what it cannot read.
func Tail(ctx context.Context, cluster *kube.Cluster, pod *corev1.Pod, options corev1.PodLogOptions, lines int64) []string {
	// The apiserver's own limit on bytes would cut the end off, so a log that is too long is asked for with fewer lines.
	for ; lines > 0; lines /= 8 {
		options.TailLines = new(lines)
		stream, err := cluster.Typed.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &options).Stream(ctx)
		if err != nil {
			return nil
		}
		text, err := io.ReadAll(io.LimitReader(stream, readBytes))
		if _ = stream.Close(); err != nil || len(text) == 0 { // It was only read.
			return nil
		} else if len(text) < readBytes {
			return strings.Split(strings.TrimRight(string(text), "\n"), "\n")
		}
	}
	return nil
}

// quoted returns the end of a log as indented lines, each after a line break. It cuts no line: half a value could not be masked.
func quoted(lines []string) (text string) {
	for _, line := range slices.Backward(lines) {
		if text != "" && len(text)+len(line) > quotedBytes {
			break
		}
		text = "\n  " + line + text
	}
	return text
}

func logs(ctx context.Context, cluster *kube.Cluster, pod *corev1.Pod, t trouble) string {
	text := quoted(Tail(ctx, cluster, pod, corev1.PodLogOptions{Container: t.container, Previous: t.crashed}, explainedLines))
	if text == "" {
		return ""
	}
	return "\n" + protocol.LogHeading + text
}

// Output returns the last lines that each container of a Job or a Pod has logged. It is silent about what it cannot read.
func Output(ctx context.Context, cluster *kube.Cluster, live *unstructured.Unstructured) string {
	const lines = 100
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	pods, _ := Pods(ctx, cluster, live)
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	var out strings.Builder
	for _, pod := range pods {
		for _, container := range pod.Spec.Containers {
			if text := quoted(Tail(ctx, cluster, &pod, corev1.PodLogOptions{Container: container.Name}, lines)); text != "" {
				fmt.Fprintf(&out, "pod %s, container %s:%s\n", pod.Name, container.Name, text)
			}
		}
	}
	return strings.TrimSuffix(out.String(), "\n")
}

// Troubled reports whether a container's log may tell why its pod is not ready, and whether that is the log of its last run.
func Troubled(c corev1.ContainerStatus) (troubled, crashed bool) {
	t := containerTrouble(c)
	return t.container != "", t.crashed
}
