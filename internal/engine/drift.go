package engine

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/diff"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/record"
	"github.com/helmflow/helmflow/internal/redact"
)

// drift compares a revision's manifest with the live objects.
func (s *Step) drift(ctx context.Context, head record.Head) ([]diff.Drift, error) {
	body, err := s.body(ctx, head)
	if err != nil {
		return nil, err
	}
	known, unknown, err := s.sortByServed(ctx, body)
	if err != nil {
		return nil, err
	}
	return diff.Drifts(ctx, s.cluster, s.release(body), append(known, unknown...), s.spec.Drift.Ignore)
}

// describe names objects and fields, and never their values.
func (s *Step) describe(drifts []diff.Drift) string {
	const shown = 5
	var parts []string
	for _, d := range drifts[:min(len(drifts), shown)] {
		if d.Live == nil {
			parts = append(parts, d.Object.String()+" is missing")
			continue
		}
		field := d.Fields[0]
		part := d.Object.String() + " differs at " + field.Path
		if field.By != "" {
			part += " (by " + field.By + ")"
		}
		if len(d.Fields) > 1 {
			part += fmt.Sprintf(" and %d more", len(d.Fields)-1)
		}
		parts = append(parts, part)
	}
	if len(drifts) > shown {
		parts = append(parts, fmt.Sprintf("and %d more objects", len(drifts)-shown))
	}
	return strings.Join(parts, ", ")
}

// CorrectDrift puts back what has drifted from the deployed revision, with no
// hooks and no new revision, and waits until it is ready.
func (s *Step) CorrectDrift(ctx context.Context, _ protocol.Job) (protocol.Correction, error) {
	ctx = s.underLock(ctx)
	head, drifts, err := s.correct(ctx)
	if err != nil {
		return protocol.Correction{}, err
	}
	if *s.spec.Wait {
		var objects []kube.Object
		for _, d := range drifts {
			if !d.Object.Resource.Empty() {
				objects = append(objects, d.Object)
			}
		}
		if err := s.awaitReady(ctx, objects); err != nil {
			return protocol.Correction{}, err
		}
	}
	if len(drifts) == 0 {
		return protocol.Correction{Message: fmt.Sprintf("corrected drift from revision %d", head.Revision)}, nil
	}
	return protocol.Correction{Message: "corrected drift: " + s.describe(drifts)}, nil
}

// correct needs the lock. It reads the history under it, so that it never undoes a later deploy.
func (s *Step) correct(ctx context.Context) (record.Head, []diff.Drift, error) {
	history, err := s.store.History(ctx)
	head := history.Newest()
	if err != nil {
		return head, nil, err
	}
	if !isDeployed(head) {
		return head, nil, fault.Supersededf("revision %d is %s now", head.Revision, head.Status)
	}
	drifts, err := s.drift(ctx, head)
	if err != nil {
		return head, nil, err
	}
	body, err := s.body(ctx, head)
	if err != nil {
		return head, nil, err
	}
	for _, d := range drifts {
		if d.Live != nil && s.release(body).OwnedByAnother(d.Live) {
			return head, nil, fault.Permanentf("%s belongs to another release now, and is left alone", d.Object)
		}
	}
	for _, d := range drifts {
		if err := d.Correct(ctx, s.cluster); err != nil {
			return head, nil, err
		}
	}
	return head, drifts, nil
}

// Drift checks the newest revision, unless it is not deployed or a run is at
// work on the release. With correct it also mends a release whose mode says so.
func (s *Step) Drift(ctx context.Context, correct bool) (protocol.Finding, error) {
	finding, history, holder, err := s.survey(ctx)
	head := history.Newest()
	finding.Action = protocol.VerdictSkipped
	switch {
	case err != nil:
		return finding, err
	case !s.lock.Free(holder):
		finding.Reason = "run " + holder.Run + " is working on it"
		return finding, nil
	case head.Revision == 0:
		finding.Reason = "it is not installed"
		return finding, nil
	case !isDeployed(head):
		finding.Reason = fmt.Sprintf("revision %d is %s", head.Revision, head.Status)
		return finding, nil
	}
	drifts, err := s.drift(ctx, head)
	if finding.Action = protocol.VerdictInSync; err != nil || len(drifts) == 0 {
		return finding, err
	}
	// A deploy that began meanwhile is no drift.
	switch _, now, holderNow, err := s.survey(ctx); {
	case err != nil:
		return finding, err
	case !s.lock.Free(holderNow) || now.Newest().Meta.UID != head.Meta.UID:
		finding.Action, finding.Reason = protocol.VerdictSkipped, "it is being deployed"
		return finding, nil
	}
	finding.Action = protocol.VerdictDrifted
	if correct && s.spec.Drift.Mode == api.DriftCorrect {
		taken, err := s.lock.Take(ctx, holder)
		if err != nil || !taken {
			finding.Action, finding.Reason = protocol.VerdictSkipped, "it is being deployed"
			return finding, err
		}
		defer func() { _ = s.lock.Release(context.WithoutCancel(ctx)) }() // A Lease that stays behind expires.
		if head, drifts, err = s.correct(s.underLock(ctx)); err != nil {
			return finding, err
		}
		finding.Revision, history = head.Revision, record.History{head}
		finding.Action = protocol.VerdictCorrected
	}
	masker, err := s.diffMasker(ctx, nil, history)
	if err != nil {
		return finding, err
	}
	finding.Reason, finding.Objects = s.describe(drifts), driftChanges(drifts, masker)
	return finding, nil
}

func driftChanges(drifts []diff.Drift, masker *redact.Masker) []protocol.ObjectChange {
	var changes []protocol.ObjectChange
	for _, d := range drifts {
		change := objectChange(d.Object, protocol.ChangeMissing)
		if d.Live != nil {
			change.Change, change.Fields, change.Diff = protocol.ChangeChanged, d.Fields, diff.Text(d.Live, d.Wanted, masker)
		}
		changes = append(changes, change)
	}
	return changes
}

// Announce records a finding of drift as an Event on the release's record. It
// does its best: a worker may lack the right to.
func (s *Step) Announce(ctx context.Context, finding protocol.Finding) {
	head, err := s.store.Head(ctx, finding.Revision)
	if err != nil || head.Revision == 0 {
		return
	}
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: s.spec.Name + "-drift-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: s.engine.Driver.Kind(), Namespace: head.Meta.Namespace, Name: head.Meta.Name, UID: head.Meta.UID},
		Type:           corev1.EventTypeWarning, Reason: "DriftDetected", Message: "release " + s.spec.ID() + ": " + finding.Reason,
		Source: corev1.EventSource{Component: "helmflow"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	if finding.Action == protocol.VerdictCorrected {
		event.Type, event.Reason = corev1.EventTypeNormal, "DriftCorrected"
	}
	_, _ = s.cluster.Typed.CoreV1().Events(head.Meta.Namespace).Create(ctx, event, metav1.CreateOptions{})
}
