package check

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// jobTTL removes the Job of a soak that nobody has finished. A shorter one could remove it before its outcome has been seen.
const jobTTL = 24 * time.Hour

// job has one name for each soak, so that whoever goes on with the soak finds it, from any machine.
func (s Sampler) job(ctx context.Context, c api.Check, soak string) (kube.Object, error) {
	parsed, err := kube.Parse(c.Job)
	if err != nil || len(parsed) != 1 || parsed[0].GroupVersionKind().GroupKind() != kube.JobKind {
		return kube.Object{}, fault.Permanentf("its manifest is not one Job")
	}
	stem := strings.TrimRight(fmt.Sprintf("%.50s", parsed[0].GetName()+parsed[0].GetGenerateName()), "-.")
	sum := sha256.Sum256([]byte(soak + "\x00" + c.Name + "\x00" + c.Job))
	parsed[0].SetName(strings.TrimPrefix(fmt.Sprintf("%s-%x", stem, sum[:5]), "-"))
	parsed[0].SetGenerateName("")
	if err := unstructured.SetNestedField(parsed[0].Object, int64(jobTTL.Seconds()), "spec", "ttlSecondsAfterFinished"); err != nil {
		return kube.Object{}, fault.Permanentf("its manifest has no spec")
	}
	// Under OnFailure the Job controller deletes a pod that has failed, and its log, before a sample can read it.
	if pod, has := kube.Child(parsed[0].Object, "spec", "template", "spec").(map[string]any); has {
		pod["restartPolicy"] = "Never"
	}
	objects, err := s.Cluster.Resolve(ctx, parsed, s.Spec.Namespace)
	if err != nil {
		return kube.Object{}, err
	}
	return objects[0], nil
}

// RunJob starts a check's Job unless that has been done, and looks at it. soak stands for the revisions under trial.
func (s Sampler) RunJob(ctx context.Context, c api.Check, soak string) (protocol.Sample, error) {
	sample := protocol.Sample{Check: c.Name, Verdict: protocol.VerdictUnknown}
	job, err := s.job(ctx, c, soak)
	var live *unstructured.Unstructured
	if err == nil {
		live, err = s.Cluster.Get(ctx, job)
	}
	if err == nil && live == nil {
		live, err = s.Cluster.Client(job).Create(ctx, job.Unstructured, metav1.CreateOptions{FieldManager: kube.FieldManager})
	}
	switch {
	case apierrors.IsAlreadyExists(err):
		sample.Verdict, sample.Text = protocol.VerdictRunning, job.String()
		return sample, nil
	case err != nil && fault.Classify(err).Class == fault.ClassTransient:
		return sample, err
	case err != nil:
		sample.Text = "its Job cannot be run: " + protocol.Excerpt(s.Mask(redact.Of(err)), 300)
		return sample, nil
	}
	switch state, late := s.stateOf(live, time.Now()); {
	case state.Done:
		sample.Verdict, sample.Text = protocol.VerdictPass, job.String()+" has completed"
	case state.Failed:
		sample.Verdict, sample.Text = protocol.VerdictFail, s.Mask(redact.Sprintf("%s: %s", job, ready.Explain(ctx, s.Pods, state, live, true)))
	case late:
		sample.Text = s.Mask(redact.Sprintf("%s has not ended within %s; %s", job, s.patience(), s.Pods.Explain(ctx, live, false)))
	default:
		sample.Verdict, sample.Text = protocol.VerdictRunning, job.String()
	}
	sample.Text = protocol.Excerpt(strings.TrimSuffix(sample.Text, "; "), protocol.MaxSample)
	return sample, nil
}

// stateOf counts a Job as failed whose time is up while it retries pods that fail: by default Kubernetes does so for ten minutes.
func (s Sampler) stateOf(live *unstructured.Unstructured, now time.Time) (_ ready.State, late bool) {
	state := ready.Finished(live)
	late = now.Sub(live.GetCreationTimestamp().Time) > s.patience()
	failed, _ := kube.Child(live.Object, "status", "failed").(int64)
	active, _ := kube.Child(live.Object, "status", "active").(int64)
	if late && !state.Done && !state.Failed && failed > active {
		state.Failed, state.Detail = true, redact.Sprintf("it has not completed within %s, and %d of its pods failed", s.patience(), failed)
	}
	return state, late
}

// patience is how long a Job may run: for the longer of the soaks, and then for the release's timeout.
func (s Sampler) patience() time.Duration {
	return time.Duration(max(cmp.Or(s.Spec.Soak, &api.Soak{}).For, cmp.Or(s.WaveSoak, &api.Soak{}).For) + s.Spec.Timeout)
}

// RemoveJob deletes a check's Job if it can.
func (s Sampler) RemoveJob(ctx context.Context, c api.Check, soak string) {
	job, err := s.job(ctx, c, soak)
	if err != nil {
		return
	}
	kube.Tidy(func() error {
		live, err := s.Cluster.Get(ctx, job)
		if live == nil {
			return err
		}
		return s.Cluster.Delete(ctx, job, live.GetUID(), metav1.DeletePropagationBackground)
	})
}
