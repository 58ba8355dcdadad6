package activities

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	pageReleases = 200
	// pageBytes leaves room for JSON's base64 within Temporal's 2 MiB.
	pageBytes = 1400 << 10
)

// answer answers for a page of the bundle's releases, sealed to the asker.
func (a *activities) answer(ctx context.Context, in protocol.InspectInput) (page protocol.InspectPage, err error) {
	giveUp := time.Now().Add(time.Duration(in.Call.RetryFor))
	b, err := persist(ctx, in.Call, giveUp, false, func() (*bundle.Bundle, error) { return a.engine.Bundles.Load(ctx, in.Call.Bundle) })
	if err != nil {
		return page, final(ctx, err)
	}
	releases := b.Stack.Releases
	if in.Question == protocol.QuestionCarry {
		page.Bundle, err = a.carry(ctx, in.Call, b.Stack, giveUp)
		return page, final(ctx, err)
	}
	whole := func(findings []protocol.Finding, err error) (protocol.InspectPage, error) {
		if err == nil {
			page.Sealed, err = bundle.SealJSON(in.Recipient, findings)
		}
		return page, final(ctx, err)
	}
	switch in.Question {
	case protocol.QuestionOwned:
		return whole(persist(ctx, in.Call, giveUp, false, func() ([]protocol.Finding, error) {
			return inspect.Owned(ctx, a.engine, in.Call, namespacesOf(releases))
		}))
	case protocol.QuestionFreeze, protocol.QuestionUnfreeze:
		return whole(a.setFreeze(ctx, in, releases, giveUp))
	}
	findings := a.ask(ctx, in.Call, releases[min(in.From, len(releases)):min(in.From+pageReleases, len(releases))], in.Question, in.Terms, giveUp)
	if in.Question == protocol.QuestionPlan || in.Question == protocol.QuestionList || in.Question == protocol.QuestionStatus {
		a.showFreezes(ctx, in.Call, releases, in.Besides, findings)
	}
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
func (a *activities) ask(ctx context.Context, call protocol.Call, releases []api.Release, question protocol.Question, terms protocol.Terms, giveUp time.Time) []protocol.Finding {
	findings := make([]protocol.Finding, len(releases))
	_ = kube.Each(len(releases), func(i int) error { // Errors and panics go into the findings.
		call := call
		call.Release = releases[i]
		finding, err := persist(ctx, call, giveUp, question == protocol.QuestionResolve, func() (protocol.Finding, error) {
			release, err := a.inspection(ctx, call)
			if err != nil {
				return protocol.Finding{}, err
			}
			var finding protocol.Finding
			err = fault.Catch(func() (err error) {
				if question == protocol.QuestionCorrect {
					finding, err = a.correct(ctx, call, release)
				} else {
					finding, err = release.Ask(ctx, question, terms)
				}
				return err
			})
			return finding, masked(err, release.Mask)
		})
		if err != nil {
			finding = protocol.Finding{Error: err.Error(), Unreachable: fault.Classify(err).OfTheRoad()}
			finding.Unrendered = fault.Classify(err).Cause == fault.CauseTemplateLacks
		}
		finding.Name, finding.Namespace = releases[i].Name, releases[i].Namespace
		findings[i] = finding
		return nil
	})
	return findings
}

func masked(err error, mask func(string) string) error {
	if err == nil {
		return nil
	}
	return fault.Mark(errors.New(clip(mask(err.Error()))), fault.Classify(err))
}

// persist retries the road's faults, and doubtful ones if asked, until giveUp.
// Somebody is waiting for the answer, so it needs no durability.
func persist[T any](ctx context.Context, call protocol.Call, giveUp time.Time, doubtful bool, do func() (T, error)) (T, error) {
	for start, faults := time.Now(), 1; ; faults++ {
		result, err := do()
		if err == nil {
			return result, nil
		}
		treatment, lasted := fault.Classify(err), time.Since(start)
		switch outcome := treatment.Outcome(fault.Course{Faults: lasted, Doubts: lasted, Limit: giveUp.Sub(start)}); {
		case treatment.Class == fault.ClassDoubtful && doubtful && time.Now().Before(giveUp):
		case outcome == fault.Fail && treatment.Barred:
			return result, fault.Failf(treatment.Reason, "%w", err)
		case outcome != fault.Retry, treatment.Class == fault.ClassDoubtful:
			return result, err
		}
		select {
		case <-ctx.Done():
			return result, err
		case <-time.After(max(retryDelay(call.Backoff, faults), treatment.RetryAfter)):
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
	case fault.Classify(err).OfTheRoad():
		return temporal.NewNonRetryableApplicationError(err.Error(), protocol.ErrorInterrupted, nil)
	}
	return temporal.NewNonRetryableApplicationError(err.Error(), protocol.ErrorPermanent, nil)
}

func (a *activities) upload(ctx context.Context, in protocol.UploadInput) (protocol.UploadResult, error) {
	if a.store == nil {
		return protocol.UploadResult{}, final(ctx, fault.Permanentf("local mode takes no uploads"))
	}
	result, err := persist(ctx, in.Call, time.Now().Add(time.Duration(in.Call.RetryFor)), false, func() (result protocol.UploadResult, err error) {
		if in.Upload == "" {
			result.Driver, result.Namespace = a.engine.Driver.Kind(), activity.GetInfo(ctx).Namespace
			result.Recipient, err = a.store.Recipient(ctx)
		} else if err = a.store.PutChunk(ctx, in.Upload, in.Index, in.Sealed); err == nil && in.Last {
			var stored bundle.Stored
			stored, err = a.store.Commit(ctx, in.Upload, in.Index+1)
			result.Bundle, result.Work = stored.ID, stored.Work
		}
		return result, err
	})
	return result, final(ctx, err)
}
