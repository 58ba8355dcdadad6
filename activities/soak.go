package activities

import (
	"context"
	"maps"
	"strings"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// addBatch registers an activity over several releases. Its errors are classified as a step's, and must come from eachRelease.
func addBatch[In protocol.StepInput, Out any](registry worker.ActivityRegistry, a *activities, name protocol.Activity[In, Out], do func(context.Context, In) (Out, error)) {
	registry.RegisterActivityWithOptions(func(ctx context.Context, in In) (Out, error) {
		ctx, attempt := a.begin(ctx, in.Common())
		defer attempt.end()
		out, err := do(ctx, in)
		if err != nil {
			err = attempt.fail(ctx, err, err.Error())
		}
		return out, err
	}, activity.RegisterOptions{Name: name.Name})
}

// maskedError is an error whose words hold no value, while its chain still tells what kind it is.
type maskedError struct {
	error
	text string
}

func (m maskedError) Error() string { return m.text }

func (m maskedError) Unwrap() error { return m.error }

// eachRelease does a part of an activity for each release, side by side.
func eachRelease[T any](ctx context.Context, a *activities, call protocol.Call, ids []string, do func(i int, step *steps.Attempt) (T, error)) ([]T, error) {
	results := make([]T, len(ids))
	return results, kube.Each(len(ids), func(i int) error {
		call := call
		call.Release.Namespace, call.Release.Name, _ = strings.Cut(ids[i], "/")
		step, err := a.step(ctx, call, ready.Silent)
		if err != nil {
			return err
		}
		err = fault.Catch(func() (err error) { results[i], err = do(i, step); return err })
		if step.End(err); err != nil {
			return maskedError{err, step.Mask(err.Error())}
		}
		return nil
	})
}

func releasesOf(subjects []protocol.Subject) (ids []string) {
	for _, subject := range subjects {
		ids = append(ids, subject.Release)
	}
	return ids
}

// onHost works with the release that a soak's checks belong to.
func onHost[T any](ctx context.Context, a *activities, call protocol.Call, wave bool, subjects []protocol.Subject, do func(*steps.Attempt) (T, error)) (result T, err error) {
	host := releasesOf(subjects[:1])
	if wave {
		if host, err = eachRelease(ctx, a, call, host, func(_ int, step *steps.Attempt) (string, error) { return step.Host(), nil }); err != nil {
			return result, err
		}
	}
	results, err := eachRelease(ctx, a, call, host, func(_ int, step *steps.Attempt) (T, error) { return do(step) })
	return results[0], err
}

func (a *activities) findUnverified(ctx context.Context, in protocol.CheckInput) (all protocol.Trial, _ error) {
	trials, err := eachRelease(ctx, a, in.Call, in.Releases, func(_ int, step *steps.Attempt) (protocol.Trial, error) { return steps.Unverified(ctx, step) })
	for _, trial := range trials {
		if len(trial.Subjects) > 0 {
			trial.Wave, trial.Subjects = true, append(all.Subjects, trial.Subjects...)
			all = trial
		}
	}
	return all, err
}

func (a *activities) takeSamples(ctx context.Context, in protocol.SampleInput) (protocol.Samples, error) {
	looks, err := eachRelease(ctx, a, in.Call, releasesOf(in.Subjects), func(i int, step *steps.Attempt) (protocol.Samples, error) {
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
	samples, err := onHost(ctx, a, in.Call, in.Wave, in.Subjects, func(step *steps.Attempt) ([]protocol.Sample, error) { return steps.Sample(ctx, step, in) })
	return protocol.Samples{Samples: append([]protocol.Sample{health}, samples...), Restarts: restarts}, err
}

func (a *activities) recordVerdict(ctx context.Context, in protocol.VerdictInput) (protocol.None, error) {
	together := ""
	if in.Wave && in.Rejection != "" {
		changes, err := eachRelease(ctx, a, in.Call, releasesOf(in.Subjects), func(i int, step *steps.Attempt) (decide.Change, error) { return steps.Tried(ctx, step, in.Subjects[i]) })
		if err != nil {
			return protocol.None{}, err
		}
		together = decide.Together(changes)
	}
	if _, err := eachRelease(ctx, a, in.Call, releasesOf(in.Subjects), func(i int, step *steps.Attempt) (protocol.None, error) {
		return protocol.None{}, steps.RecordVerdict(ctx, step, in.Subjects[i], in, together)
	}); err != nil {
		return protocol.None{}, err
	}
	return onHost(ctx, a, in.Call, in.Wave, in.Subjects, func(step *steps.Attempt) (protocol.None, error) {
		steps.RemoveJobs(ctx, step, in)
		return protocol.None{}, nil
	})
}
