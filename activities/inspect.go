package activities

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/protocol"
)

const (
	pageReleases = 200
	// pageBytes leaves room for JSON's base64 within Temporal's 2 MiB.
	pageBytes = 1400 << 10
)

// inspect answers for a page of the bundle's releases, sealed to the asker.
func (a *activities) inspect(ctx context.Context, in protocol.InspectInput) (page protocol.InspectPage, err error) {
	giveUp := time.Now().Add(time.Duration(in.Job.Patience))
	b, err := persist(ctx, in.Job, giveUp, false, func() (*bundle.Bundle, error) { return a.engine.Bundles.Load(ctx, in.Job.Bundle) })
	if err != nil {
		return page, final(ctx, err)
	}
	releases := b.Stack.Releases
	if in.Question == protocol.QuestionOwned {
		owned, err := persist(ctx, in.Job, giveUp, false, func() ([]protocol.Finding, error) { return a.engine.Owned(ctx, in.Job, namespacesOf(releases)) })
		if err == nil {
			page.Sealed, err = bundle.SealJSON(in.Recipient, owned)
		}
		return page, final(ctx, err)
	}
	findings := a.ask(ctx, in.Job, releases[min(in.From, len(releases)):min(in.From+pageReleases, len(releases))], in.Question, giveUp)
	for ctx.Err() == nil {
		if page.Sealed, err = bundle.SealJSON(in.Recipient, findings); err != nil || len(page.Sealed) <= pageBytes {
			break
		}
		if len(findings) > 1 {
			findings = findings[:len(findings)/2]
		} else {
			findings[0] = abridged(findings[0])
		}
	}
	if next := in.From + len(findings); next < len(releases) {
		page.Next = next
	}
	return page, final(ctx, err)
}

// abridged leaves out first the diffs and then everything, so that a finding fits a payload.
func abridged(finding protocol.Finding) protocol.Finding {
	if !slices.ContainsFunc(finding.Objects, func(o protocol.ObjectChange) bool { return o.Diff != "" }) {
		return protocol.Finding{Name: finding.Name, Namespace: finding.Namespace, Error: fmt.Sprintf("the answer is larger than %d KiB", pageBytes>>10)}
	}
	for i := range finding.Objects {
		finding.Objects[i].Diff = ""
	}
	finding.Warnings = append(finding.Warnings, "the diffs are too large to show")
	return finding
}

func namespacesOf(releases []api.Release) (namespaces []string) {
	for _, release := range releases {
		namespaces = append(namespaces, release.RecordNamespace())
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}

// ask puts a question about each release. One that has no answer says why, and spoils no other's.
func (a *activities) ask(ctx context.Context, job protocol.Job, releases []api.Release, question protocol.Question, giveUp time.Time) []protocol.Finding {
	findings := make([]protocol.Finding, len(releases))
	_ = kube.Each(len(releases), func(i int) error { // Errors go into the findings.
		job := job
		job.Release = releases[i]
		finding, err := persist(ctx, job, giveUp, question == protocol.QuestionResolve, func() (protocol.Finding, error) {
			step, err := a.step(ctx, job, silent)
			if err != nil {
				return protocol.Finding{}, err
			}
			finding, err := step.Inspect(ctx, question)
			if step.End(err); err != nil {
				err = fault.Mark(fmt.Errorf("%s", clip(step.Mask(err.Error()))), fault.Classify(err))
			}
			return finding, err
		})
		if err != nil {
			finding = protocol.Finding{Error: err.Error(), Unreachable: fault.Classify(err).Class == fault.ClassTransient}
			finding.Unrendered = strings.Contains(finding.Error, "execution error at") || strings.Contains(finding.Error, "nil pointer evaluating")
		}
		finding.Name, finding.Namespace = releases[i].Name, releases[i].Namespace
		findings[i] = finding
		return nil
	})
	return findings
}

// persist retries transient faults, and doubtful ones if asked, until giveUp.
// Somebody is waiting for the answer, so it needs no durability.
func persist[T any](ctx context.Context, job protocol.Job, giveUp time.Time, doubtful bool, do func() (T, error)) (T, error) {
	for faults := 1; ; faults++ {
		result, err := do()
		if err == nil || time.Now().After(giveUp) {
			return result, err
		}
		verdict := fault.Classify(err)
		if verdict.Class != fault.ClassTransient && (verdict.Class != fault.ClassDoubtful || !doubtful) {
			return result, err
		}
		select {
		case <-ctx.Done():
			return result, err
		case <-time.After(max(backoff(job.Backoff, faults), verdict.RetryAfter)):
		}
	}
}

// final keeps Temporal from retrying what persist has given up on.
func final(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err == nil:
		return nil
	case fault.Classify(err).Class == fault.ClassTransient:
		return temporal.NewNonRetryableApplicationError(err.Error(), protocol.ErrorInterrupted, nil)
	}
	return temporal.NewNonRetryableApplicationError(err.Error(), protocol.ErrorPermanent, nil)
}

// checkDrift is what a schedule runs. Nobody waits for it, so it speaks through metrics and Events.
func (a *activities) checkDrift(ctx context.Context, in protocol.DriftInput) (protocol.DriftResult, error) {
	result := protocol.DriftResult{Checked: len(in.Releases)}
	for i, finding := range a.ask(ctx, in.Job, in.Releases, protocol.QuestionCorrect, time.Now().Add(time.Duration(in.Job.Patience))) {
		metrics := activity.GetMetricsHandler(ctx).WithTags(map[string]string{"release": finding.ID()})
		switch finding.Action {
		case protocol.VerdictInSync, protocol.VerdictDrifted:
			metrics.Gauge("helmflow_drifted_objects").Update(float64(len(finding.Objects)))
		case protocol.VerdictCorrected:
			metrics.Gauge("helmflow_drifted_objects").Update(0)
			metrics.Counter("helmflow_drift_corrections").Inc(1)
		}
		if len(finding.Objects) > 0 {
			job := in.Job
			job.Release = in.Releases[i]
			if step, err := a.step(ctx, job, silent); err == nil {
				step.Announce(ctx, finding)
				step.End(nil)
			}
		}
		if finding.Action != protocol.VerdictInSync && len(result.Releases) < pageReleases {
			result.Releases = append(result.Releases, fmt.Sprintf("%s %s: %s%s", finding.ID(), finding.Action, finding.Reason, finding.Error))
		}
	}
	return result, ctx.Err()
}

func (a *activities) upload(ctx context.Context, in protocol.UploadInput) (protocol.UploadResult, error) {
	if a.store == nil {
		return protocol.UploadResult{}, final(ctx, fault.Permanentf("local mode takes no uploads"))
	}
	result, err := persist(ctx, in.Job, time.Now().Add(time.Duration(in.Job.Patience)), false, func() (result protocol.UploadResult, err error) {
		if in.Upload == "" {
			result.Recipient, err = a.store.Recipient(ctx)
		} else if err = a.store.PutChunk(ctx, in.Upload, in.Index, in.Sealed); err == nil && in.Last {
			result.Bundle, err = a.store.Commit(ctx, in.Upload, in.Index+1)
		}
		return result, err
	})
	return result, final(ctx, err)
}
