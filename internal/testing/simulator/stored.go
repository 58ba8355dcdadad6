package simulator

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"time"

	helm "helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/precedence"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// HasClaim reports whether a version of a release has a claim. So every other upgrade drops one.
func HasClaim(version int) bool { return version%2 == 1 }

func digestOf(version int) string {
	if version == Absent {
		return ledger.Absent
	}
	return fmt.Sprint("v", version)
}

// stored is one release on a cluster, through all runs.
type stored struct {
	history record.History
	books   ledger.Ledger
	// live is the version of its workloads, or Absent. claim tells its claim from earlier ones, and is 0 if it has none.
	live, claim int
	// changed counts its revisions and uninstalls, and claims its claims.
	changed, claims int
	truth
}

// versionOf stands for reading a record's payload.
func versionOf(head record.Head) int {
	version, _ := strconv.Atoi(path.Dir(string(head.Meta.UID)))
	return version
}

// changeOf returns the number of the change that has made a record.
func changeOf(head record.Head) int {
	change, _ := strconv.Atoi(path.Base(string(head.Meta.UID)))
	return change
}

func (s *stored) clone() *stored {
	clone := *s
	clone.history, clone.books = slices.Clone(s.history), *s.ledger()
	return &clone
}

// ledger returns a copy of what is stored, as a read would.
func (s *stored) ledger() *ledger.Ledger {
	books := s.books
	books.Entries, books.Rejections, books.Left = slices.Clone(books.Entries), slices.Clone(books.Rejections), slices.Clone(books.Left)
	return &books
}

func (s *stored) read(me ledger.Party) *ledger.Ledger {
	books := s.ledger()
	books.Sync(s.history, me)
	return books
}

// runs reports whether the release is deployed with a version, or gone if that is asked for.
func (s *stored) runs(version int) bool {
	if version == Absent {
		return len(s.history.SinceUninstall()) == 0
	}
	return s.history.Newest().Deployed() && versionOf(s.history.Newest()) == version
}

// begin records a pending revision. Helm's has no mark.
func (s *stored) begin(version int, mark *record.Mark) {
	s.changed++
	head := record.Head{Revision: s.history.Newest().Revision + 1, Status: helm.StatusPendingUpgrade, Mark: mark}
	head.Meta.UID, head.Meta.CreationTimestamp.Time = types.UID(fmt.Sprint(version, "/", s.changed)), at(0)
	s.history = append(s.history, head)
}

// mark changes the newest record.
func (s *stored) mark(status helm.Status, change func(*record.Mark)) {
	head := &s.history[len(s.history)-1]
	mark := head.MarkOrEmpty()
	change(&mark)
	head.Status, head.Mark = status, &mark
}

// apply brings the objects to the newest revision, and reports whether that has dropped the claim.
func (s *stored) apply() (drops bool) {
	s.live = versionOf(s.history.Newest())
	if HasClaim(s.live) && s.claim == 0 {
		s.claims++
		s.claim = s.claims
	}
	return !HasClaim(s.live) && s.ownsClaim(s.history.Before(s.history.Newest().Revision))
}

// ownsClaim reports whether the release knows of its claim, from the revisions that may be live or from its ledger.
func (s *stored) ownsClaim(history record.History) bool {
	had := slices.ContainsFunc(history.Live(), func(head record.Head) bool {
		return HasClaim(versionOf(head)) && head.MarkOrEmpty().Reach != record.ReachNothing
	})
	return s.claim != 0 && (had || len(history) > 0 && s.books.Deletes())
}

// deployed ends the newest revision well.
func (s *stored) deployed(bad func(record.Head) bool) {
	for i, head := range s.history {
		if head.Deployed() && bad(head) {
			s.history[i].Status = helm.StatusFailed
		} else if head.Deployed() {
			s.history[i].Status = helm.StatusSuperseded
		}
	}
	s.history[len(s.history)-1].Status = helm.StatusDeployed
}

// lastGood is as that of package view.
func (s *stored) lastGood(history record.History) record.Head {
	for _, head := range slices.Backward(history.SinceUninstall()) {
		worked := head.Deployed() || head.Status == helm.StatusSuperseded
		if worked && !s.books.Bad(head) && !s.books.Abandoned(head) {
			return head
		}
	}
	return record.Head{}
}

// undoable is as that of package view.
func (s *stored) undoable(id string, scope protocol.Scope, me ledger.Party) protocol.Undoable {
	undoing := s.read(me).Undoing(scope, me)
	found := protocol.Undoable{Release: id, Target: protocol.Target{Expect: undoing.Last, Undoes: scope}}
	kept := s.history.Before(undoing.Keeps + 1)
	if undoing.Reinstates {
		kept = kept.Reinstated()
	}
	found.Revision = s.lastGood(kept).Revision
	switch {
	case undoing == ledger.Undoing{}:
		return protocol.Undoable{}
	case undoing.Moved != "":
		found.Stays, found.Moved = undoing.Moved, true
	case found.Revision == 0:
		found.Stays = "it has no earlier good revision"
	}
	return found
}

// site is a cluster, through all runs.
type site struct {
	releases map[string]*stored
	// stamp counts its writes.
	stamp uint64
}

// edit changes a release's ledger, once that is in step with its records.
func (c *site) edit(s *stored, me ledger.Party, change func(*ledger.Ledger)) {
	books := s.read(me)
	change(books)
	c.stamp++
	books.Stamp = c.stamp
	s.books = *books
}

// estate is all that outlasts a run.
type estate struct {
	sites map[string]*site
	// jobs counts those that have begun.
	jobs int
	// realm is the Temporal of the next job, if that has none of its own.
	realm     string
	condemned []condemned
}

func (e *estate) clone() *estate {
	clone := &estate{sites: map[string]*site{}, jobs: e.jobs, condemned: slices.Clone(e.condemned)}
	for name, c := range e.sites {
		clone.sites[name] = &site{releases: map[string]*stored{}, stamp: c.stamp}
		for id, s := range c.releases {
			clone.sites[name].releases[id] = s.clone()
		}
	}
	return clone
}

// newEstate returns the clusters of a story as they are before its first job. They have no ledgers yet.
func newEstate(s story) *estate {
	e := &estate{sites: map[string]*site{}}
	first := precedence.Turn{Run: "first", Realm: "first", RunStarted: at(0).Add(-time.Hour)}
	for i, p := range s.places() {
		c := &site{releases: map[string]*stored{}, stamp: 1}
		for j := range len(s.Needs) + s.Filler {
			version := 1
			if j < len(p.Fates) && p.Fates[j] == isUnchanged && s.Main.Version(j) != Absent {
				version = s.Main.Version(j)
			}
			one := &stored{}
			one.begin(version, &record.Mark{Owner: record.Owner{Turn: first}, Run: first.Run, Verb: protocol.VerbInstall, Digest: digestOf(version)})
			one.history[0].Mark.Verdicts.Proof = protocol.Proof{Own: true, Wave: true}
			one.apply()
			one.deployed(nil)
			one.commit(version, one.changed)
			c.releases[releaseID(j)] = one
		}
		e.sites[clusterName(i)] = c
	}
	return e
}
