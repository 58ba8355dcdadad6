package stackfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/helmflow/helmflow/internal/dag"
)

const selectorHint = `write key=value, key!=value or "key in (a,b)", joined by commas`

type selector struct {
	labels.Selector
	text    string
	matched bool
	// pairs are the KEY=VALUE labels that it was tried on, for a suggestion.
	pairs map[string]bool
}

func (l *loader) parseSelectors() {
	for _, text := range l.Selectors {
		parsed, err := labels.Parse(text)
		switch {
		case strings.TrimSpace(text) == "":
			// An unset variable in a script must not select everything.
			l.report("--selector", 0, "is empty: leave it out to select every release")
		case err != nil:
			l.report("--selector", 0, fmt.Sprintf("%q is not a selector: %s", text, selectorHint))
		default:
			l.selectors = append(l.selectors, selector{Selector: parsed, text: text, pairs: map[string]bool{}})
		}
	}
}

// choose says which releases are selected.
func (l *loader) choose(drafts []draft, needs [][]int) []bool {
	chosen := slices.Repeat([]bool{len(l.Selectors) == 0}, len(drafts))
	if len(l.Selectors) == 0 {
		return chosen
	}
	var numbers []int
	for i := range drafts {
		set := labels.Merge(drafts[i].labels(), labels.Set{"name": drafts[i].name, "namespace": drafts[i].namespace()})
		for j := range l.selectors {
			if l.selectors[j].try(set) {
				numbers = append(numbers, i)
			}
		}
	}
	if l.IncludeNeeds {
		numbers = dag.Closure(needs, numbers)
	}
	for _, i := range numbers {
		chosen[i] = true
	}
	return chosen
}

func (s *selector) try(set labels.Set) bool {
	matches := s.Matches(set)
	if s.matched = s.matched || matches; !s.matched {
		for key, value := range set {
			s.pairs[key+"="+value] = true
		}
	}
	return matches
}

func (l *loader) reportIdleSelectors() {
	for _, s := range l.selectors {
		if s.matched || l.MaySelectNone {
			continue
		}
		hint := "select by name=NAME, namespace=NAMESPACE or a label of the stack file"
		if s.pairs["name="+s.text] {
			hint = fmt.Sprintf("did you mean %q?", "name="+s.text)
		} else {
			hint = l.suggest(s.text, slices.Sorted(maps.Keys(s.pairs)), hint)
		}
		l.report("--selector", 0, fmt.Sprintf("%q matches no release: %s", s.text, hint))
	}
}
