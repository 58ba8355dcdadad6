package pods

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/kube"
)

// maxFollowed bounds the pods, and the runs of containers, that one Reader remembers.
const maxFollowed = 50

// Reader reads one release's pods. It remembers those that it has followed, since the Job controller may delete
// a failing pod at once, and its log with it. It is safe for concurrent use.
type Reader struct {
	Cluster *kube.Cluster
	// Learn makes all known that must be masked, with what a pod holds. Unless it has, no pod is quoted.
	Learn func(ctx context.Context, held Holdings) error

	mu sync.Mutex
	// seen has each pod as it was before its deletion began, and tails what its containers have printed, by Run.ID.
	seen  map[types.UID]corev1.Pod
	tails map[string]*tail
}

// Of returns a workload's pods, those that are gone among them, the oldest first.
func (r *Reader) Of(ctx context.Context, live *unstructured.Unstructured) ([]corev1.Pod, error) {
	present, err := Of(ctx, r.Cluster, live)
	r.mu.Lock()
	all := maps.Clone(r.seen)
	r.mu.Unlock()
	maps.DeleteFunc(all, func(_ types.UID, pod corev1.Pod) bool { return !owns(live, &pod) })
	present = slices.DeleteFunc(present, func(pod corev1.Pod) bool {
		if pod.DeletionTimestamp == nil {
			delete(all, pod.UID)
		}
		return all[pod.UID].UID != ""
	})
	found := slices.AppendSeq(present, maps.Values(all))
	slices.SortStableFunc(found, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return found, err
}

// Follow watches a Job's pods or a Pod, and reads their logs as they are written, until the context ends.
func (r *Reader) Follow(ctx context.Context, live *unstructured.Unstructured) {
	options, _ := selection(live)
	for {
		watch, err := r.Cluster.Typed.CoreV1().Pods(live.GetNamespace()).Watch(ctx, options)
		if err == nil {
			for event := range watch.ResultChan() {
				if pod, isPod := event.Object.(*corev1.Pod); isPod && owns(live, pod) && pod.DeletionTimestamp == nil {
					r.see(ctx, pod)
				}
			}
		}
		if kube.Sleep(ctx, time.Second) != nil {
			return
		}
	}
}

func (r *Reader) see(ctx context.Context, pod *corev1.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.seen == nil {
		r.seen, r.tails = map[types.UID]corev1.Pod{}, map[string]*tail{}
	}
	if _, known := r.seen[pod.UID]; !known && len(r.seen) >= maxFollowed {
		return
	}
	r.seen[pod.UID] = *pod
	for _, c := range Containers(pod) {
		for _, run := range RunsOf(pod, c) {
			succeeded := run.End != nil && run.End.ExitCode == 0
			if r.tails[run.ID()] == nil && !succeeded && len(r.tails) < maxFollowed {
				r.tails[run.ID()] = &tail{asked: time.Now()}
				go r.stream(ctx, run, run.End == nil, r.tails[run.ID()])
			}
		}
	}
}

func (r *Reader) followed(run Run) Log {
	r.mu.Lock()
	defer r.mu.Unlock()
	if followed := r.tails[run.ID()]; followed != nil {
		return followed.parse(run)
	}
	return Log{}
}
