// Package inspect answers questions about releases: plans, drift, status and ownership.
// It takes no lock, and the connection refuses every write of its that is not a dry run.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/engine"
	"github.com/helmflow/helmflow/internal/release/lease"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

// shownRevisions bounds the history in a status.
const shownRevisions = 10

// Inspection is one look at one release.
type Inspection struct {
	*draft.Drafter
	// lock is only ever peeked at.
	lock interface {
		Peek(context.Context, *lease.Holder) (*lease.Holder, error)
		Listed(lease.Listing) *lease.Holder
		Free(*lease.Holder) bool
		Archive(context.Context) ([]ledger.Entry, error)
	}
	stack  api.Stack
	driver record.Driver
}

// Open prepares a look at the release that call names. owner is who would deploy it.
func Open(ctx context.Context, e *engine.Engine, call protocol.Call, owner record.Owner) (*Inspection, error) {
	r, err := e.Find(ctx, call)
	if err != nil {
		return nil, err
	}
	memory := r.NewMemory(owner, lease.DefaultDuration)
	return &Inspection{Drafter: r.Drafter(memory, owner.Turn, ready.Silent), stack: r.Stack, driver: e.Driver, lock: memory.Lock}, nil
}

// Ask answers a question about the release.
func (s *Inspection) Ask(ctx context.Context, question protocol.Question, terms protocol.Terms) (protocol.Finding, error) {
	ctx = kube.ReadOnly(ctx)
	switch question {
	case protocol.QuestionPlan:
		return s.plan(ctx)
	case protocol.QuestionDrift:
		return s.drift(ctx)
	case protocol.QuestionList:
		return s.list(ctx)
	case protocol.QuestionHistory:
		return s.history(ctx)
	case protocol.QuestionDiff:
		return s.revisionDiff(ctx, terms.Revision)
	case protocol.QuestionHome:
		return s.home(ctx)
	case protocol.QuestionVersions:
		return s.versions(ctx)
	case protocol.QuestionCompare:
		return s.compare(ctx)
	case protocol.QuestionLogs:
		return s.logs(ctx, terms)
	case protocol.QuestionRollback:
		return s.planRollback(ctx, terms.Rollbacks[s.Spec.ID()])
	case protocol.QuestionUndo:
		return s.undoable(ctx, terms.Of)
	case protocol.QuestionRender:
		return s.dryRun(ctx)
	case protocol.QuestionInput:
		answer, err := s.compareInput(ctx)
		return protocol.Finding{Answer: answer}, err
	case protocol.QuestionResolve:
		finding := s.finding()
		fetched, passedOver, err := s.Resolve(ctx)
		finding.PassedOver = passedOver
		if len(passedOver) > 0 && err != nil && fault.Classify(err).Cause == fault.CauseChartMissing {
			finding.Error = err.Error() // It is not waited for, since the releases may have one of the others.
			return finding, nil
		}
		if err == nil {
			finding.Chart, finding.ChartVersion, finding.ChartDigest = fetched.Name, fetched.Version, fetched.Digest
			finding.Dependencies = fetched.Dependencies
		}
		return finding, err
	}
	return s.status(ctx, question == protocol.QuestionNotes)
}

func (s *Inspection) finding() protocol.Finding {
	return protocol.Finding{Name: s.Spec.Name, Namespace: s.Spec.Namespace}
}

// survey reads the release's history and its lock.
func (s *Inspection) survey(ctx context.Context) (finding protocol.Finding, history record.History, holder *lease.Holder, err error) {
	err = kube.Together(
		func() (err error) { history, err = s.Records.History(ctx); return err },
		func() (err error) { holder, err = s.lock.Peek(ctx, nil); return err },
	)
	finding = s.finding()
	finding.Revision, finding.Stack = history.Newest().Revision, history.Claim().Stack
	if holder != nil {
		finding.LockedBy, finding.LockRenewed = holder.Run, holder.Renewed()
	}
	return finding, history, holder, err
}

