package render

import (
	"context"
	"regexp"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

// templateLine is where a template has failed, as both versions of Helm write it.
var templateLine = regexp.MustCompile(`[^\s(]+/templates/[^\s:]+:\d+`)

// adviseHelm4 adds to an error of Helm 3's that Helm 4 does not have it, if that is so. It finds out by
// trying, which covers Helm 4's functions, its values of several documents and a chart's own check of the version alike.
func (p *Pool) adviseHelm4(ctx context.Context, request Request, failure error) error {
	at := templateLine.FindString(failure.Error())
	if at == "" && len(request.Helm.PostRenderer) > 0 {
		return failure // The fault may be the program's, which is not run for a trial.
	}
	request.HelmVersion, request.Helm.PostRenderer = api.Helm4, nil
	if _, err := p.do(ctx, &session{job: job{Request: request}}); err != nil {
		if next := templateLine.FindString(err.Error()); at == "" || next == "" || next == at {
			return failure
		}
	}
	advised := redact.Errorf("%w\nThis needs Helm 4, which gets past it: set helmVersion: 4, or pass --helm-version 4 to helmflow upgrade", failure)
	return fault.Mark(advised, fault.Treatment{Class: fault.ClassPermanent, Cause: fault.CausePermanent})
}
