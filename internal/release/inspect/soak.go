package inspect

import (
	"cmp"
	"context"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/check"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func (p *planning) unverified() bool {
	proof := p.books.Of(p.history.Newest()).Proof
	return proof.Rejection == "" && (p.Spec.Soak != nil && !proof.Own || p.WaveSoak != nil && !proof.Wave)
}

// trySoaks takes one sample of each check, so that a broken one shows before the deploy. The stack's are shown with its first release.
func (p *planning) trySoaks(ctx context.Context) {
	var checks []api.Check
	if p.Spec.Soak != nil {
		checks = p.Spec.Soak.Checks
	}
	if p.WaveSoak != nil && check.Host(p.stack) == p.Spec.ID() {
		checks = slices.Concat(checks, p.WaveSoak.Checks)
	}
	for _, c := range checks {
		if c.Job != "" {
			continue
		}
		sample := check.Sampler{Source: p.Source}.Take(ctx, c)
		if p.found.Samples = append(p.found.Samples, sample.Sample); sample.Verdict == protocol.VerdictUnknown {
			p.warn("the check %s gives no verdict now, which would pause a soak: %s", c.Name, cmp.Or(sample.Detail, sample.Text))
		}
	}
}
