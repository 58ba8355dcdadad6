package inspect

import (
	"context"
	"fmt"

	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/diff"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// drift checks the newest revision, unless it is not deployed or a run is at
// work on the release.
func (s *Inspection) drift(ctx context.Context) (protocol.Finding, error) {
	finding, history, holder, err := s.survey(ctx)
	head := history.Newest()
	finding.Answer = protocol.AnswerSkipped
	switch {
	case err != nil:
		return finding, err
	case !s.lock.Free(holder):
		finding.Reason = "run " + holder.Run + " is working on it"
		return finding, nil
	case head.Revision == 0:
		finding.Reason = "it is not installed"
		return finding, nil
	case !head.Deployed():
		finding.Reason = fmt.Sprintf("revision %d is %s", head.Revision, head.Status)
		return finding, nil
	}
	drifts, err := s.Drift(ctx, head)
	if finding.Answer = protocol.AnswerInSync; err != nil || len(drifts) == 0 {
		return finding, err
	}
	// A deploy that began meanwhile is no drift.
	switch _, now, holderNow, err := s.survey(ctx); {
	case err != nil:
		return finding, err
	case !s.lock.Free(holderNow) || now.Newest().Meta.UID != head.Meta.UID:
		finding.Answer, finding.Reason = protocol.AnswerSkipped, "it is being deployed"
		return finding, nil
	}
	finding.Answer = protocol.AnswerDrifted
	return s.Drifted(ctx, finding, head, drifts)
}

// Drifted adds to a finding how objects have drifted from a revision.
func (s *Inspection) Drifted(ctx context.Context, finding protocol.Finding, head record.Head, drifts []diff.Drift) (protocol.Finding, error) {
	masker, err := s.diffMasker(ctx, nil, record.History{head})
	if err != nil {
		return finding, err
	}
	finding.Revision, finding.Reason, finding.Objects = head.Revision, diff.Describe(drifts), driftChanges(drifts, masker)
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
