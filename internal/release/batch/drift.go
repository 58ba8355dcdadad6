package batch

import (
	"context"
	"fmt"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// CheckDrift looks at each release, corrects those that ask for it, and leaves an Event where there is drift.
func (b *Batch) CheckDrift(ctx context.Context, in protocol.DriftInput) (protocol.DriftResult, []protocol.Finding) {
	result := protocol.DriftResult{Checked: len(in.Releases)}
	findings := b.ask(ctx, in.Call, in.Releases, protocol.QuestionCorrect, protocol.Terms{})
	for i, finding := range findings {
		if len(finding.Objects) > 0 {
			call := in.Call
			call.Release = in.Releases[i]
			_, _ = InStep(ctx, b, call, ready.Silent, func(step *steps.Attempt) (protocol.None, error) {
				steps.AnnounceDrift(ctx, step, finding)
				return protocol.None{}, nil
			})
			message := protocol.Excerpt(finding.Reason, 300)
			result.Troubles = append(result.Troubles, protocol.Trouble{Release: finding.ID(), State: string(finding.Answer), Message: message})
		}
		result.Unsure = result.Unsure || finding.Failed() || finding.Answer == protocol.AnswerSkipped && finding.Revision > 0
		if finding.Answer != protocol.AnswerInSync && len(result.Releases) < pageReleases {
			result.Releases = append(result.Releases, fmt.Sprintf("%s %s: %s%s", finding.ID(), finding.Answer, finding.Reason, finding.Error))
		}
	}
	result.Troubles, result.More = protocol.FewTroubles(result.Troubles)
	return result, findings
}

// correct looks for drift, and undoes it if the release's mode says so.
func (b *Batch) correct(ctx context.Context, call protocol.Call, looked *inspect.Inspection) (protocol.Finding, error) {
	finding, err := looked.Ask(ctx, protocol.QuestionDrift, protocol.Terms{})
	if err != nil || finding.Answer != protocol.AnswerDrifted || looked.Spec.Drift.Mode != api.DriftCorrect {
		return finding, err
	}
	call.Rules.HeedsRecord = true
	return InStep(ctx, b, call, ready.Silent, func(step *steps.Attempt) (protocol.Finding, error) {
		if why, err := steps.Held(ctx, step, call, protocol.Heed{}); err != nil || why != "" {
			finding.Reason += "; it is not corrected, being " + why
			return finding, err
		}
		head, drifts, err := steps.CorrectUnlessBusy(ctx, step)
		if err != nil || head.Revision == 0 {
			finding.Answer, finding.Reason, finding.Objects = protocol.AnswerSkipped, "it is being deployed", nil
			return finding, err
		}
		finding.Answer = protocol.AnswerCorrected
		return looked.Drifted(ctx, finding, head, drifts)
	})
}
