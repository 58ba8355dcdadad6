package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"helm.sh/helm/v3/pkg/release"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/hook"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

// planning is one plan in the making.
type planning struct {
	*Inspection
	history record.History
	books   *ledger.Ledger
	// wanted is nil for a release that is to go, or to go back.
	wanted *draft.Input
	found  protocol.Finding
	// masker is set before the first diff is made.
	masker *redact.Masker
	// heard has the warnings of the code that a deploy runs too.
	heardMu sync.Mutex
	heard   map[redact.Text]bool
	// ways has, under heardMu too, what it takes to change the objects that cannot simply be changed.
	ways map[kube.Key]apply.Way
	// redefined are the kinds whose CRD the plan changes, and loosened those of them that lose a rule against changes.
	redefined, loosened []schema.GroupVersionKind
	// updatedCRDs are those of crds/ that the plan writes.
	updatedCRDs []kube.Object
}

// plan says what a deploy would do.
func (s *Inspection) plan(ctx context.Context) (protocol.Finding, error) {
	goal := protocol.GoalDeploy
	if s.Spec.State == api.StateAbsent {
		goal = protocol.GoalUninstall
	}
	return s.planning(ctx, goal, func(ctx context.Context, p *planning) error { return p.work(ctx) })
}

func (s *Inspection) planning(ctx context.Context, goal protocol.Goal, work func(context.Context, *planning) error) (protocol.Finding, error) {
	finding, history, _, err := s.survey(ctx)
	if err != nil {
		return finding, err
	}
	p := &planning{Inspection: s, history: history, found: finding, heard: map[redact.Text]bool{}, ways: map[kube.Key]apply.Way{}}
	if p.books, err = s.Ledger(ctx, history); err != nil {
		return finding, err
	}
	if finding.LockedBy != "" {
		p.warn("run %s holds the lock", finding.LockedBy)
	}
	if _, err = s.Ownership(history, goal); err == nil {
		err = work(warn.To(ctx, p.hear), p)
	}
	if errors.Is(err, draft.ErrNoSource) && len(s.Spec.Needs) > 0 {
		p.found.Answer, p.found.Reason, err = protocol.AnswerUnverified, s.Mask(redact.Of(err))+" yet", nil
	}
	for _, warning := range slices.Sorted(maps.Keys(p.heard)) {
		p.warn("%s", warning)
	}
	return p.found, err
}

func (p *planning) hear(warning redact.Text) {
	p.heardMu.Lock()
	defer p.heardMu.Unlock()
	p.heard[warning] = true
}

func (p *planning) warn(format string, args ...any) {
	p.found.Warnings = append(p.found.Warnings, p.Mask(redact.Sprintf(format, args...)))
}

// fail foretells the deploy's failure.
func (p *planning) fail(format string, args ...any) {
	p.found.Fails = append(p.found.Fails, p.Mask(redact.Sprintf(format, args...)))
}

func (p *planning) work(ctx context.Context) (err error) {
	newest := p.history.Newest()
	var stored *record.Body
	if newest.Revision > 0 {
		if stored, err = p.Body(ctx, newest); err == nil {
			p.found.DeployedChart = stored.Chart()
		} else if !errors.Is(err, record.ErrCorrupt) {
			return err
		}
	}
	if p.Spec.State == api.StateAbsent && newest.Revision > 0 {
		p.found.Input = ledger.Absent
		if err := p.warnOfRejection(ctx); err != nil {
			return err
		}
	}
	switch {
	case p.Spec.State == api.StateIgnored:
		p.found.Answer, p.found.Reason = protocol.AnswerNothing, "its state is ignored"
		return nil
	case p.Spec.State == api.StateAbsent && newest.Status == release.StatusUninstalled && p.books.Deletes():
		p.found.Answer, p.found.Reason = protocol.AnswerUninstall, "its data and its records are left"
		return p.previewLeftovers(ctx)
	case p.Spec.State == api.StateAbsent && (stored == nil || newest.Status == release.StatusUninstalled):
		p.found.Answer, p.found.Reason = protocol.AnswerNothing, "it is not installed"
		return nil
	case p.Spec.State == api.StateAbsent:
		p.found.Answer = protocol.AnswerUninstall
		if err := p.listHooks(ctx, newest, stored, protocol.VerbUninstall); err != nil {
			return err
		}
		return p.previewUninstall(ctx, stored)
	}
	p.WarnOfMove(ctx, p.history)
	if p.wanted, err = p.Input(ctx, protocol.Chart{}); err != nil {
		return cmp.Or(p.unlessUnmet(ctx), err)
	}
	p.found.Chart, p.found.ChartVersion, p.found.ChartDigest = p.wanted.Chart.Name, p.wanted.Chart.Version, p.wanted.Chart.Digest
	p.found.Input = p.wanted.Digest
	if p.masker, err = p.diffMasker(ctx, p.wanted, p.history); err != nil {
		return err
	}
	if err := p.warnOfRejection(ctx); err != nil {
		return err
	}
	p.trySoaks(ctx)
	diagnosis := decide.Deploy(p.Situation(p.history, p.books), p.wanted.Input)
	if diagnosis.Standing == decide.Resumable && stored != nil {
		p.found.Answer, p.found.Reason = protocol.AnswerRepair, "resume: "+diagnosis.Reason
		if err := p.listHooks(ctx, newest, stored, newest.Mark.Verb); err != nil {
			return err
		}
		return p.preview(ctx, stored, p.history.Before(newest.Revision), newest.MarkOrEmpty())
	}
	switch same, err := p.Matches(ctx, p.wanted, p.history, diagnosis); {
	case err != nil:
		return err
	case same:
		return p.planUpkeep(ctx, stored)
	}
	return p.planRevision(ctx, diagnosis, stored)
}

