package simulator

import (
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
)

// truth is what the invariants remember of one release. It is kept apart from its ledger, so that it can contradict it.
type truth struct {
	// committed is the version that the last committed run has left, as the release's change number committedAt.
	committed, committedAt int
	// loose says that the release has since been changed in a way that nobody undoes, as by a plain run's failure.
	loose bool
	// passed is the number of the change that has last passed a wave's soak.
	passed int
	// had is the number of the newest job that has had the release, and hadVersion what that has asked for.
	had, hadVersion int
}

func (s *stored) commit(version, change int) {
	if change >= s.committedAt {
		s.committed, s.committedAt, s.loose = version, change, false
	}
}

// commitLoosely follows a person's rollback of committed work.
func (s *stored) commitLoosely() {
	s.commit(s.live, s.changed)
	s.loose = true
}

func (s *stored) rolledBack() {
	source, _ := s.history.Find(s.history.Newest().Mark.Source)
	if s.live == s.committed && !s.loose && changeOf(source) <= s.committedAt {
		s.committedAt = s.changed
	}
}

// condemned is a set of versions whose soak has failed, by release.
type condemned struct {
	cluster  string
	versions map[string]int
}

// condemn notes that a soak has failed on those of some releases that the run has changed or inherited.
func (w *world) condemn(c *cluster, ids []string) {
	set := condemned{c.name, map[string]int{}}
	for _, id := range ids {
		s := c.releases[id]
		if s.loose {
			return
		}
		books := s.read(w.party)
		base, installed := s.history.Find(books.Base())
		proven := s.version == s.committed && (!installed || books.Of(base).Digest != "") // Helm's input is not known.
		// What Helm has made over an open revision has passed no soak either.
		if (s.delivered > s.committedAt || books.Overwritten()) && !proven {
			set.versions[id] = s.version
		}
	}
	// Which of a redeploy's and a twin's revisions count is a matter of timing.
	if len(set.versions) > 0 && !w.Main.Redeploy && !w.interfered && !w.skips() {
		w.condemned = append(slices.Clip(w.condemned), set)
	}
}

// mayShip holds invariant 4: a rejected input is never live again without --redeploy.
func (w *world) mayShip(c *cluster, id string) {
	for i, set := range w.condemned {
		asksAll := set.versions[id] != 0
		for position := range len(w.Needs) + w.Filler {
			version, member := set.versions[releaseID(position)]
			asksAll = asksAll && (!member || version == w.Main.Version(position))
		}
		origin := w.clusters[set.cluster]
		unheard := origin != nil && (origin.Barred || origin.Down.For > 0 || origin.HandedOverAt > 0) || w.Main.Mishap == LoginRefused
		binds := set.cluster == c.name || w.MaxFailures == 0 && !unheard && w.provisional() && w.canReject() && i < w.knownAtStart
		w.require(!asksAll || !binds || w.Main.Redeploy, "%s ships on %s, though %v was rejected on %s", id, c.name, set.versions, set.cluster)
	}
	w.acquit(c, id)
}

// acquit no longer holds bad what has shipped with its mend, or on request.
func (w *world) acquit(c *cluster, id string) {
	w.condemned = slices.Clone(w.condemned)
	for i, set := range w.condemned {
		if set.cluster == c.name && set.versions[id] == c.releases[id].version {
			w.condemned[i].versions = nil
		}
	}
}

// has notes that a run has had a release.
func (w *world) has(r *release) {
	if w.number > r.had {
		r.had, r.hadVersion = w.number, r.version
	}
}

// checkReserved holds a part of invariant 5: what a run has long waited to change, a newer one can tell.
func (w *world) checkReserved() {
	for _, c := range w.clusters {
		stack := w.stackOf(c)
		waits := stack != nil && stack.core.Result == nil && !stack.closed && stack.stack.Undo == nil
		if r := w.top.rollout; r != nil && stack == nil {
			soaks := slices.ContainsFunc(r.Members, func(m *model.Member) bool { return m.Standing.Soaks() })
			waits = r.Result == nil && r.Budget.Cause == "" && (r.Stage == model.StageAsking || r.Stage == model.StageHeld || soaks)
		}
		for i, id := range c.ids {
			queued := stack == nil || stack.stack.Children[i].State == model.ChildQueued
			shaky := c.Barred || c.Down.For > 0 || c.HandedOverAt > 0 || w.interfered || w.epoch > 0 || len(w.Orders) > 0
			if s := c.releases[id]; waits && queued && !shaky && len(s.history) > 0 && w.changes(s) && w.now.Sub(w.busyAt) > soakTime {
				w.require(s.reserved, "%s has long waited on %s, and no newer run can tell", id, c.name)
			}
		}
	}
}

