package simulator

import (
	"cmp"
	"fmt"
	"time"

	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// tick is the simulator's unit of time. It is coarse, so that many events share a workflow task.
const tick = 50 * time.Millisecond

// story is all that the simulator is told: a run, its clusters, and what people do meanwhile. Times are in ticks.
// The zero value of each field is the plainest case, so that the shortest story which fails has few others.
type story struct {
	// Needs has each release's. Filler adds that many which change and need nothing.
	Needs  [][]int `json:",omitempty"`
	Filler int     `json:",omitempty"`
	// OwnSoak says that the first release has one, and is rolled back if that fails.
	OwnSoak bool `json:",omitempty"`
	// Main is what the run is asked for. The jobs Before and After it go to the same clusters.
	Main          Job   `json:",omitzero"`
	Before, After []Job `json:",omitempty"`
	// Meanwhile begins at MeanwhileAt, or as soon afterwards as no release is being written. It runs on another
	// machine, unless it SharesTemporal, whose lists then lag for good. The run is killed at DiesAt.
	Meanwhile           *Job `json:",omitempty"`
	SharesTemporal      bool `json:",omitempty"`
	MeanwhileAt, DiesAt int  `json:",omitempty"`
	// A story with one cluster and no Rollout is a Stack by itself.
	Rollout     bool `json:",omitempty"`
	Waves       []wave
	MaxFailures int                `json:",omitempty"`
	OnFailure   api.RolloutFailure `json:",omitempty"`
	Concurrency int                `json:",omitempty"`
	// SkipUnchanged, NoWait and Override are the run's settings. Its window is closed while it is Closed.
	SkipUnchanged, NoWait, Override bool    `json:",omitempty"`
	Closed                          span    `json:",omitzero"`
	Orders                          []order `json:",omitempty"`
	// Access is set if the clusters have a policy. Only the main run meets it.
	Access *access `json:",omitempty"`
	// Luck seeds how long everything takes.
	Luck uint64 `json:",omitempty"`
	// ContinueEvery is how many workflow tasks lie between two continues-as-new, and RestartAt when an upgrade comes.
	ContinueEvery, RestartAt int `json:",omitempty"`
}

type wave struct {
	Clusters []place
	// Approver is "approves", "rejects" or "sleeps" if the wave needs one, and Ponders that long.
	Approver    string `json:",omitempty"`
	Ponders     int    `json:",omitempty"`
	MaxParallel int    `json:",omitempty"`
}

// place is what happens on one cluster.
type place struct {
	Fates []fate `json:",omitempty"`
	// Soak is the verdict of its soak's first samples, if it has one.
	Soak protocol.Verdict `json:",omitempty"`
	// It is Down and Frozen for those times. An older run has its first release while it is Taken.
	Down, Frozen, Taken span `json:",omitzero"`
	// Helm upgrades its first release at EditedAt, and a newer run takes its last one at OvertakenAt.
	EditedAt, OvertakenAt int `json:",omitempty"`
	// Its input comes late, at HandedOverAt, and somebody terminates its Stack at KilledAt.
	HandedOverAt, KilledAt int `json:",omitempty"`
	// Barred says that it refuses the run's login, and Crashes that it goes down for long once its soak has failed.
	Barred, Crashes bool `json:",omitempty"`
}

type span struct{ From, For int }

func (s span) has(now time.Time) bool { return !now.Before(at(s.From)) && now.Before(s.end()) }
func (s span) end() time.Time         { return at(s.From + s.For) }

func at(ticks int) time.Time {
	return time.Date(2027, 1, 4, 9, 0, 0, 0, time.UTC).Add(time.Duration(ticks) * tick)
}

// fate is what comes of deploying a release.
type fate string

const (
	deploys      fate = ""
	isUnchanged  fate = "is unchanged"
	fails        fate = "fails"
	failsEarly   fate = "fails before any object"
	failsItsSoak fate = "fails its own soak"
	pauses       fate = "fails and pauses"
	terminated   fate = "is terminated"
	staysPut     fate = "deploys and cannot be rolled back"
)

// order goes to the topmost workflow, or else Direct to the Stack of its cluster.
type order struct {
	At   int
	Name string
	api.Signal
	Direct bool   `json:",omitempty"`
	Sender sender `json:",omitempty"`
}

// sender is who gives an order under a policy. The zero value signs it, and has the right.
type sender string

const (
	unsigned       sender = "does not sign"
	mayOnlyDeploy  sender = "may only deploy"
	ofAnotherStack sender = "has rights for another stack"
	theStartersJob sender = "is a job of the starter's"
	sendsTwice     sender = "sends it twice"
)

// access is a policy that demands some Approvals, and loses the run's starter at RemovedAt.
type access struct {
	Approvals, RemovedAt int       `json:",omitempty"`
	Forged               []forgery `json:",omitempty"`
}

// forgery is a lock's step that somebody with no identity asks for, under the run's grant. The scope's run "own" is that run.
type forgery struct {
	At, Cluster, Release int
	Goal                 protocol.Goal
	protocol.Target
	Force, Redeploy, Remedies, Heeds bool `json:",omitempty"`
	// Informed says that they have read the release's revisions, and have asked for its pass.
	Informed bool `json:",omitempty"`
}

func (s story) places() (all []place) {
	for _, wave := range s.Waves {
		all = append(all, wave.Clusters...)
	}
	return all
}

func clusterName(i int) string { return fmt.Sprint("c", i) }
func releaseID(i int) string   { return fmt.Sprint("shop/r", i) }

// seldom is zero most times.
func seldom[T any](t *rapid.T, oneIn int, values *rapid.Generator[T]) (value T) {
	// The library favours both ends of a range, so the one that counts lies between them.
	if rapid.Uint64().Draw(t, "dice")%uint64(oneIn) == uint64(oneIn)-1 {
		value = values.Draw(t, "value")
	}
	return value
}

var (
	yes     = rapid.Just(true)
	moments = rapid.IntRange(1, 150)
	spans   = rapid.Custom(func(t *rapid.T) span {
		return span{rapid.IntRange(0, 100).Draw(t, "from"), rapid.IntRange(1, 200).Draw(t, "for")}
	})
	stories = rapid.Custom(drawStory)
)

func drawStory(t *rapid.T) (s story) {
	for i := range rapid.IntRange(1, 4).Draw(t, "releases") {
		var needs []int
		for j := range i {
			if rapid.Bool().Draw(t, "needs") {
				needs = append(needs, j)
			}
		}
		s.Needs = append(s.Needs, needs)
	}
	s.Filler = seldom(t, 61, rapid.Just(100))
	s.Rollout = !seldom(t, 5, yes)
	s.Waves = []wave{{Clusters: []place{s.drawPlace(t)}}}
	if s.Rollout {
		s.Waves = rapid.SliceOfN(rapid.Custom(s.drawWave), 1, s.most()).Draw(t, "waves")
		s.MaxFailures, s.SkipUnchanged = seldom(t, 5, rapid.Just(1)), seldom(t, 3, yes)
		policies := []api.RolloutFailure{"", api.RolloutRollback, api.RolloutRollbackWave, api.RolloutPause}
		s.OnFailure = rapid.SampledFrom(policies).Draw(t, "policy")
	}
	s.Concurrency, s.Closed, s.OwnSoak = seldom(t, 5, rapid.IntRange(1, 2)), seldom(t, 7, spans), seldom(t, 7, yes)
	if s.Filler == 0 && rapid.Bool().Draw(t, "has other jobs") {
		s.drawOtherJobs(t)
	}
	s.NoWait, s.Override = seldom(t, 13, yes), seldom(t, 13, yes)
	s.Orders = rapid.SliceOfN(rapid.Custom(s.drawOrder), 0, 4).Draw(t, "orders")
	for i := 1; i < len(s.Orders); i++ {
		if seldom(t, 3, yes) {
			s.Orders[i].At = s.Orders[i-1].At + 1
		}
	}
	s.Luck = rapid.Uint64().Draw(t, "luck")
	s.ContinueEvery, s.RestartAt = rapid.IntRange(1, 40).Draw(t, "continues"), moments.Draw(t, "restart")
	if seldom(t, 3, yes) {
		s.drawAccess(t)
	}
	return s
}

func (s *story) drawAccess(t *rapid.T) {
	s.Access = &access{RemovedAt: seldom(t, 5, moments), Forged: rapid.SliceOfN(rapid.Custom(s.drawForgery), 0, 12).Draw(t, "forged")}
	senders := rapid.SampledFrom([]sender{unsigned, mayOnlyDeploy, ofAnotherStack, theStartersJob, sendsTwice})
	for i := range s.Orders {
		s.Orders[i].Sender = seldom(t, 2, senders)
	}
	if s.Rollout {
		s.Access.Approvals = seldom(t, 2, rapid.IntRange(1, 2))
	}
	if s.Access.Approvals == 0 {
		return
	}
	s.SkipUnchanged = false
	for i, w := range s.Waves {
		s.Waves[i].Approver, s.Waves[i].Ponders = cmp.Or(w.Approver, "approves"), max(w.Ponders, 1)
	}
}

func (s story) drawForgery(t *rapid.T) (f forgery) {
	goals := []protocol.Goal{protocol.GoalDeploy, protocol.GoalRollback, protocol.GoalUninstall, protocol.GoalUnblock, protocol.GoalRepeat}
	f.At, f.Goal = moments.Draw(t, "at"), rapid.SampledFrom(goals).Draw(t, "goal")
	f.Cluster, f.Release = rapid.IntRange(0, len(s.places())-1).Draw(t, "cluster"), rapid.IntRange(0, len(s.Needs)-1).Draw(t, "release")
	f.Revision, f.Expect = seldom(t, 2, rapid.IntRange(1, 3)), seldom(t, 2, rapid.IntRange(1, 3))
	f.Undoes.Run = rapid.SampledFrom([]string{"own", "", "first", "run-1"}).Draw(t, "scope")
	for _, flag := range []*bool{&f.Undoes.Committed, &f.Undoes.Open, &f.Force, &f.Redeploy, &f.Heeds, &f.Informed} {
		*flag = rapid.Bool().Draw(t, "flag")
	}
	f.Remedies = seldom(t, 5, yes)
	return f
}

func (s *story) drawOtherJobs(t *rapid.T) {
	s.Before = s.drawJobs(t, Job{}, 2)
	last := Job{}
	if len(s.Before) > 0 {
		last = s.Before[len(s.Before)-1]
	}
	main := s.drawJob(t, last, true)
	s.Main = Job{Versions: main.Versions, Redeploy: main.Redeploy}
	s.After, s.DiesAt = s.drawJobs(t, s.Main, 2), seldom(t, 5, moments)
	if seldom(t, 3, yes) {
		s.Meanwhile, s.MeanwhileAt = new(s.drawJob(t, Job{Versions: []int{1, 1, 1, 1}}, true)), moments.Draw(t, "meanwhile")
		s.SharesTemporal = rapid.Bool().Draw(t, "shares")
	}
}

// most bounds the waves, and the clusters of each.
func (s story) most() int {
	if s.Filler > 0 {
		return 1
	}
	return 3
}

func (s story) drawWave(t *rapid.T) (w wave) {
	w.Clusters = rapid.SliceOfN(rapid.Custom(s.drawPlace), 1, s.most()).Draw(t, "clusters")
	w.Approver = seldom(t, 3, rapid.SampledFrom([]string{"approves", "approves", "approves", "rejects", "sleeps"}))
	if w.Approver != "" {
		w.Ponders = rapid.IntRange(1, 60).Draw(t, "ponders")
	}
	w.MaxParallel = seldom(t, 3, rapid.IntRange(1, 2))
	return w
}

func (s story) drawPlace(t *rapid.T) (p place) {
	fates := []fate{isUnchanged, isUnchanged, isUnchanged, fails, failsEarly, failsItsSoak, staysPut, pauses, terminated}
	for range s.Needs {
		p.Fates = append(p.Fates, seldom(t, 5, rapid.SampledFrom(fates)))
	}
	if s.Rollout {
		verdicts := []protocol.Verdict{protocol.VerdictPass, protocol.VerdictPass, protocol.VerdictFail, protocol.VerdictUnknown}
		p.Soak, p.Crashes = seldom(t, 2, rapid.SampledFrom(verdicts)), seldom(t, 5, yes)
		p.HandedOverAt, p.KilledAt = seldom(t, 19, moments), seldom(t, 23, moments)
	}
	p.Down, p.Frozen, p.Taken = seldom(t, 13, spans), seldom(t, 7, spans), seldom(t, 13, spans)
	p.EditedAt, p.OvertakenAt, p.Barred = seldom(t, 7, moments), seldom(t, 17, moments), seldom(t, 31, yes)
	return p
}

func (s story) drawOrder(t *rapid.T) order {
	names := []string{api.SignalCancel, api.SignalRemediate, api.SignalRemediate, api.SignalPause, api.SignalResume}
	if s.Rollout {
		names = append(names, api.SignalApprove, api.SignalReject)
	}
	o := order{At: moments.Draw(t, "at"), Name: rapid.SampledFrom(names).Draw(t, "name")}
	o.Action = api.ActionUnblock
	cluster := clusterName(rapid.IntRange(0, len(s.places())-1).Draw(t, "cluster"))
	switch o.Name {
	case api.SignalApprove, api.SignalReject:
		o.Wave = rapid.IntRange(0, len(s.Waves)).Draw(t, "wave")
		return o
	case api.SignalPause, api.SignalResume:
		return o
	case api.SignalRemediate:
		actions := []api.Action{api.ActionUnblock, api.ActionRollback, api.ActionSkip, api.ActionExtend}
		o.Action = rapid.SampledFrom(actions).Draw(t, "action")
	}
	if rapid.Bool().Draw(t, "for a release") {
		o.Release = releaseID(rapid.IntRange(0, len(s.Needs)-1).Draw(t, "release"))
	}
	o.Cluster = seldom(t, 3, rapid.Just(cluster))
	o.Direct = s.Rollout && o.Cluster != "" && seldom(t, 3, yes)
	return o
}

// selected returns the positions of the releases that the run works on.
func (s story) selected() (positions []int) {
	for i := range len(s.Needs) + s.Filler {
		if s.Main.Only == 0 || s.Main.Only == i+1 {
			positions = append(positions, i)
		}
	}
	return positions
}

// needs returns what each selected release waits for.
func (s story) needs() (needs [][]int) {
	for _, i := range s.selected() {
		needs = append(needs, nil)
		if s.Main.Only == 0 && i < len(s.Needs) {
			needs[i] = s.Needs[i]
		}
	}
	return needs
}

// canReject reports whether the run has a soak, or a policy for its failure.
func (s story) canReject() bool {
	for i, p := range s.places() {
		if p.Soak != "" && (s.Main.Cluster == 0 || s.Main.Cluster == i+1) {
			return true
		}
	}
	return s.OnFailure != "" || s.OwnSoak && s.Main.Only <= 1
}

func (s story) provisional() bool { return s.canReject() || len(s.Waves) > 1 && s.Main.Cluster == 0 }

// demanded returns how many approvals the clusters' policy wants.
func (s story) demanded() int { return cmp.Or(s.Access, &access{}).Approvals }

// input is what a command would start the run with.
func (s story) input(run protocol.Run) protocol.RolloutInput {
	in := protocol.RolloutInput{
		Version: protocol.Version, Run: run,
		Operation: api.OperationDeploy, Audience: &protocol.Audience{}, Restraint: protocol.Restraint{NoWait: s.NoWait},
		Rollout: api.Rollout{MaxFailures: s.MaxFailures, OnFailure: s.OnFailure, SkipUnchanged: s.SkipUnchanged},
	}
	if s.Access != nil {
		in.Run.Grant, in.Run.Guarded = "grant", true
	}
	if s.Override {
		in.Override = &api.Signal{By: "the starter", Reason: "a hotfix"}
	}
	if s.Closed.For > 0 {
		in.Windows = &api.Windows{}
	}
	var nodes []protocol.Node
	needs := s.needs()
	for at, i := range s.selected() {
		nodes = append(nodes, protocol.Node{ID: releaseID(i), Needs: needs[at]})
		if s.Main.Version(i) == Absent {
			nodes[at].Operation, nodes[at].Needs = api.OperationUninstall, nil
		}
	}
	clusters := 0
	for i, w := range s.Waves {
		wave := protocol.Wave{Number: i + 1, NeedsApproval: w.Approver != "", MaxParallel: w.MaxParallel}
		wave.Approvers = s.demanded()
		wave.Unreachable = map[string]string{}
		for _, p := range w.Clusters {
			name := clusterName(clusters)
			clusters++
			if p.HandedOverAt > 0 {
				wave.Unreachable[name], wave.Late = "it has not answered yet", append(wave.Late, name)
			}
			stack := protocol.StackInput{
				Version: protocol.Version, Operation: in.Operation, Cluster: protocol.Cluster{Name: name, ID: name, Queue: name},
				Nodes: nodes, Policies: []api.Policy{{}}, Concurrency: s.Concurrency, Soaks: p.Soak != "",
				Undoable: s.provisional(), Whole: s.Main.Only == 0, Redeploy: s.Main.Redeploy,
			}
			if s.Main.Cluster == 0 || s.Main.Cluster == clusters {
				wave.Stacks = append(wave.Stacks, stack)
			}
		}
		if len(wave.Stacks) > 0 {
			in.Waves = append(in.Waves, wave)
		}
	}
	return in
}
