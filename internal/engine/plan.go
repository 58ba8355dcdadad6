package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/decide"
	"github.com/helmflow/helmflow/internal/hook"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/record"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/warn"
)

// Plan says what a deploy would do. It takes no lock, and its only writes are dry runs.
func (s *Step) Plan(ctx context.Context) (protocol.Finding, error) {
	finding, history, _, err := s.survey(ctx)
	if err != nil {
		return finding, err
	}
	p := &planning{locking: &locking{Step: s, in: protocol.LockStep{Goal: protocol.GoalDeploy}, history: history, same: map[string]bool{}}, Finding: finding, heard: map[string]bool{}}
	ctx = warn.To(ctx, p.hear)
	if s.spec.State == api.StateAbsent {
		p.in.Goal = protocol.GoalUninstall
	}
	if p.LockedBy != "" {
		p.warn("run %s holds the lock", p.LockedBy)
	}
	if err = p.checkClaim(); err == nil {
		if s.spec.State != api.StateIgnored && s.spec.State != api.StateAbsent {
			p.warnOfMove(ctx)
		}
		err = p.work(ctx)
	}
	if errors.Is(err, errNoSource) && len(s.spec.Needs) > 0 {
		p.Action, p.Reason, err = protocol.VerdictUnverified, p.Mask(err.Error())+" yet", nil
	}
	for _, warning := range slices.Sorted(maps.Keys(p.heard)) {
		p.warn("%s", warning)
	}
	return p.Finding, err
}

// planning is one plan in the making.
type planning struct {
	*locking
	protocol.Finding
	// masker is set before the first diff is made.
	masker *redact.Masker
	// heard has the warnings of the code that a deploy runs too.
	heardMu sync.Mutex
	heard   map[string]bool
}

func (p *planning) hear(warning string) {
	p.heardMu.Lock()
	defer p.heardMu.Unlock()
	p.heard[warning] = true
}

func (p *planning) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, p.Mask(fmt.Sprintf(format, args...)))
}

func (p *planning) work(ctx context.Context) (err error) {
	newest := p.history.Newest()
	var stored *record.Body
	if newest.Revision > 0 {
		if stored, err = p.body(ctx, newest); err == nil {
			p.DeployedChart = stored.Chart()
		} else if !errors.Is(err, record.ErrCorrupt) {
			return err
		}
	}
	switch {
	case p.spec.State == api.StateIgnored:
		p.Action, p.Reason = protocol.VerdictNothing, "its state is ignored"
		return nil
	case p.spec.State == api.StateAbsent && (stored == nil || newest.Status == release.StatusUninstalled):
		p.Action, p.Reason = protocol.VerdictNothing, "it is not installed"
		return nil
	case p.spec.State == api.StateAbsent:
		p.Action = protocol.VerdictUninstall
		if err := p.listHooks(ctx, newest, stored, record.Uninstall); err != nil {
			return err
		}
		return p.previewUninstall(ctx, stored)
	}
	if p.wanted, err = p.input(ctx, protocol.Chart{}); err != nil {
		return err
	}
	p.Chart, p.ChartVersion, p.ChartDigest = p.wanted.chart.Name, p.wanted.chart.Version, p.wanted.chart.Digest
	if p.masker, err = p.diffMasker(ctx, p.wanted, p.history); err != nil {
		return err
	}
	decision := p.decide()
	if decision.Action == decide.Resume && stored != nil {
		p.Action, p.Reason = protocol.VerdictRepair, "resume: "+decision.Reason
		if err := p.listHooks(ctx, newest, stored, newest.Mark.Operation); err != nil {
			return err
		}
		return p.preview(ctx, stored, p.history.Before(newest.Revision))
	}
	switch same, err := p.matches(ctx, true); {
	case err != nil:
		return err
	case same:
		return p.planUpkeep(ctx, stored)
	}
	return p.planRevision(ctx, decision)
}

func (p *planning) planRevision(ctx context.Context, decision decide.Decision) error {
	operation := p.nextOperation()
	p.Action = protocol.Verdict(operation)
	switch decision.Action {
	case decide.Repair, decide.Await:
		p.Action, p.Reason = protocol.VerdictRepair, fmt.Sprintf("close revision %d as failed (%s), then %s", p.Revision, decision.Reason, operation)
	case decide.Upgrade:
		p.Reason = decision.Reason
	}
	if err := p.previewNamespaces(ctx); err != nil {
		return err
	}
	served, err := p.previewCRDs(ctx, true)
	if err != nil {
		return err
	}
	body, err := p.render(ctx, p.wanted, served, p.history, p.Revision+1, operation == record.Install)
	if err != nil {
		return err
	}
	if err := record.Fits(body); err != nil {
		return err
	}
	// Rendering may have looked Secrets up.
	if p.masker, err = p.diffMasker(ctx, p.wanted, p.history); err != nil {
		return err
	}
	if err := p.listHooks(ctx, record.Head{Mark: &record.Mark{Repeats: repeats(operation, p.history)}}, body, operation); err != nil {
		return err
	}
	return p.preview(ctx, body, p.history)
}

// planUpkeep covers what a deploy does to a release that gets no new revision.
func (p *planning) planUpkeep(ctx context.Context, stored *record.Body) error {
	p.Action = protocol.VerdictNothing
	if p.wanted.chart.HasCRDs {
		if _, err := p.previewCRDs(ctx, false); err != nil {
			return err
		}
	}
	switch untested, err := p.untested(ctx); {
	case err != nil:
		return err
	case untested:
		p.Action, p.Reason = protocol.VerdictRepair, "it has not passed its tests"
		return p.listHooks(ctx, record.Head{}, stored, "")
	}
	if mode := p.spec.Drift.Mode; mode == "" || mode == api.DriftOff {
		return nil
	}
	drifts, err := p.drift(ctx, p.history.Newest())
	switch {
	case err != nil || len(drifts) == 0:
		return err
	case p.spec.Drift.Mode == api.DriftWarn:
		p.warn("drift: %s", p.describe(drifts))
		return nil
	}
	p.Action, p.Reason = protocol.VerdictRepair, "correct drift"
	for _, d := range drifts {
		p.list(d.Object, d.Live, d.Wanted)
	}
	return nil
}

func (p *planning) listHooks(ctx context.Context, head record.Head, body *record.Body, operation record.Operation) error {
	var events []release.HookEvent
	if pre, post := hook.Events(operation); !p.spec.DisableHooks {
		events = append(events, pre, post)
	}
	if p.spec.Test && operation != record.Uninstall {
		events = append(events, release.HookTest)
	}
	for _, event := range events {
		for _, h := range hook.Of(head, body, event) {
			if head.MarkOrEmpty().Hooks[h.Key()].Phase == release.HookPhaseSucceeded {
				continue
			}
			p.Hooks = append(p.Hooks, fmt.Sprintf("%s %s", event, h.Title()))
			if err := p.previewHook(ctx, body, h); err != nil {
				return err
			}
		}
	}
	return nil
}
