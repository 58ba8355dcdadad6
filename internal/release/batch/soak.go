package batch

import (
	"context"
	"maps"

	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/ready"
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
func (b *Batch) FindUnverified(ctx context.Context, in protocol.CheckInput) (all protocol.Trial, _ error) {
	trials, err := eachRelease(ctx, b, in.Call, in.Releases, func(i int, step *steps.Attempt) (protocol.Trial, error) {
		return steps.Unverified(ctx, step, in.Made[in.Releases[i]])
	})
	for _, trial := range trials {
		if len(trial.Subjects) > 0 {
			trial.Wave, trial.Subjects = true, append(all.Subjects, trial.Subjects...)
			all = trial
		}
	}
	return all, err
}

// TakeSamples looks at the subjects' health, and samples the checks that are due.
func (b *Batch) TakeSamples(ctx context.Context, in protocol.SampleInput) (protocol.Samples, error) {
	looks, err := eachRelease(ctx, b, in.Call, releasesOf(in.Subjects), func(i int, step *steps.Attempt) (protocol.Samples, error) {
		sample, restarts, err := steps.Health(ctx, step, in.Subjects[i].Revision, in.Restarts)
		return protocol.Samples{Samples: []protocol.Sample{sample}, Restarts: restarts}, err
	})
	if err != nil {
		return protocol.Samples{}, err
	}
	health, restarts := protocol.Sample{Verdict: protocol.VerdictPass}, map[string]int32{}
	for _, look := range looks {
		health = ready.Worse(health, look.Samples[0])
		maps.Copy(restarts, look.Restarts)
	}
	health.Text = protocol.Excerpt(health.Text, 400)
	samples, err := onHost(ctx, b, in.Call, in.Wave, in.Subjects, func(step *steps.Attempt) ([]protocol.Sample, error) { return steps.Sample(ctx, step, in) })
	return protocol.Samples{Samples: append([]protocol.Sample{health}, samples...), Restarts: restarts}, err
}

// RecordVerdict notes on each subject's record how its soak has ended.
func (b *Batch) RecordVerdict(ctx context.Context, in protocol.VerdictInput) (protocol.None, error) {
	together := ""
	if in.Wave && in.Rejection != "" {
		changes, err := eachRelease(ctx, b, in.Call, releasesOf(in.Subjects), func(i int, step *steps.Attempt) (decide.Change, error) { return steps.Tried(ctx, step, in.Subjects[i]) })
		if err != nil {
			return protocol.None{}, err
		}
		together = decide.Together(changes)
	}
	if _, err := eachRelease(ctx, b, in.Call, releasesOf(in.Subjects), func(i int, step *steps.Attempt) (protocol.None, error) {
		return protocol.None{}, steps.RecordVerdict(ctx, step, in.Subjects[i], in, together)
	}); err != nil {
		return protocol.None{}, err
	}
	return onHost(ctx, b, in.Call, in.Wave, in.Subjects, func(step *steps.Attempt) (protocol.None, error) {
		steps.RemoveJobs(ctx, step, in)
		return protocol.None{}, nil
	})
}
