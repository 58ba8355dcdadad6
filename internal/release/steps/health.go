package steps

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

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
	running, deployed := history.SinceUninstall().Deployed()
	if newest := history.Newest(); err != nil || newest.Revision != revision || newest.Open() || !deployed {
		return protocol.Samples{}, err // Whatever it does now may be its own change's fault.
	}
	return watching{a.keeper(), health.Look{Before: before}, history.Before(running.Revision + 1), began}.look(ctx)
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
	found.Paused = kube.Child(live.Object, "spec", "paused") == true
	if found.UID = live.GetUID(); w.Unsettled(found) {
		if found.Events, err = w.Pods.EventsOfPods(ctx, live); err != nil {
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
	seen := cmp.Or(w.Before, &protocol.Sight{}).Generations[health.Key(found.UID)]
	found.Rewritten = seen > 0 && live.GetGeneration() > seen+1
	minReady, _ := kube.Child(live.Object, "spec", "minReadySeconds").(int64)
	found.MinReady = time.Duration(minReady) * time.Second
	if found.Pods, found.Outgoing, err = pods.ByTemplate(ctx, w.Cluster, live, found.Pods); err != nil {
		return found, err
	}
	found.Stopped = kube.Child(object.Object, "spec", "replicas") != int64(0) && kube.Child(live.Object, "spec", "replicas") == int64(0)
	if found.Unreached, err = w.unreached(ctx, body, object, found.Pods); err != nil {
		return found, err
	}
	if found.Unreached {
		found.Pods, found.Outgoing = nil, append(found.Outgoing, found.Pods...)
	}
	return found, w.unlessReplaced(ctx, body, object, live)
}

// unreached reports whether the revision has changed a workload that is ready without a pod of it: a DaemonSet that
// it has taken off all nodes, or a kind that replaces no pod.
func (w watching) unreached(ctx context.Context, body *record.Body, object kube.Object, running []corev1.Pod) (bool, error) {
	isNew := func(pod corev1.Pod) bool { return pod.CreationTimestamp.Unix() >= body.Info.LastDeployed.Unix() }
	var changes [][]string
	switch kind := object.GetKind(); {
	case kind == "DaemonSet" && len(running) == 0:
		changes = [][]string{{"spec", "nodeSelector"}, {"spec", "affinity"}, {"spec", "tolerations"}}
	case (kind == "ReplicaSet" || kind == "ReplicationController") && len(running) > 0 && !slices.ContainsFunc(running, isNew):
		changes = [][]string{{"spec"}}
	default:
		return false, nil
	}
	return w.changes(ctx, body, object, changes)
}

// changes reports whether the revision has changed one of some places in a workload's pod template.
func (w watching) changes(ctx context.Context, body *record.Body, object kube.Object, paths [][]string) (bool, error) {
	before, err := w.before(ctx, body)
	at := slices.IndexFunc(before, func(o kube.Object) bool { return o.Key() == object.Key() })
	return at >= 0 && slices.ContainsFunc(paths, func(path []string) bool {
		path = append([]string{"spec", "template"}, path...)
		return !reflect.DeepEqual(kube.Child(before[at].Object, path...), kube.Child(object.Object, path...))
	}), err
}

// before returns the objects of the revision before.
func (w watching) before(ctx context.Context, body *record.Body) ([]kube.Object, error) {
	earlier := w.history.Before(body.Revision)
	if len(earlier) == 0 {
		return nil, nil
	}
	previous, err := w.Body(ctx, earlier.Newest())
	if errors.Is(err, record.ErrCorrupt) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return w.Stored(ctx, previous)
}

// unlessReplaced ends the soak if a workload's pods are no longer the revision's, as after "kubectl rollout undo".
func (w watching) unlessReplaced(ctx context.Context, body *record.Body, object kube.Object, live *unstructured.Unstructured) error {
	key := health.Key(live.GetUID())
	w.Next.Generations[key] = live.GetGeneration()
	if object.Is(kube.PodKind) || w.Before != nil && w.Before.Generations[key] == live.GetGeneration() {
		return nil
	}
	before, err := w.before(ctx, body)
	if err != nil {
		return err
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
