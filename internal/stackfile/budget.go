package stackfile

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/helmflow/helmflow/api"
)

// Budget is how fast an environment's rollout may go, and how wrong.
type Budget struct {
	// MaxParallel is a number, or a percentage of the wave.
	MaxParallel string             `json:"maxParallel,omitempty"`
	MaxFailures int                `json:"maxFailures,omitempty"`
	OnFailure   api.RolloutFailure `json:"onFailure,omitempty"`
}

// Parallel returns how many of a wave's clusters may be at work, or 0 for all. A percentage is rounded down, but not to none.
func (b Budget) Parallel(clusters int) int {
	digits, isPercentage := strings.CutSuffix(b.MaxParallel, "%")
	n, _ := strconv.Atoi(digits) // Empty means all.
	if isPercentage {
		return max(clusters*n/100, 1)
	}
	return n
}

type share string

var sharePattern = regexp.MustCompile(`^([1-9][0-9]{0,5}|[1-9][0-9]?%|100%)$`)

func (s share) check(decoder) error {
	return unless(sharePattern.MatchString(string(s)), "%q is no number of clusters: write 1 or more, or a percentage from 1%% to 100%%", s)
}

// in returns the rollout as it is in a scope. One that is nil stands for a stack without variables.
func (r *rolloutSpec) in(at *scope) *rolloutSpec {
	if r.again == nil {
		return r
	}
	return r.again(at).Interface().(*rolloutSpec)
}

func (l *loader) budget(spec *rolloutSpec) Budget {
	spec = spec.in(l.everywhere)
	for _, f := range []*filling{spec.MaxParallel.filling, spec.MaxFailures.filling, spec.OnFailure.filling} {
		l.reportMissing(f)
	}
	return Budget{string(spec.MaxParallel.value), spec.MaxFailures.value, spec.OnFailure.value}
}

// Settings returns the stack's rollout without its waves and receivers.
func (r *Resolved) Settings() api.Rollout {
	return api.Rollout{
		ApprovalTimeout: r.Approval.Timeout, SkipUnchanged: r.Approval.SkipUnchanged, Windows: r.Windows,
		MaxFailures: r.Budget.MaxFailures, OnFailure: r.Budget.OnFailure,
	}
}
