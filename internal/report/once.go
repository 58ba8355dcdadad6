package report

import (
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
)

// shortestCause is the length below which saying something twice does no harm.
const shortestCause = 30

// causesSaid has the clauses that a report has written in full.
type causesSaid []string

func told(problems []*problem) (said causesSaid) {
	for _, p := range problems {
		if p.phase != api.PhaseBlocked {
			said.add(p.message)
		}
	}
	return said
}

func clausesOf(text string) []string {
	return strings.FieldsFunc(strings.ReplaceAll(text, "; ", "\n"), func(r rune) bool { return r == '\n' })
}

func (s *causesSaid) add(text string) {
	for _, clause := range clausesOf(text) {
		*s = append(*s, strings.Join(strings.Fields(clause), " "))
	}
}

// without returns a message without the clauses that have been said. Of one that leads up to a cause, the lead stays.
func (s causesSaid) without(message string) string {
	var left []string
	repeats := false
	for _, clause := range clausesOf(message) {
		at := slices.IndexFunc(s, func(said string) bool {
			return len(said) >= shortestCause && strings.Contains(clause, said[:min(len(said), 2*shortestCause)])
		})
		switch cut := strings.TrimSuffix(strings.TrimSpace(clause), "…"); {
		case at >= 0:
			lead, _, _ := strings.Cut(clause, s[at][:shortestCause])
			left, repeats = append(left, strings.TrimRight(lead, ":, (")), true
		case !repeats || !slices.ContainsFunc(s, func(said string) bool { return strings.Contains(said, cut) }):
			left = append(left, clause)
		}
	}
	if !repeats {
		return message
	}
	return joinSet("; ", left...)
}
