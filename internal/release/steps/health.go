package steps

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/diff"
	"github.com/helmflow/helmflow/internal/release/health"
	"github.com/helmflow/helmflow/internal/release/logs"
	"github.com/helmflow/helmflow/internal/release/pods"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// watching is one look at the health of one release.
type watching struct {
	keeper
	health.Look
	history record.History
	// changeBegan is set for a dependent's.
	changeBegan time.Time
}

// Health looks at a soaking revision's objects. The sight that it returns has only this release's.
func Health(ctx context.Context, a *Attempt, subject protocol.Subject, before *protocol.Sight) (protocol.Samples, error) {
	history, err := a.Store.History(ctx)
	if err == nil {
		err = decide.Soaked(history, subject)
	}
	if err != nil || subject.Verb == protocol.VerbUninstall {
		return protocol.Samples{}, err
	}
	return watching{keeper: a.keeper(), Look: health.Look{Before: before}, history: history}.look(ctx)
}

// DependentsHealth is Health for a release that needs one on trial, whose change has begun at that time.
func DependentsHealth(ctx context.Context, a *Attempt, revision int, began time.Time, before *protocol.Sight) (protocol.Samples, error) {
	history, err := a.Store.History(ctx)
	if newest := history.Newest(); err != nil || newest.Revision != revision || !newest.Deployed() {
		return protocol.Samples{}, err // Whatever it does now may be its own change's fault.
	}
	return watching{a.keeper(), health.Look{Before: before}, history, began}.look(ctx)
}

func (w watching) look(ctx context.Context) (none protocol.Samples, _ error) {
	w.Next = &protocol.Sight{Pods: map[string]protocol.PodSight{}, Generations: map[string]int64{}}
	w.Patience, w.Now = time.Duration(w.Spec.Timeout), time.Now()
	body, err := w.Body(ctx, w.history.Newest())
	if err != nil {
		return none, err
	}
	objects, err := w.Targets(ctx, body)
	if err != nil {
		return none, err
	}
	const waitForJobs = false // One may have come and gone.
	awaited, judge, err := ready.Readiness(objects, w.Spec.Health, waitForJobs)
	if err != nil {
		return none, err
	}
	live, err := w.Cluster.GetAll(ctx, awaited)
	if err != nil {
		return none, err
	}
	worst, at := health.Finding{Verdict: protocol.VerdictPass}, 0
	for i, object := range awaited {
		found, err := w.read(ctx, body, object, live[i], judge(i, live[i]))
		if err != nil {
			return none, err
		}
		if finding := w.Judge(found); health.Worse(finding.Verdict, worst.Verdict) || worst.Text == "" {
			worst, at = finding, i
		}
	}
	sample := protocol.Sample{Verdict: worst.Verdict}
	if worst.Text != "" {
		sample.Text = w.tell(ctx, worst, awaited[at], live[at])
	}
	return protocol.Samples{Samples: []protocol.Sample{sample}, Seen: w.Next}, nil
}

func (w watching) read(
	ctx context.Context, body *record.Body, object kube.Object, live *unstructured.Unstructured, state ready.State,
) (found health.Object, err error) {
	found.State, found.Dependent = state, !w.changeBegan.IsZero()
	if live == nil {
		return found, nil
	}
	if !state.Done && !state.Failed && state.Excuse != ready.NoExcuse {
		if found.State.Done, err = state.Excuse.Holds(ctx, w.Cluster, live); err != nil {
			return found, err
		}
	}
	if found.Workload = pods.Runs(live); !found.Workload {
		return found, nil
	}
	if found.Pods, err = pods.Of(ctx, w.Cluster, live); err != nil {
		return found, err
	}
	if found.UID = live.GetUID(); w.Unsettled(found) {
		if found.Evictions, err = w.Pods.Evictions(ctx, live); err != nil {
			return found, err
		}
	}
	if found.Dependent {
		for i := 0; w.Before == nil && i < len(found.Pods); i++ {
			pod := &found.Pods[i]
			if pods.TroubleOf(pod).Text != "" && health.Ailed(pod, w.Pods.Events(ctx, pod), w.changeBegan, w.Now) {
				found.Ailing = append(found.Ailing, pod.UID)
			}
		}
		return found, nil
	}
	found.Stopped = kube.Child(object.Object, "spec", "replicas") != int64(0) && kube.Child(live.Object, "spec", "replicas") == int64(0)
	return found, w.unlessReplaced(ctx, body, object, live)
}

// unlessReplaced ends the soak if a workload's pods are no longer the revision's, as after "kubectl rollout undo".
func (w watching) unlessReplaced(ctx context.Context, body *record.Body, object kube.Object, live *unstructured.Unstructured) error {
	key := health.Key(live.GetUID())
	w.Next.Generations[key] = live.GetGeneration()
	if object.Is(kube.PodKind) || w.Before != nil && w.Before.Generations[key] == live.GetGeneration() {
		return nil
	}
	var before []kube.Object
	if earlier := w.history.Before(body.Revision); len(earlier) > 0 {
		previous, err := w.Body(ctx, earlier.Newest())
		if err == nil {
			before, err = w.Stored(ctx, previous)
		}
		if err != nil && !errors.Is(err, record.ErrCorrupt) {
			return err
		}
	}
	field, err := diff.Template(ctx, w.Cluster, w.Release(body), object, before, w.Spec.Drift.Ignore)
	if err == nil && field.Path == "" {
		field, err = diff.AddedByHand(object, live, body.Info.LastDeployed.Time, w.Spec.Drift.Ignore)
	}
	if err != nil || field.Path == "" {
		return err
	}
	const replaced = "the pods of %s are no longer those of revision %d of %s, as %s has changed %s; " +
		"deploy with --redeploy to apply the revision again, or list the field under drift.ignore"
	return fault.Supersededf(replaced, object, body.Revision, w.Spec.ID(), cmp.Or(field.By, "somebody"), field.Path)
}

// tell words a finding. It keeps the logs of a failure, since a rollback is about to remove the pod.
func (w watching) tell(ctx context.Context, finding health.Finding, object kube.Object, live *unstructured.Unstructured) string {
	text := redact.Sprintf("%s: %s %s", w.Spec.ID(), object, finding.Text)
	if !w.changeBegan.IsZero() {
		text = redact.Sprintf("%s, which needs what has changed: %s %s", w.Spec.ID(), object, finding.Text)
	}
	if finding.Verdict != protocol.VerdictFail || finding.Pod == nil {
		return w.Mask(text)
	}
	w.keepLogs(ctx, w.history.Newest(), true, func(ctx context.Context, reader logs.Reader) []protocol.Log {
		reader.Run = w.Run.ID
		return reader.OfTrouble(ctx, live)
	})
	return w.Mask(text + ": " + w.Pods.ExplainPod(ctx, finding.Pod, true))
}
