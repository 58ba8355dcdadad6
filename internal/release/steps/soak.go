package steps

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/check"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// trial returns the soak that must follow a deploy's decision, if one must.
func (l *locking) trial(decision protocol.Decision) *protocol.Trial {
	subject := protocol.Subject{Release: l.Spec.ID(), Revision: decision.Revision, Verb: decision.Verb}
	if l.Spec.Soak == nil || decision.Work == protocol.WorkRemedy {
		return nil
	}
	if decision.Work != protocol.WorkCreate {
		entry := l.books.Of(l.history.Newest())
		if entry.Proof.Own {
			return nil
		}
		if entry.Outcome == ledger.UnderWay && l.Rules.Provisional {
			entry.State = ledger.Open // It is once the run has taken it over.
		}
		subject = decide.SubjectOf(l.Spec.ID(), entry)
	}
	return new(decide.TrialOf(l.Spec.Soak, subject))
}

func (a *Attempt) checks(wave bool) []api.Check {
	soak := a.drafter.Spec.Soak
	if wave {
		soak = a.drafter.WaveSoak
	}
	return cmp.Or(soak, &api.Soak{}).Checks
}

// Host returns the release in whose namespace the stack's own checks run.
func (a *Attempt) Host() string { return cmp.Or(check.Host(a.stack), a.drafter.Spec.ID()) }

// Sample takes one sample of each of the checks that are asked for. The attempt is that of the release in whose namespace they run.
func Sample(ctx context.Context, a *Attempt, in protocol.SampleInput) ([]protocol.Sample, error) {
	checks := slices.DeleteFunc(slices.Clone(a.checks(in.Wave)), func(c api.Check) bool { return !slices.Contains(in.Checks, c.Name) })
	samples, sampler := make([]protocol.Sample, len(checks)), check.Sampler{Source: a.drafter.Source}
	return samples, kube.Each(len(checks), func(i int) (err error) {
		if checks[i].Job == "" {
			samples[i] = sampler.Take(ctx, checks[i]).Sample
		} else {
			samples[i], err = sampler.RunJob(ctx, checks[i], fmt.Sprint(in.Wave, in.Subjects))
		}
		return err
	})
}

// RemoveJobs follows a soak's end, so that another soak runs them anew. What it cannot delete expires.
func RemoveJobs(ctx context.Context, a *Attempt, in protocol.VerdictInput) {
	for _, c := range a.checks(in.Wave) {
		if c.Job != "" {
			check.Sampler{Source: a.drafter.Source}.RemoveJob(ctx, c, fmt.Sprint(in.Wave, in.Subjects))
		}
	}
}

// RecordVerdict notes a pass, or what has come of the release's own soak.
func RecordVerdict(ctx context.Context, a *Attempt, subject protocol.Subject, in protocol.VerdictInput) error {
	v := a.drafter.View
	return a.keeper().editAfresh(ctx, func(history record.History, books *ledger.Ledger) error {
		switch head, err := history.Newest(), decide.Soaked(history, subject); {
		case err != nil:
			return err
		case in.Pardon:
			books.Pardon()
		case in.Rejection == "":
			return books.Pass(in.Wave)
		case subject.Verb != "":
			rejection := ledger.Rejection{
				Digest: books.Of(head).Digest, Revision: head.Revision, Why: in.Rejection, Run: v.Run.ID, At: v.Now(),
			}
			books.Reject(rejection, protocol.Scope{Run: v.Run.ID}, cmp.Or(in.Remedy, decide.Remedy(v.Spec.Policy, subject.Verb)))
		}
		return nil
	})
}