func (s *Inspection) status(ctx context.Context, withNotes bool) (protocol.Finding, error) {
	finding, history, _, err := s.survey(ctx)
	if err != nil {
		return finding, err
	}
	shown := shownRevisions
	if withNotes {
		shown = 1
	}
	for _, head := range history[max(len(history)-shown, 0):] {
		info := protocol.RevisionInfo{Revision: head.Revision, Status: head.Status.String(), Updated: head.Written(time.Now()), Run: head.MarkOrEmpty().Owner.Run, Orders: head.MarkOrEmpty().Orders}
		switch body, err := s.Body(ctx, head); {
		case errors.Is(err, record.ErrCorrupt):
			info.Description = record.ErrCorrupt.Error()
		case err != nil:
			return finding, err
		default:
			// Helm's own descriptions can quote a Secret.
			info.Chart, info.Updated, info.Description = body.Chart(), body.Info.LastDeployed.Time, s.Mask(redact.Quote(body.Info.Description))
			if finding.DeployedChart = info.Chart; withNotes {
				finding.Notes = body.Info.Notes
			}
		}
		finding.History = append(finding.History, info)
	}
	return finding, nil
}

// EffectOf tells what a deploy or an uninstall would do to the release.
func (s *Inspection) EffectOf(ctx context.Context, operation api.Operation, redeploy bool) (draft.Effect, error) {
	ctx = kube.ReadOnly(ctx)
	_, history, _, err := s.survey(ctx)
	if err != nil {
		return draft.EffectNone, err
	}
	books, err := s.Ledger(ctx, history)
	if err != nil {
		return draft.EffectNone, err
	}
	var in *draft.Input
	if operation == api.OperationDeploy {
		if len(history) == 0 {
			return draft.EffectChanges, nil // Its values may need what a dependency has yet to bring.
		}
		if in, err = s.Input(ctx, protocol.Chart{}); err != nil {
			return draft.EffectNone, err
		}
		in.Redeploy = redeploy
	}
	return s.Effect(ctx, in, s.Situation(history, books))
}

// dryRun returns the record that a deploy would make.
func (s *Inspection) dryRun(ctx context.Context) (protocol.Finding, error) {
	finding, history, _, err := s.survey(ctx)
	if err != nil {
		return finding, err
	}
	if s.Spec.Helm.UpgradeOnly && len(history.SinceUninstall()) == 0 {
		return finding, s.NotInstalled()
	}
	finding.Revision++
	ctx = warn.To(ctx, func(text redact.Text) { finding.Warnings = append(finding.Warnings, s.Mask(text)) }) // Only rendering warns here.
	d, err := s.Revision(ctx, history, protocol.DecisionStep{Decision: protocol.Decision{Verb: history.NextVerb(), Revision: finding.Revision}})
	if err != nil {
		return finding, err
	}
	// As in Helm, a dry run installs no CRDs; unlike there, the kinds that they define are no error.
	change, err := s.Change(ctx, d.Body, history)
	if err == nil {
		_, err = change.Check(ctx, true)
	}
	if err != nil && !errors.Is(err, kube.ErrUnknownKind) {
		return finding, err
	}
	d.Body.Info.Description = cmp.Or(s.Spec.Helm.Description, "Dry run complete")
	finding.Record, err = d.Body.JSON()
	return finding, err
}

// SameInput reports whether the newest revision was made from the release's input.
func (s *Inspection) SameInput(ctx context.Context) (bool, error) {
	answer, err := s.compareInput(kube.ReadOnly(ctx))
	return answer == protocol.AnswerNothing, err
}

func (s *Inspection) compareInput(ctx context.Context) (protocol.Answer, error) {
	in, err := s.Input(ctx, protocol.Chart{})
	if err != nil {
		return "", err
	}
	history, err := s.Records.History(ctx)
	switch newest := history.Newest(); {
	case err != nil:
		return "", err
	case in.Made(newest.MarkOrEmpty()):
		return protocol.AnswerNothing, nil
	case newest.Status.IsPending():
		return protocol.AnswerRepair, nil
	}
	return protocol.AnswerUpgrade, nil
}
