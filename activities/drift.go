package activities

import (
	"context"
	"fmt"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// checkDrift is what a schedule runs. Nobody waits for it, so it speaks through metrics, Events and notifications.
func (a *activities) checkDrift(ctx context.Context, in protocol.DriftInput) (protocol.DriftResult, error) {
	result := protocol.DriftResult{Checked: len(in.Releases)}
	for i, finding := range a.ask(ctx, in.Call, in.Releases, protocol.QuestionCorrect, protocol.Terms{}, time.Now().Add(time.Duration(in.Call.RetryFor))) {
		metrics := activity.GetMetricsHandler(ctx).WithTags(map[string]string{"release": finding.ID()})
		switch finding.Answer {
		case protocol.AnswerInSync, protocol.AnswerDrifted:
			metrics.Gauge("helmflow_drifted_objects").Update(float64(len(finding.Objects)))
		case protocol.AnswerCorrected:
			metrics.Gauge("helmflow_drifted_objects").Update(0)
			metrics.Counter("helmflow_drift_corrections").Inc(1)
		}
		if len(finding.Objects) > 0 {
			call := in.Call
			call.Release = in.Releases[i]
			if step, err := a.step(ctx, call, ready.Silent); err == nil {
				steps.AnnounceDrift(ctx, step, finding)
				step.End(nil)
			}
		}
		if result.Unsure = result.Unsure || finding.Failed() || finding.Answer == protocol.AnswerSkipped && finding.Revision > 0; len(finding.Objects) > 0 {
			result.Troubles = append(result.Troubles, protocol.Trouble{Release: finding.ID(), State: string(finding.Answer), Message: protocol.Excerpt(finding.Reason, 300)})
		}
		if finding.Answer != protocol.AnswerInSync && len(result.Releases) < pageReleases {
			result.Releases = append(result.Releases, fmt.Sprintf("%s %s: %s%s", finding.ID(), finding.Answer, finding.Reason, finding.Error))
		}
	}
	result.Troubles, result.More = protocol.FewTroubles(result.Troubles)
	return result, ctx.Err()
}

// correct looks for drift, and undoes it if the release's mode says so.
func (a *activities) correct(ctx context.Context, call protocol.Call, looked *inspect.Inspection) (protocol.Finding, error) {
	finding, err := looked.Ask(ctx, protocol.QuestionDrift, protocol.Terms{})
	if err != nil || finding.Answer != protocol.AnswerDrifted || looked.Spec.Drift.Mode != api.DriftCorrect {
		return finding, err
	}
	step, err := a.step(ctx, call, ready.Silent)
	if err != nil {
		return finding, err
	}
	if why, err := steps.Held(ctx, step, call, protocol.Heed{}); err != nil || why != "" {
		step.End(err)
		finding.Reason += "; it is not corrected, being " + why
		return finding, masked(err, step.Mask)
	}
	head, drifts, err := steps.CorrectUnlessBusy(ctx, step)
	if step.End(err); err != nil || head.Revision == 0 {
		finding.Answer, finding.Reason, finding.Objects = protocol.AnswerSkipped, "it is being deployed", nil
		return finding, masked(err, step.Mask)
	}
	finding.Answer = protocol.AnswerCorrected
	return looked.Drifted(ctx, finding, head, drifts)
}
