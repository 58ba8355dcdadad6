package activities

import (
	"context"
	"maps"
	"slices"

	"go.temporal.io/sdk/activity"

	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/batch"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// checksAtOnce lets each check for changes end in time also where one process serves a fleet.
const checksAtOnce = 16

func (a *activities) findUnchanged(ctx context.Context, in protocol.CheckInput) (protocol.CheckResult, error) {
	select {
	case a.checks <- struct{}{}:
		defer func() { <-a.checks }()
		return batchOf(ctx).FindUnchanged(ctx, in), nil
	case <-ctx.Done():
		return protocol.CheckResult{}, ctx.Err()
	}
}

func (a *activities) preview(ctx context.Context, in protocol.PreviewInput) (protocol.ClusterPreview, error) {
	identity, err := batch.Persist(ctx, batchOf(ctx), func() (*bundle.Identity, error) { return a.identity(ctx, true) })
	if err != nil {
		return protocol.ClusterPreview{}, err
	}
	if in.Stack != nil {
		lost, _ := a.lostBy(ctx, *in.Stack) // Then more is shown than will be done.
		in.Except = slices.AppendSeq(in.Except, maps.Keys(lost))
	}
	return batchOf(ctx).Preview(ctx, in, identity)
}

// checkDrift is what a schedule runs. Nobody waits for it, so it speaks through metrics, Events and notifications.
func checkDrift(ctx context.Context, in protocol.DriftInput) (protocol.DriftResult, error) {
	result, findings := batchOf(ctx).CheckDrift(ctx, in)
	for _, finding := range findings {
		metrics := activity.GetMetricsHandler(ctx).WithTags(map[string]string{"release": finding.ID()})
		switch finding.Answer {
		case protocol.AnswerInSync, protocol.AnswerDrifted:
			metrics.Gauge("helmflow_drifted_objects").Update(float64(len(finding.Objects)))
		case protocol.AnswerCorrected:
			metrics.Gauge("helmflow_drifted_objects").Update(0)
			metrics.Counter("helmflow_drift_corrections").Inc(1)
		}
	}
	return result, ctx.Err()
}

func (a *activities) upload(ctx context.Context, in protocol.UploadInput) (protocol.UploadResult, error) {
	return batch.Persist(ctx, batchOf(ctx), func() (result protocol.UploadResult, err error) {
		switch {
		case a.store == nil:
			return result, fault.Permanentf("local mode takes no uploads")
		case in.Upload == "" && in.Request == nil:
			result.Driver, result.Namespace, result.Guarded = a.driver.Kind(), activity.GetInfo(ctx).Namespace, a.guard != nil
			result.Recipient, err = a.store.Recipient(ctx)
			return result, err
		case a.guard != nil:
			return a.guard.upload(ctx, in)
		case in.Request != nil:
			return result, fault.Permanentf("some of its workers have a policy, and some have none: give all of them the same")
		}
		err = a.store.PutChunk(ctx, in.Upload, in.Index, in.Sealed)
		if err != nil || !in.Last {
			return result, err
		}
		stored, err := a.store.Commit(ctx, in.Upload, in.Index+1)
		if err == nil && in.Run != "" {
			err = a.store.KeepFor(ctx, stored.ID, in.Run)
		}
		return protocol.UploadResult{Bundle: stored.ID, Work: stored.Work}, err
	})
}

func (a *activities) inspect(ctx context.Context, in protocol.InspectInput) (protocol.InspectPage, error) {
	b := batchOf(ctx)
	if granted := attemptOf(ctx).grant; granted != nil && in.Question == protocol.QuestionPreview {
		seen, err := a.preview(ctx, granted.Preview(in.Call))
		if err != nil {
			return protocol.InspectPage{}, err
		}
		sealed, err := bundle.SealJSON(in.Recipient, []protocol.Finding{{Preview: &seen}})
		return protocol.InspectPage{Sealed: sealed}, err
	}
	page, err := b.Answer(ctx, in)
	if err != nil || page.Bundle == "" || a.store == nil {
		return page, err
	}
	return batch.Persist(ctx, b, func() (protocol.InspectPage, error) { return page, a.store.KeepFor(ctx, page.Bundle, in.Of) })
}
