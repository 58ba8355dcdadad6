package simulator

import (
	"fmt"
	"maps"
	"slices"

	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/dag"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Absent is the version of a release that is not to be there. Only the last release is ever asked to be.
const Absent = -1

// Job is a deploy of the stack from a machine with no state, or else a command of Helm's.
type Job struct {
	// Versions has each release's. It is 2 where it has none.
	Versions []int `json:",omitempty"`
	// Only and Cluster select one release and one cluster, by their positions from 1.
	Only, Cluster int  `json:",omitempty"`
	Redeploy      bool `json:",omitempty"`
	// The Mishap, or the command of Helm's, is for the release at the position Of on the cluster at the position On.
	Mishap Mishap `json:",omitempty"`
	Helm   Helm   `json:",omitempty"`
	On, Of int    `json:",omitempty"`
	// During is done while that cluster soaks.
	During *Job `json:",omitempty"`
	// TakenBack says that "rollback --run" follows.
	TakenBack bool `json:",omitempty"`
}

// Mishap is what befalls a job.
type Mishap string

// The mishaps. A release's own soak is always that of the first release.
const (
	SoakFails       Mishap = "the soak fails"
	OwnSoakFails    Mishap = "the release's own soak fails"
	ApplyFails      Mishap = "an object is refused"
	LoginRefused    Mishap = "the login is refused"
	KilledInSoak    Mishap = "it is killed in the soak"
	KilledInUndoing Mishap = "the soak fails, and it is killed in its first rollback"
	KilledInRemedy  Mishap = "the release's own soak fails, and it is killed in its rollback"
)

// Helm is a command of Helm's. An upgrade goes to the job's version, and a rollback to the revision before.
type Helm string

// The commands.
const (
	HelmUpgrade  Helm = "upgrade"
	HelmRollback Helm = "rollback"
	HelmTest     Helm = "test"
)

// Version returns what the job asks of the release at a position.
func (j Job) Version(release int) int {
	if release < len(j.Versions) && j.Versions[release] != 0 {
		return j.Versions[release]
	}
	return 2
}

// drawJob prefers the versions of the job before, as a retry or a small commit has them.
func (s story) drawJob(t *rapid.T, before Job, nested bool) (j Job) {
	for i := range s.Needs {
		j.Versions = append(j.Versions, before.Version(i))
		if seldom(t, 3, yes) {
			j.Versions[i] = rapid.IntRange(1, 4).Draw(t, "version")
		}
	}
	if last := len(s.Needs) - 1; last > 0 && seldom(t, 7, yes) {
		j.Versions[last] = Absent
	}
	clusters := len(s.places())
	j.On, j.Of = rapid.IntRange(0, clusters-1).Draw(t, "on"), rapid.IntRange(0, len(s.Needs)-1).Draw(t, "of")
	if j.Helm = seldom(t, 5, rapid.SampledFrom([]Helm{HelmUpgrade, HelmRollback, HelmTest})); j.Helm != "" {
		return j
	}
	j.Only, j.Cluster = seldom(t, 7, rapid.IntRange(1, len(s.Needs))), seldom(t, 7, rapid.IntRange(1, clusters))
	j.Redeploy, j.TakenBack = seldom(t, 11, yes), !nested && seldom(t, 11, yes)
	mishaps := []Mishap{SoakFails, SoakFails, OwnSoakFails, ApplyFails, LoginRefused, KilledInSoak, KilledInUndoing, KilledInRemedy}
	j.Mishap = seldom(t, 2, rapid.SampledFrom(mishaps))
	if !nested && j.Mishap != KilledInSoak && seldom(t, 5, yes) {
		j.During = new(s.drawJob(t, j, true))
	}
	return j
}

func (s story) drawJobs(t *rapid.T, before Job, most int) (jobs []Job) {
	for range rapid.IntRange(0, most).Draw(t, "jobs") {
		before = s.drawJob(t, before, false)
		jobs = append(jobs, before)
	}
	return jobs
}

// of returns the story of one of its jobs: the same stack and waves, with nothing else going on.
func (s story) of(j Job) story {
	one := story{Needs: s.Needs, Filler: s.Filler, OwnSoak: s.OwnSoak, Main: j, Luck: s.Luck}
	one.MaxFailures, one.OnFailure, one.Concurrency = s.MaxFailures, s.OnFailure, s.Concurrency
	position := 0
	for _, w := range s.Waves {
		var same wave
		for _, p := range w.Clusters {
			same.Clusters = append(same.Clusters, j.place(p, position, len(s.Needs)))
			position++
		}
		one.Waves = append(one.Waves, same)
	}
	selected := one.places()
	if j.Cluster > 0 {
		selected = selected[j.Cluster-1 : j.Cluster]
	}
	one.Rollout = len(selected) > 1 || s.OnFailure != "" || selected[0].Soak != ""
	return one
}

func (j Job) place(like place, position, releases int) place {
	p := place{Fates: make([]fate, releases)}
	if like.Soak != "" {
		p.Soak = protocol.VerdictPass
	}
	switch {
	case position != j.On:
	case (j.Mishap == SoakFails || j.Mishap == KilledInUndoing) && p.Soak != "":
		p.Soak = protocol.VerdictFail
	case j.Mishap == OwnSoakFails || j.Mishap == KilledInRemedy:
		p.Fates[0] = failsItsSoak
	case j.Mishap == ApplyFails:
		p.Fates[j.Of] = fails
	case j.Mishap == LoginRefused:
		p.Barred = true
	}
	return p
}

// Outcome is what has come of a job.
type Outcome struct {
	// Skipped says that Helm would have refused the command, which is then left out.
	Skipped bool `json:",omitempty"`
	// Phase is the run's. It is empty if that was killed, or if there was none.
	Phase api.Phase `json:",omitempty"`
	// During is that of the job which has come in the middle, if it has.
	During *Outcome `json:",omitempty"`
	// Releases has a line for each one on each cluster, as Describe writes it.
	Releases []string
}

// Describe says how a release stands. It has the version Absent if its workloads are gone. claim counts the
// claims that it has had, and is 0 if it has none now.
func Describe(cluster, release, version, claim int, history string) string {
	return fmt.Sprintf("c%d r%d: version %d, claim %d, records %s", cluster, release, version, claim, history)
}

// do plays one of a story's jobs to its end.
func (e *estate) do(s story, j Job, told *[]string) (outcome Outcome) {
	*told = append(*told, "job "+string(encode(j)))
	if j.Helm != "" {
		outcome.Skipped = !e.sites[clusterName(j.On)].releases[releaseID(j.Of)].helm(j.Helm, j.Version(j.Of))
	} else if w := newWorld(s.of(j), e, *told); w.refused {
		outcome.Phase = api.PhaseFailed
	} else {
		defer func() { *told = w.told }()
		w.run()
		w.checkEnd()
		outcome.During = w.during
		if !w.dead {
			outcome.Phase = w.top.core.Result.Phase
		}
		if j.TakenBack && !w.dead {
			w.takeBack()
		}
	}
	for c := range len(e.sites) {
		for r := range s.Needs {
			one, history := e.sites[clusterName(c)].releases[releaseID(r)], ""
			for _, head := range one.history {
				history += fmt.Sprintf(" %d:%s", head.Revision, head.Status)
			}
			outcome.Releases = append(outcome.Releases, Describe(c, r, one.live, one.claim, history))
		}
	}
	return outcome
}

// helm does what Helm would, and reports false where that would fail or do something else.
func (s *stored) helm(command Helm, version int) bool {
	newest := s.history.Newest()
	before, _ := s.history.SinceUninstall().Find(newest.Revision - 1)
	if command == HelmRollback {
		version = versionOf(before)
	}
	switch {
	case !newest.Deployed(), command != HelmTest && version <= 0:
		return false
	case command == HelmRollback && HasClaim(version) && !HasClaim(s.live) && s.claim != 0:
		return false // It rolls back onto no object that the deployed revision lacks.
	}
	s.history[len(s.history)-1].Mark = nil
	if command == HelmTest {
		return true
	}
	if HasClaim(s.live) && !HasClaim(version) {
		s.claim = 0
	}
	s.begin(version, nil)
	s.apply()
	s.deployed(func(record.Head) bool { return false })
	s.commit(version, s.changed)
	return true
}

// rejectedElsewhere is what a command does that --cluster has narrowed.
func (w *world) rejectedElsewhere() (refused bool, mended []string) {
	if w.Main.Cluster == 0 || !w.canReject() || w.Main.Redeploy {
		return false, nil
	}
	answers := map[string]*protocol.Vetted{}
	for name, c := range w.sites {
		if w.Main.Mishap != LoginRefused || name != clusterName(w.Main.On) {
			answers[name] = &protocol.Vetted{}
			answers[name].Refusals, answers[name].Mended, _ = ledger.Vet(w.asked(c), w.Main.Only == 0)
		}
	}
	protocol.LiftCopies(slices.Collect(maps.Values(answers)), nil)
	rejecting := 0
	for name, answer := range answers {
		if w.clusters[name] != nil {
			mended = answer.Mended
		} else if len(answer.Refusals) > 0 {
			rejecting++
		}
	}
	return rejecting > w.MaxFailures, mended
}

// takeBack is "rollback --run". A release that has been changed since keeps those that it needs, and the waves before.
func (w *world) takeBack() {
	me := w.newParty("back")
	for i := len(w.sites) - 1; i >= 0; i-- {
		c, stopped := w.clusters[clusterName(i)], false
		if c == nil {
			continue
		}
		held := map[int]bool{}
		for _, r := range slices.Backward(dag.Order(w.needs())) {
			s := c.site.releases[c.ids[r]]
			found := s.undoable(c.ids[r], protocol.Scope{Run: w.id, Committed: true}, me)
			held[r] = held[r] || found.Moved
			for _, need := range w.needs()[r] {
				held[need] = held[need] || held[r]
			}
			if source, exists := s.history.Find(found.Revision); exists && !held[r] && found.Stays == "" {
				c.edit(s, me, func(*ledger.Ledger) {})
				c.beginRollback(s, me, source)
				c.finishRollback(s, me)
				s.commitLoosely()
			}
			stopped = stopped || held[r]
		}
		if stopped {
			return
		}
	}
}

// Saga is a story of jobs alone: each wave has one cluster, each release needs the one before, and one works at a time.
type Saga struct {
	Waves, Releases int
	// Soaks says that the waves have a soak, and OwnSoak that the first release has, with onUpgradeFailure: rollback.
	Soaks, OwnSoak bool               `json:",omitempty"`
	OnFailure      api.RolloutFailure `json:",omitempty"`
	// Jobs follow one that has deployed version 1 of all releases.
	Jobs []Job
}

// Sagas draws them.
var Sagas = rapid.Custom(func(t *rapid.T) (s Saga) {
	s.Waves, s.Releases = rapid.IntRange(1, 3).Draw(t, "waves"), rapid.IntRange(1, 3).Draw(t, "releases")
	s.Soaks, s.OwnSoak = !seldom(t, 5, yes), seldom(t, 3, yes)
	s.OnFailure = rapid.SampledFrom([]api.RolloutFailure{api.RolloutRollback, "", api.RolloutRollbackWave}).Draw(t, "policy")
	for len(s.Jobs) < 3 {
		s.Jobs = append(s.Jobs, s.story().drawJobs(t, Job{}, 3)...)
	}
	return s
})

func (s Saga) story() story {
	one := story{OwnSoak: s.OwnSoak, OnFailure: s.OnFailure, Concurrency: 1}
	for i := range s.Releases {
		one.Needs = append(one.Needs, []int{i - 1}[:min(i, 1)])
	}
	for range s.Waves {
		var p place
		if s.Soaks {
			p.Soak = protocol.VerdictPass
		}
		one.Waves = append(one.Waves, wave{Clusters: []place{p}})
	}
	return one
}

// Play returns what comes of each job. It fails if an invariant is broken.
func (s Saga) Play() (outcomes []Outcome, err error) {
	e, told := newEstate(s.story()), []string{}
	err = catch(&told, func() {
		for _, j := range s.Jobs {
			outcomes = append(outcomes, e.do(s.story(), j, &told))
		}
	})
	return outcomes, err
}
