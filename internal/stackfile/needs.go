package stackfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/dag"
)

// index finds releases by NAME or by NAMESPACE/NAME.
type index struct {
	ids, names []string
	numbers    map[string][]int
}

func newIndex() *index { return &index{numbers: map[string][]int{}} }

func (x *index) add(namespace, name string) {
	id := namespace + "/" + name
	if x.numbers[id] == nil { // A duplicate is reported as one, not as an ambiguity.
		x.numbers[id] = []int{len(x.ids)}
		x.numbers[name] = append(x.numbers[name], len(x.ids))
	}
	x.ids, x.names = append(x.ids, id), append(x.names, name)
}

// find returns the number of the one release that ref names, or what is wrong.
func (l *loader) find(x *index, ref string) (number int, problem error) {
	matches := x.numbers[ref]
	if len(matches) == 1 {
		return matches[0], nil
	}
	ids := func(numbers []int) []string {
		return convert(numbers[:min(len(numbers), 10)], func(i int) string { return x.ids[i] })
	}
	if len(matches) > 1 {
		return 0, fmt.Errorf("%q is ambiguous: write %s", ref, strings.Join(ids(matches), " or "))
	}
	hint, candidates := "add it to the stack, or remove the name here", x.names
	if _, name, qualified := strings.Cut(ref, "/"); qualified {
		if candidates = x.ids; x.numbers[name] != nil {
			hint, candidates = fmt.Sprintf("did you mean %q?", ids(x.numbers[name])[0]), nil
		}
	}
	l.spend(len(candidates) / 10)
	if l.entries > maxEntries {
		candidates = nil
	}
	return 0, fmt.Errorf("there is no release %q: %s", ref, l.suggest(ref, candidates, hint))
}

func (l *loader) indexDrafts(drafts []draft) *index {
	known := newIndex()
	records := map[string]position{}
	for i := range drafts {
		d := &drafts[i]
		record := string(cmp.Or(d.StorageNamespace.value, d.Namespace.value)) + "/" + d.name
		if first := known.numbers[d.id()]; first != nil {
			l.fault(d.at, "release %s is already declared at %s: rename or remove one", d.id(), drafts[first[0]].at)
		} else if first, ok := records[record]; ok {
			l.fault(d.at, "release %s would share its Helm records (%s) with the one at %s: change its name or its storageNamespace", d.id(), record, first)
		}
		records[record] = d.at
		known.add(d.namespace(), d.name)
	}
	return known
}

func (l *loader) resolveNeeds(drafts []draft, known *index) [][]int {
	needs := make([][]int, len(drafts))
	for i := range drafts {
		for _, required := range drafts[i].Requires.value {
			own := known.numbers[string(required.value.Release)]
			if own != nil && drafts[own[0]].State.value != api.StateIgnored {
				l.fault(required.at, "requires: %s is a release of this stack: name it under needs instead", required.value.Release)
			}
		}
		for _, need := range drafts[i].Needs.value {
			if need.broken {
				continue
			}
			if number, problem := l.find(known, need.value); problem != nil {
				l.fault(need.at, "needs: %s", problem)
			} else if number != i || drafts[i].ownNeeds {
				needs[i] = append(needs[i], number)
			}
		}
	}
	for _, cycle := range dag.Cycles(needs) {
		ids := convert(append(cycle, cycle[0]), func(i int) string { return known.ids[i] })
		l.fault(drafts[cycle[0]].Needs.at, "needs: a cycle, %s: remove one of these needs", listed(ids, " -> "))
	}
	return needs
}

// needsAmong replaces each need that is not chosen by the chosen releases that it leads to.
func (l *loader) needsAmong(needs [][]int, chosen []bool) [][]int {
	among := make([][]int, len(needs))
	for _, i := range dag.Order(needs) {
		for _, need := range needs[i] {
			if chosen[need] {
				among[i] = append(among[i], need)
			} else if l.spend(len(among[need])) {
				among[i] = append(among[i], among[need]...)
			}
		}
		slices.Sort(among[i])
		among[i] = slices.Compact(among[i])
	}
	return among
}