// commits holds a part of invariants 1 and 3: a run commits only once it has succeeded everywhere, within its budget.
func (w *world) commits(c *cluster) {
	failures := 0
	for _, status := range w.follower.Own.Clusters {
		w.require(status.Phase.Final(), "%s is committed, and %s is %s", c.name, status.Name, status.Phase)
		if model.Counts(status.Phase) && !strings.Contains(status.Message, "is not committed") {
			failures++
		}
	}
	resumed := slices.ContainsFunc(w.orders, func(o *sentOrder) bool { return o.Name == api.SignalResume })
	w.require(failures <= w.MaxFailures || resumed, "%s is committed after %d failures", c.name, failures)
	for _, other := range w.clusters {
		succeeded := slices.ContainsFunc(w.follower.Own.Clusters, func(status api.ClusterStatus) bool {
			return status.Name == other.name && status.Phase.Succeeded()
		})
		for id, s := range other.releases {
			replaced := s.shipped && s.delivered > 0 && s.live != s.version && succeeded
			late := w.committing || w.Meanwhile != nil || other.EditedAt > 0
			w.require(!replaced || late, "%s is committed, and %s no longer has %s", c.name, other.name, id)
		}
	}
	w.committing = true
	for _, s := range c.releases {
		books := s.read(w.party)
		rejected := books.Last().Proof.Rejection != "" || books.Last().Undoes && len(books.Against(digestOf(s.version))) > 0
		if s.delivered > 0 && !rejected {
			s.commit(s.version, s.delivered)
		} else if s.shipped {
			s.loose = true // A person has skipped it.
		}
	}
}

// losesClaim holds invariant 1: only a run that has succeeded deletes what it has dropped.
func (w *world) losesClaim(c *cluster, s *stored) {
	dropped := s.committedAt == s.changed && (s.committed == Absent || !HasClaim(s.committed))
	w.require(dropped || s.loose, "a claim is deleted on %s, whose last committed version is %d", c.name, s.committed)
}

// rollsBack holds invariants 2 and 6: only what is not committed is undone, to what is, and only after a failure.
func (w *world) rollsBack(r *release, to int) {
	id, c := r.in.ID(), r.cluster
	w.require(w.faulted, "%s is undone on %s, and nothing has failed", id, c.name)
	if !w.provisional() {
		w.require(r.shipped, "%s is undone on %s, and the run has not changed it", id, c.name)
		return
	}
	w.require(r.changed > r.committedAt || r.loose, "%s is undone on %s, and is committed", id, c.name)
	w.require(to == r.committed || r.loose, "%s goes back to version %d on %s, and version %d is committed", id, to, c.name, r.committed)
}

// checkUndone holds invariant 2: after an undoing each release is as it was last committed, or is named.
func (w *world) checkUndone(c *cluster, status api.RunStatus) {
	for _, release := range status.Releases {
		s := c.releases[release.ID()]
		if release.Cluster != c.name || s.loose {
			continue
		}
		// A run that refuses its input has a say only in what the rejected run has left open.
		left := s.read(w.party).Last().LastRun() == w.top.rollout.Undoing.Set
		ours := s.shipped || w.provisional() && (!w.top.rollout.Undoing.Repeats || s.live == s.version && s.version != Absent && left)
		back := s.live == s.committed && w.provisional() || s.live == s.was && !w.provisional()
		named := len(release.Warnings) > 0
		unheard := (c.Barred || c.Down.For > 0 || c.HandedOverAt > 0) && !s.shipped
		w.require(back || named || !ours || unheard || w.interfered, "the run is rolled back, and %s keeps version %d of %s without a word", c.name, s.live, release.ID())
	}
}

// checkHolds holds invariant 3: after exit 0 each cluster holds the input, which has passed its soak there.
func (w *world) checkHolds(c *cluster) {
	for _, id := range c.ids {
		s := c.releases[id]
		since := w.interfered && s.delivered > 0 && (!w.provisional() || !s.shipped || s.delivered < s.changed && w.committing)
		w.require(s.runs(s.version) || since, "the run has succeeded, and %s does not hold %s", c.name, id)
		soaked := !s.shipped || c.Soak == "" || s.passed >= s.delivered
		w.require(soaked, "the run has succeeded, and %s has not soaked %s", c.name, id)
		open := s.read(w.party).Last().State != "" && s.changed == s.delivered && !w.interfered
		w.require(!open, "the run has succeeded, and has left %s open on %s", id, c.name)
	}
}
