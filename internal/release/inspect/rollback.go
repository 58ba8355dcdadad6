package inspect

import (
	"cmp"
	"context"
	"fmt"

	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// planRollback says what a rollback would do.
func (s *Inspection) planRollback(ctx context.Context, target protocol.Target) (protocol.Finding, error) {
	return s.planning(ctx, protocol.GoalRollback, func(ctx context.Context, p *planning) error { return p.rollback(ctx, target) })
}

func (p *planning) rollback(ctx context.Context, target protocol.Target) error {
	newest := p.history.Newest()
	if moved := decide.Expected(p.history, p.books, p.Party(), protocol.GoalRollback, target); moved != nil {
		p.found.Answer, p.found.Reason = protocol.AnswerSkipped, moved.Error()
		return nil //nolint:nilerr // That is the answer.
	}
	if newest.Revision == 0 {
		return p.NotInstalled()
	}
	if target.Revision > 0 && newest.Deployed() && decide.RollsBackTo(newest.MarkOrEmpty(), target.Revision) {
		p.found.Answer, p.found.Reason = protocol.AnswerNothing, fmt.Sprintf("already rolled back to revision %d", target.Revision)
		return nil
	}
	source, err := p.RollbackSource(ctx, p.history, target.Revision, false)
	if err != nil {
		return err
	}
	decision := protocol.Decision{Verb: protocol.VerbRollback, Revision: newest.Revision + 1, Source: source}
	decision.Undoes = target.Undoes.Run != "" || p.books.Unproven()
	next, err := p.Revision(ctx, p.history, protocol.DecisionStep{Decision: decision})
	if err != nil {
		return err
	}
	if stored, err := p.Body(ctx, newest); err == nil { // A damaged record is no obstacle to a rollback.
		p.found.DeployedChart = stored.Chart()
	}
	chart := next.Body.ChartMetadata()
	p.found.Answer, p.found.Source, p.found.Chart, p.found.ChartVersion = protocol.AnswerRollback, source, chart.Name, chart.Version
	p.found.Reason = fmt.Sprintf("from revision %d to revision %d", newest.Revision, source)
	head, _ := p.history.Find(source)
	if p.masker, err = p.diffMasker(ctx, nil, p.history, head); err != nil {
		return err
	}
	if decision.Undoes {
		if err := p.WarnOfHooks(ctx, p.history, source, next.Body.Hooks); err != nil {
			return err
		}
	}
	if err := p.listHooks(ctx, record.Head{}, next.Body, protocol.VerbRollback); err != nil {
		return err
	}
	return cmp.Or(p.preview(ctx, next.Body, p.history, next.Mark), p.listShifts(ctx, next.Body))
}

// undoable says what it takes to undo a run that has ended.
func (s *Inspection) undoable(ctx context.Context, run string) (protocol.Finding, error) {
	finding, history, _, err := s.survey(ctx)
	if err != nil {
		return finding, err
	}
	books, err := s.Ledger(ctx, history)
	if err != nil {
		return finding, err
	}
	undoable, err := s.Undoable(ctx, history, books, protocol.Scope{Run: run, Committed: true})
	finding.Undoable = &undoable
	if err != nil || undoable.Release != "" || len(books.Entries) == 0 || books.Entries[0].Revision == 1 {
		return finding, err
	}
	archive, err := s.lock.Archive(ctx)
	for _, e := range archive {
		if !e.Aside() && e.By(run) && e.State == ledger.Committed && e.Good() {
			undoable = protocol.Undoable{Release: s.Spec.ID(), Target: protocol.Target{Expect: e.Revision}, Moved: true}
		}
	}
	return finding, err
}
