package batch

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/health"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func releasesOf(subjects []protocol.Subject) (ids []string) {
	for _, subject := range subjects {
		ids = append(ids, subject.Release)
	}
	return ids
}

// onHost works with the release that a soak's checks belong to.
func onHost[T any](ctx context.Context, b *Batch, call protocol.Call, wave bool, subjects []protocol.Subject, do func(*steps.Attempt) (T, error)) (result T, err error) {
	host := releasesOf(subjects[:1])
	if wave {
		if host, err = eachRelease(ctx, b, call, host, func(_ int, step *steps.Attempt) (string, error) { return step.Host(), nil }); err != nil {
			return result, err
		}
	}
	results, err := eachRelease(ctx, b, call, host, func(_ int, step *steps.Attempt) (T, error) { return do(step) })
	return results[0], err
}

// FindUnverified returns the stack's soak, with the revisions that have yet to pass it.
func (b *Batch) FindUnverified(ctx context.Context, in protocol.CheckInput) (trial protocol.Trial, _ error) {
	all, _, err := b.list(ctx, in.Call, in.Releases)
	if err != nil || len(all) == 0 || all[0].WaveSoak == nil {
		return trial, err
	}
	trial = decide.TrialOf(all[0].WaveSoak)
	trial.Wave = true
	for _, one := range all {
		if moved := one.books.Moved(in.Call.Run.ID); moved != "" {
			return trial, fault.Supersededf("%s has changed before its soak has begun: %s", one.Spec.ID(), redact.Own(moved))
		}
		if entry, found := one.books.Unverified(one.History.Newest()); found {
			subject := decide.SubjectOf(one.Spec.ID(), entry)
			subject.Overwrites = one.books.Overwritten()
			trial.Subjects = append(trial.Subjects, subject)
		}
	}
	return trial, nil
}

// TakeSamples looks at the health of the subjects and their dependents, and samples the checks that are due.
func (b *Batch) TakeSamples(ctx context.Context, in protocol.SampleInput) (protocol.Samples, error) {
	since := cmp.Or(in.Seen, &protocol.Sight{Since: time.Now().Unix()}).Since
	looks, err := eachRelease(ctx, b, in.Call, releasesOf(in.Subjects), func(i int, step *steps.Attempt) (protocol.Samples, error) {
		return steps.Health(ctx, step, in.Subjects[i], in.Seen)
	})
	if err != nil {
		return protocol.Samples{}, err
	}
	dependents, more, err := b.lookAtDependents(ctx, in)
	if err != nil {
		return protocol.Samples{}, err
	}
	worst := protocol.Sample{Verdict: protocol.VerdictPass}
	seen := &protocol.Sight{Since: since, Pods: map[string]protocol.PodSight{}, Generations: map[string]int64{}, Dependents: dependents}
	for _, look := range append(looks, more...) {
		if look.Seen == nil {
			continue
		}
		if sample := look.Samples[0]; health.Worse(sample.Verdict, worst.Verdict) || worst.Text == "" {
			worst = sample
		}
		maps.Copy(seen.Pods, look.Seen.Pods)
		maps.Copy(seen.Generations, look.Seen.Generations)
	}
	worst.Text = protocol.Excerpt(worst.Text, protocol.MaxSample)
	samples, err := onHost(ctx, b, in.Call, in.Wave, in.Subjects, func(step *steps.Attempt) ([]protocol.Sample, error) {
		return steps.Sample(ctx, step, in)
	})
	return protocol.Samples{Samples: append([]protocol.Sample{worst}, samples...), Seen: seen}, err
}

// RecordVerdict notes in the ledgers how a soak has ended. The failure of a stack's rejects all that the run has open.
func (b *Batch) RecordVerdict(ctx context.Context, in protocol.VerdictInput) (none protocol.None, err error) {
	switch {
	case !in.Wave || in.Rejection == "":
		_, err = eachRelease(ctx, b, in.Call, releasesOf(in.Subjects), func(i int, step *steps.Attempt) (protocol.None, error) {
			return none, steps.RecordVerdict(ctx, step, in.Subjects[i], in)
		})
	case protocol.AnyOpen(in.Subjects):
		rejection := protocol.UndoInput{Scope: protocol.Scope{Run: in.Run.ID}}
		rejection.Call, rejection.Rejection = in.Call, in.Rejection
		_, err = b.RecordRejection(ctx, rejection)
	}
	return none, err
}

// RemoveJobs deletes the Jobs of a soak's checks.
func (b *Batch) RemoveJobs(ctx context.Context, in protocol.VerdictInput) (protocol.None, error) {
	return onHost(ctx, b, in.Call, in.Wave, in.Subjects, func(step *steps.Attempt) (protocol.None, error) {
		steps.RemoveJobs(ctx, step, in)
		return protocol.None{}, nil
	})
}
