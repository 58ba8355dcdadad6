package simulator

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/helmflow/helmflow/internal/access/policy"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/precedence"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// maxDelay is the longest that a signal or a short activity takes, in ticks.
const maxDelay = 3

// world plays Temporal's part, and that of the driver in package workflows.
type world struct {
	story
	// refused says that the command does not start the run.
	refused bool
	*estate
	// id is the run's, and party the run as ledgers see it, but for its stamp. number is its place among the jobs.
	id     string
	party  ledger.Party
	number int
	// dead says that it has been killed, and during is what has come of the job in its soak.
	dead   bool
	during *Outcome
	now    time.Time
	luck   *rand.Rand
	events []event
	// epoch counts the restarts. Whatever an earlier epoch's workflows had under way is lost.
	epoch int
	// continues says that workflows continue as new, and tasks counts the workflow tasks.
	continues bool
	tasks     int

	top      *flow
	flows    []*flow
	clusters map[string]*cluster
	follower *model.Follower
	// policy is that of all clusters, or nil.
	policy *policy.Policy
	watch
}

type event struct {
	at time.Time
	// rank orders those of one moment. Only signals of the same name keep their order within a workflow task.
	rank uint64
	do   func()
}

func newWorld(s story, e *estate, told []string) *world {
	w := &world{story: s, estate: e, now: at(0), luck: rand.New(rand.NewPCG(s.Luck, 0)), clusters: map[string]*cluster{}}
	w.party, w.number, w.told = w.newParty("run"), e.jobs, slices.Clone(told)
	w.id, w.party.Provisional, w.knownAtStart = w.party.Run, s.provisional(), len(e.condemned)
	position := 0
	for i, wave := range s.Waves {
		for _, p := range wave.Clusters {
			if s.Main.Cluster == 0 || s.Main.Cluster == position+1 {
				w.addCluster(clusterName(position), p, i+1)
			}
			position++
		}
	}
	in := s.input(protocol.Run{ID: w.id, Stack: "shop", StartedAt: at(0)})
	w.refused, in.Waves[0].Stacks[0].Mended = w.rejectedElsewhere()
	if s.Access != nil {
		w.admit(in)
	}
	if s.Rollout {
		w.top = w.start(w.id, "", &model.Rollout{RolloutInput: in})
		w.follower = model.FollowRollout(decode[model.Rollout](w.top.input))
	} else {
		stack := in.Waves[0].Stacks[0]
		stack.Run, stack.Audience, stack.Restraint, stack.Windows = in.Run, in.Audience, in.Restraint, in.Windows
		w.top = w.start(w.id, "", &model.Stack{StackInput: stack})
		w.follower = model.FollowStack(decode[model.Stack](w.top.input))
	}
	for _, o := range s.Orders {
		w.at(at(o.At), 0, func() { w.order(o) })
	}
	if s.DiesAt > 0 {
		w.at(at(s.DiesAt), 0, w.die)
	}
	if s.Meanwhile != nil {
		w.at(at(s.MeanwhileAt), 0, w.meanwhile)
	}
	return w
}

// newParty returns the next job's. Each has a Temporal of its own.
func (w *world) newParty(kind string) ledger.Party {
	w.jobs++
	id := fmt.Sprint(kind, "-", w.jobs)
	turn := precedence.Turn{Run: id, Realm: cmp.Or(w.realm, id), RunStarted: at(0).Add(time.Duration(w.jobs) * time.Minute)}
	return ledger.Party{Turn: turn, Now: turn.RunStarted.Add(time.Hour)}
}

func (w *world) die() { w.dead = w.top.core.Result == nil }

// holdsLock reports whether another job might have to wait for the run, which a job that takes no time cannot.
func (w *world) holdsLock() bool {
	for _, c := range w.clusters {
		for _, r := range c.workflows {
			if r.writing && !r.ended {
				return true
			}
		}
	}
	return false
}

func (w *world) meanwhile() {
	if w.holdsLock() {
		w.at(w.now.Add(tick), 0, w.meanwhile)
		return
	}
	if w.SharesTemporal {
		w.realm = w.party.Realm
	}
	w.checkReserved()
	w.interfered = true
	w.do(w.story, *w.Meanwhile, &w.told)
	w.realm = ""
}

func encode[T any](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

func decode[T any](data []byte) *T {
	value := new(T)
	if err := json.Unmarshal(data, value); err != nil {
		panic(err)
	}
	return value
}

// at is for what people do, which outlasts a restart.
func (w *world) at(when time.Time, rank uint64, do func()) {
	i, _ := slices.BinarySearchFunc(w.events, event{at: when, rank: rank}, func(e, added event) int {
		return cmp.Or(e.at.Compare(added.at), cmp.Compare(e.rank, added.rank), -1)
	})
	w.events = slices.Insert(w.events, i, event{when, rank, do})
}

func (w *world) later(when time.Time, rank uint64, do func()) {
	epoch := w.epoch
	w.at(when, rank, func() {
		if w.epoch == epoch {
			do()
		}
	})
}

func (w *world) delay(most int) time.Time {
	return w.now.Add(time.Duration(1+w.luck.IntN(most)) * tick)
}

func (w *world) soon(do func()) { w.later(w.delay(maxDelay), w.luck.Uint64(), do) }

// run plays the story until nothing is left to happen.
func (w *world) run() {
	for {
		for _, f := range w.flows {
			if f.changed && !w.dead {
				w.advance(f)
			}
		}
		if len(w.events) == 0 || w.top.closed || w.dead {
			return
		}
		w.require(w.tasks < 5000, "the run goes on for ever")
		for w.now = w.events[0].at; len(w.events) > 0 && w.events[0].at.Equal(w.now) && !w.dead; {
			next := w.events[0]
			w.events = w.events[1:]
			next.do()
		}
	}
}
