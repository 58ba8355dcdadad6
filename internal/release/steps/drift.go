package steps

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/diff"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// CorrectDrift puts back what has drifted from the deployed revision, with no
// hooks and no new revision, and waits until it is ready.
func CorrectDrift(ctx context.Context, a *Attempt, _ protocol.DecisionStep) (protocol.Correction, error) {
	ctx = a.underLock(ctx)
	head, drifts, err := a.keeper().correct(ctx)
	if err != nil {
		return protocol.Correction{}, err
	}
	if *a.drafter.Spec.Wait {
		var objects []kube.Object
		for _, d := range drifts {
			if !d.Object.Resource.Empty() {
				objects = append(objects, d.Object)
			}
		}
		if err := awaitReady(ctx, a.drafter.View, objects, a.wait); err != nil {
			return protocol.Correction{}, err
		}
	}
	if len(drifts) == 0 {
		return protocol.Correction{Message: fmt.Sprintf("corrected drift from revision %d", head.Revision)}, nil
	}
	return protocol.Correction{Message: "corrected drift: " + diff.Describe(drifts)}, nil
}

// correct needs the lock. It reads the history under it, so that it never undoes a later deploy.
func (l keeper) correct(ctx context.Context) (record.Head, []diff.Drift, error) {
	history, err := l.store.History(ctx)
	head := history.Newest()
	if err != nil {
		return head, nil, err
	}
	if !head.Deployed() {
		return head, nil, fault.Supersededf("revision %d is %s now", head.Revision, head.Status)
	}
	books, err := l.Ledger(ctx, history)
	if err != nil {
		return head, nil, err
	}
	if why := books.Of(head).Proof.Rejection; why != "" {
		const rejected = "its drift is not corrected, as revision %d was rejected (%s)"
		return head, nil, fault.Failf(api.ReasonRejected, rejected, head.Revision, redact.Own(why))
	}
	drifts, err := l.Drift(ctx, head)
	if err != nil {
		return head, nil, err
	}
	body, err := l.Body(ctx, head)
	if err != nil {
		return head, nil, err
	}
	for _, d := range drifts {
		if d.Refusal != nil {
			return head, nil, d.Refusal
		}
	}
	for _, d := range drifts {
		if err := d.Correct(ctx, l.Writer(body)); err != nil {
			return head, nil, err
		}
	}
	if len(drifts) == 0 {
		return head, nil, nil
	}
	return head, drifts, l.putOnRecord(ctx, ledger.VerbCorrect, head, diff.Describe(drifts))
}

// CorrectUnlessBusy corrects drift for a schedule, which waits for nobody. It returns the
// revision that it has corrected to, which is the zero Head if a run has the release.
func CorrectUnlessBusy(ctx context.Context, a *Attempt) (head record.Head, drifts []diff.Drift, _ error) {
	a.last()
	_, err := a.ifFree(ctx, func(ctx context.Context) (err error) {
		head, drifts, err = a.keeper().correct(ctx)
		return err
	})
	return head, drifts, err
}

// AnnounceDrift records a finding of drift as an Event on the release's record. It
// does its best: a worker may lack the right to.
func AnnounceDrift(ctx context.Context, a *Attempt, finding protocol.Finding) {
	a.last()
	spec := a.drafter.Spec
	head, err := a.Store.Head(ctx, finding.Revision)
	if err != nil || head.Revision == 0 {
		return
	}
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: spec.Name + "-drift-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: a.Store.Kind(), Namespace: head.Meta.Namespace, Name: head.Meta.Name, UID: head.Meta.UID},
		Type:           corev1.EventTypeWarning, Reason: "DriftDetected", Message: "release " + spec.ID() + ": " + finding.Reason,
		Source: corev1.EventSource{Component: "helmflow"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	if finding.Answer == protocol.AnswerCorrected {
		event.Type, event.Reason = corev1.EventTypeNormal, "DriftCorrected"
	}
	_, _ = a.drafter.Cluster.Typed.CoreV1().Events(head.Meta.Namespace).Create(ctx, event, metav1.CreateOptions{})
}
