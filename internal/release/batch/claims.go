package batch

import (
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// markClaims is for a worker that has a policy. It marks each name in its answers that no policy has verified.
func markClaims(findings []protocol.Finding) {
	mark := func(name *string, verified bool) {
		if !verified {
			*name = protocol.Unverified(*name)
		}
	}
	for _, finding := range findings {
		for i := range finding.Past {
			past := &finding.Past[i]
			mark(&past.By, past.Verified || past.OtherTool)
			for j := range past.Approvals {
				mark(&past.Approvals[j].By, past.Approvals[j].Verified)
			}
			if past.Override != nil {
				mark(&past.Override.By, past.Override.Verified)
			}
		}
		for _, revision := range finding.History {
			for j := range revision.Orders {
				mark(&revision.Orders[j].By, revision.Orders[j].Verified)
			}
		}
		if finding.Listing != nil {
			mark(&finding.Listing.Origin.Actor, finding.Listing.Origin.Verified)
		}
		if finding.Freeze != nil {
			mark(&finding.Freeze.By, finding.Freeze.Verified)
		}
	}
}
