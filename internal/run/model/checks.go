package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// checkBatch is the number of releases that one activity checks for changes, and maxChecks that of such activities.
const checkBatch, maxChecks = 100, 2

// Checks find the unchanged releases, with no child and no lock. A Stack checks its whole DAG at the start, and
// a release again only if something that it depends on, however indirectly, has been worked on since.
type Checks struct {
	Out []Check
	// Made counts all so far.
	Made int
	// Ahead are the releases whose charts are being fetched while their dependencies run. Fetched says that some were.
	Ahead   []string
	Fetched bool
}

// Check is one batch. It is Early if none of its releases was free when it began.
type Check struct {
	Number int
	Early  bool
}

// Finding is what checks have found of a release.
type Finding struct {
	State FindingState
	// Check is the number of the one that is out for it, or 0.
	Check int
	// Unchanged is how the release ends if it is.
	Unchanged *api.ReleaseStatus
}

// FindingState is the gist of a Finding.
type FindingState string

// The findings. Whatever a check cannot tell, the release's own workflow finds out.
const (
	FoundNothing FindingState = ""
	// FoundTooEarly could not be told before its dependencies were done, and FoundOutdated was unchanged until they changed.
	FoundTooEarly  FindingState = "too early"
	FoundOutdated  FindingState = "outdated"
	FoundUnchanged FindingState = "unchanged"
	FoundChanged   FindingState = "changed"
	FoundUnsure    FindingState = "unsure"
)

func (s *Stack) checkTasks() (tasks []Task) {
	for _, check := range s.Checks.Out {
		tasks = append(tasks, Task{Key{protocol.FindUnchanged.Name, check.Number}, func() Job { return s.findUnchanged(check) }})
	}
	if len(s.Checks.Ahead) > 0 {
		tasks = append(tasks, newTask(protocol.FetchAhead.Name, s.fetchAhead))
	}
	return tasks
}

func (s *Stack) mayBeUnchanged(c *Child) bool {
	return c.State == ChildQueued && c.node.Skip == nil && s.operationOf(c) == api.OperationDeploy && !s.Redeploy
}

// needsCheck is for a free release. It spares the check where a change is likely.
func (s *Stack) needsCheck(c *Child) bool {
	undecided := slices.Contains([]FindingState{FoundNothing, FoundTooEarly, FoundOutdated}, c.Finding.State)
	afterChange := slices.ContainsFunc(c.needs, func(need *Child) bool { return need.Status.Phase == api.PhaseDeployed })
	return undecided && !afterChange && s.mayBeUnchanged(c)
}

// check sends out the free releases that need it, and then one batch of those that have never been looked at.
func (s *Stack) check(free []*Child) {
	free = filter(free, func(c *Child) bool { return c.Finding.Check == 0 })
	for batch := range slices.Chunk(free, checkBatch) {
		if len(s.Checks.Out) < maxChecks {
			s.sendOut(withOutdated(batch), false)
		}
	}
	if len(s.Checks.Out) == maxChecks || slices.ContainsFunc(s.Checks.Out, func(c Check) bool { return c.Early }) {
		return
	}
	later := filter(s.sorted, func(c *Child) bool { return c.Finding == Finding{} && s.mayBeUnchanged(c) && !c.free() })
	if len(later) > 0 {
		s.sendOut(later[:min(len(later), checkBatch)], true)
	}
}

// withOutdated fills a batch up with the dependents that must be looked at again too.
func withOutdated(batch []*Child) []*Child {
	for next := 0; next < len(batch); next++ {
		for _, c := range batch[next].dependents {
			if len(batch) < checkBatch && c.Finding == (Finding{State: FoundOutdated}) && !slices.Contains(batch, c) {
				batch = append(batch, c)
			}
		}
	}
	return batch
}

func (s *Stack) sendOut(batch []*Child, early bool) {
	s.Checks.Made++
	s.Checks.Out = append(s.Checks.Out, Check{s.Checks.Made, early})
	for _, c := range batch {
		c.Finding.Check = s.Checks.Made
	}
}

func (s *Stack) checking(number int) []*Child {
	return filter(s.Children, func(c *Child) bool { return c.Finding.Check == number })
}

// findUnchanged asks about freezes too, where that may spare the gate a look of its own.
func (s *Stack) findUnchanged(check Check) Job {
	in := protocol.CheckInput{Call: s.call(), Releases: idsOf(s.checking(check.Number))}
	if s.Gate.State == GateUnknown && !s.Exempt() && s.Windows == nil {
		in.Freezes, in.Besides = true, s.Besides
	}
	summary := fmt.Sprintf("check %d of %d releases for changes", len(in.Releases), len(s.Nodes))
	return newJob(protocol.FindUnchanged, summary, in, func(found protocol.CheckResult, _ Ending) { s.checked(check, found) })
}

// checked takes an empty result for a check that has failed.
func (s *Stack) checked(check Check, result protocol.CheckResult) {
	s.Checks.Out = slices.DeleteFunc(s.Checks.Out, func(other Check) bool { return other == check })
	if result.Unfrozen && s.Gate.State == GateUnknown {
		s.Gate = Gate{State: GateOpen, Heed: protocol.Heed{Near: true}}
	}
	s.Stamp = cmp.Or(s.Stamp, result.Stamp)
	fetches := check.Early && !s.Checks.Fetched
	for _, c := range s.checking(check.Number) {
		at := slices.IndexFunc(result.Unchanged, func(status api.ReleaseStatus) bool { return status.ID() == c.node.ID })
		switch {
		case at >= 0:
			c.Finding = Finding{State: FoundUnchanged, Unchanged: &result.Unchanged[at]}
		case slices.Contains(result.Changed, c.node.ID):
			c.Finding = Finding{State: FoundChanged}
		case c.free() && !check.Early:
			c.Finding = Finding{State: FoundUnsure}
		default:
			c.Finding = Finding{State: FoundTooEarly}
		}
		if fetches && at < 0 && c.State == ChildQueued && !c.free() && !c.node.Packed {
			s.Checks.Ahead, s.Checks.Fetched = append(s.Checks.Ahead, c.node.ID), true // One batch is about what a cache holds.
		}
	}
}

func (s *Stack) fetchAhead() Job {
	in := protocol.CheckInput{Call: s.call(), Releases: s.Checks.Ahead}
	done := func(protocol.None, Ending) { s.Checks.Ahead = nil }
	return newJob(protocol.FetchAhead, fmt.Sprintf("for %d releases", len(in.Releases)), in, done)
}

func (s *Stack) endUnchanged(c *Child) {
	status := *c.Finding.Unchanged
	status.StartedAt, status.FinishedAt = s.Now, s.Now
	s.end(c, status)
	s.effects.Unchanged++
}

// outdate forgets that the dependents of a release which has been worked on were, or may be found, unchanged.
func (s *Stack) outdate(worked *Child) {
	seen := map[*Child]bool{}
	for todo := slices.Clone(worked.dependents); len(todo) > 0; todo = todo[1:] {
		c := todo[0]
		if seen[c] {
			continue
		}
		seen[c], todo = true, append(todo, c.dependents...)
		if c.Finding.State == FoundUnchanged || c.Finding.Check != 0 {
			c.Finding = Finding{State: FoundOutdated}
		}
	}
}

func idsOf(children []*Child) (ids []string) {
	for _, c := range children {
		ids = append(ids, c.node.ID)
	}
	return ids
}
