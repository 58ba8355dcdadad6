package apply

import (
	"context"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

// A Job's TTL could remove it, during an outage, before anybody has seen how it ended.
// So a Job that is waited for gets its TTL only once that is on record.

const ttlField = "ttlSecondsAfterFinished"

// TTL returns a Job's ttlSecondsAfterFinished.
func TTL(object *unstructured.Unstructured) (seconds int64, ok bool) {
	seconds, ok = kube.Child(object.Object, "spec", ttlField).(int64)
	return seconds, ok && object.GroupVersionKind().GroupKind() == kube.JobKind
}

// WithoutTTL returns a copy of the object that does not expire.
func WithoutTTL(o kube.Object) kube.Object {
	o.Unstructured = o.DeepCopy()
	if _, ok := TTL(o.Unstructured); ok {
		unstructured.RemoveNestedField(o.Object, "spec", ttlField)
	}
	return o
}

// RestoreTTL gives the live Job the TTL that its manifest has.
func (w Writer) RestoreTTL(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (err error) {
	seconds, wanted := TTL(o.Unstructured)
	if _, has := TTL(live); wanted && !has {
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{%q:%d}}`, live.GetUID(), ttlField, seconds)
		live, err = w.Cluster.Client(o).Patch(ctx, o.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	}
	if wanted && err == nil && !expired(live) {
		_, err = w.Unify(ctx, o, live)
	}
	if err != nil && !fault.Absent(err) {
		return redact.Errorf("restore the TTL of %s: %w", o, err)
	}
	return nil
}

// expired reports whether a Job is about to be removed, as its TTL has passed.
func expired(live *unstructured.Unstructured) bool {
	var job batchv1.Job
	seconds, ok := TTL(live)
	if !ok || runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &job) != nil {
		return false
	}
	for _, c := range job.Status.Conditions {
		if (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && c.Status == corev1.ConditionTrue {
			return time.Since(c.LastTransitionTime.Time) >= time.Duration(seconds)*time.Second
		}
	}
	return false
}