func (p *planning) warnOfRejection(ctx context.Context) error {
	rejection, err := p.Rejection(ctx, p.books, p.found.Input)
	if rejection != nil && rejection.Copy {
		p.warn("a deploy will be refused, unless it changes what was rejected on another cluster: %v", rejection.Refusal())
	} else if rejection != nil {
		p.fail("a deploy will be refused: %v", rejection.Refusal())
	}
	return err
}

func (p *planning) planRevision(ctx context.Context, diagnosis decide.Diagnosis, stored *record.Body) error {
	verb := p.history.NextVerb()
	p.found.Answer = protocol.Answer(verb)
	switch diagnosis.Standing {
	case decide.Abandoned, decide.Busy:
		p.found.Answer, p.found.Reason = protocol.AnswerRepair, fmt.Sprintf("close revision %d as failed (%s), then %s", p.found.Revision, diagnosis.Reason, verb)
	case decide.Outdated:
		p.found.Reason = diagnosis.Reason
	}
	if err := p.unlessUnmet(ctx); err != nil && fault.Classify(err).Reason == api.ReasonRequires {
		p.fail("%v", err)
		return nil // Nothing else can be told of a chart that may need the other one's kinds.
	} else if err != nil {
		return err
	}
	if err := p.previewNamespaces(ctx); err != nil {
		return err
	}
	served, err := p.previewCRDs(ctx, true)
	if err != nil {
		return err
	}
	body, err := p.Render(ctx, p.wanted, served, p.history, p.found.Revision+1, verb == protocol.VerbInstall)
	if err != nil {
		return err
	}
	if err := cmp.Or(p.SetMethod(ctx, body, p.history), record.Fits(body)); err != nil {
		return err
	}
	// Rendering may have looked Secrets up.
	if p.masker, err = p.diffMasker(ctx, p.wanted, p.history); err != nil {
		return err
	}
	if err := p.listHooks(ctx, record.Head{Mark: &record.Mark{Repeats: p.history.RepeatsInstall()}}, body, verb); err != nil {
		return err
	}
	if err := p.preview(ctx, body, p.history, record.Mark{}); err != nil {
		return err
	}
	if p.found.Answer == protocol.AnswerUpgrade && stored != nil && p.history.Newest().Deployed() {
		p.explain(stored, body)
	}
	return p.listShifts(ctx, body)
}

func (p *planning) unlessUnmet(ctx context.Context) error {
	unmet, err := p.Unmet(ctx, p.driver)
	if unmet != "" {
		return fault.Failf(api.ReasonRequires, "it requires %s, and would wait %s for that", unmet, p.Spec.Timeout)
	}
	return err
}

// planUpkeep covers what a deploy does to a release that gets no new revision.
func (p *planning) planUpkeep(ctx context.Context, stored *record.Body) error {
	p.found.Answer = protocol.AnswerNothing
	if p.wanted.Chart.HasCRDs {
		if _, err := p.previewCRDs(ctx, false); err != nil {
			return err
		}
	}
	upkeep, err := p.Upkeep(ctx, p.history)
	if err == nil && upkeep.Deletes {
		p.found.Answer, p.found.Reason = protocol.AnswerRepair, fmt.Sprintf("delete what revision %d has dropped", p.found.Revision)
		err = p.previewLeftovers(ctx)
	}
	if err == nil {
		err = p.previewCRDsBack(ctx)
	}
	switch {
	case err != nil:
		return err
	case upkeep.Test:
		p.found.Answer, p.found.Reason = protocol.AnswerRepair, "it has not passed its tests"
		return p.listHooks(ctx, record.Head{}, stored, "")
	case len(upkeep.Drifts) == 0 && p.unverified():
		p.found.Answer, p.found.Reason = protocol.AnswerRepair, "it has not been verified by its soak"
		return nil
	case len(upkeep.Drifts) == 0:
		return nil
	case !upkeep.Correct:
		p.warn("%s", upkeep.Message())
		return nil
	}
	p.found.Answer, p.found.Reason = protocol.AnswerRepair, "correct drift"
	for _, d := range upkeep.Drifts {
		p.list(d.Object, d.Live, d.Wanted)
		if d.Refusal != nil {
			p.fail("%v", d.Refusal)
		}
	}
	return nil
}

func (p *planning) listHooks(ctx context.Context, head record.Head, body *record.Body, verb protocol.Verb) error {
	var events []release.HookEvent
	if pre, post := hook.Events(verb); !p.Spec.DisableHooks {
		events = append(events, pre, post)
	}
	if p.Spec.Test && verb != protocol.VerbUninstall && verb != protocol.VerbRollback {
		events = append(events, release.HookTest)
	}
	for _, event := range events {
		for _, h := range hook.Of(head, body, event) {
			if head.MarkOrEmpty().Hooks[h.Key()].Phase == release.HookPhaseSucceeded {
				continue
			}
			p.found.Hooks = append(p.found.Hooks, fmt.Sprintf("%s %s", event, h.Title()))
			if err := p.previewHook(ctx, body, h); err != nil {
				return err
			}
		}
	}
	return nil
}
