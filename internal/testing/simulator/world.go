package simulator

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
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
	watch
}

type event struct {
	at time.Time
	// rank orders those of one moment. Only signals of the same name keep their order within a workflow task.
	rank uint64
	do   func()
}

// flow is a Stack's or a Rollout's workflow.
type flow struct {
	id    string
	input []byte
	state interface {
		Open(time.Time)
		Advance(time.Time)
		Tasks() []model.Task
	}
	core    *model.Core
	stack   *model.Stack
	rollout *model.Rollout
	// cluster is empty for the topmost one.
	cluster string

	jobs                map[model.Key]*model.Job
	changed, closed     bool
	startedAt, closedAt time.Time
	// sent has when the last signal to each workflow arrives.
	sent     map[string]time.Time
	awaiters []func()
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

func (w *world) start(id, cluster string, state any) *flow {
	f := &flow{id: id, cluster: cluster, input: encode(state), changed: true, startedAt: w.now}
	f.jobs, f.sent = map[model.Key]*model.Job{}, map[string]time.Time{}
	_, isStack := state.(*model.Stack)
	f.open(f.input, isStack, w.now)
	w.flows = append(w.flows, f)
	return f
}

func (f *flow) open(input []byte, isStack bool, now time.Time) {
	if isStack {
		f.stack = decode[model.Stack](input)
		f.state, f.core = f.stack, &f.stack.Core
	} else {
		f.rollout = decode[model.Rollout](input)
		f.state, f.core = f.rollout, &f.rollout.Core
	}
	f.state.Open(now)
}

// flow returns the latest workflow with an ID, or nil.
func (w *world) flow(id string) *flow {
	for _, f := range slices.Backward(w.flows) {
		if f.id == id {
			return f
		}
	}
	return nil
}

func (w *world) happen(f *flow, event func()) {
	if f != nil && !f.closed {
		f.core.Now, f.changed = w.now, true
		event()
	}
}

// advance is one workflow task.
func (w *world) advance(f *flow) {
	f.changed, w.busyAt = false, w.now
	f.state.Advance(w.now)
	effects := f.core.Flush()
	for _, entry := range effects.Journal {
		entry = *decode[protocol.Journal](encode(entry))
		w.follower.Fold(f.cluster, entry)
		w.journalled(f, entry)
	}
	if effects.Notify != nil {
		w.news = append(w.news, effects.Notify.First...)
	}
	for _, message := range effects.Messages {
		w.send(f.sent, message)
	}
	w.checkFollower(f)

	tasks := f.state.Tasks()
	for key := range f.jobs {
		if !slices.ContainsFunc(tasks, func(task model.Task) bool { return task.Key == key }) {
			delete(f.jobs, key)
		}
	}
	for _, task := range tasks {
		if f.jobs[task.Key] == nil {
			w.begin(f, task)
		}
	}
	w.tasks++
	if w.continues && w.tasks%w.ContinueEvery == 0 {
		w.continueAsNew(f)
	}
	if f.core.Result != nil && f.closedAt.IsZero() {
		w.close(f)
	}
}

// continueAsNew keeps nothing of a state but its JSON. Each job that it starts again finds what the one before would have.
func (w *world) continueAsNew(f *flow) {
	before := f.page()
	f.open(encode(f.state), f.stack != nil, w.now)
	w.require(f.page() == before, "%s has shown %s, and after continuing as new shows %s", f.id, before, f.page())
	tasks := f.state.Tasks()
	for key := range f.jobs {
		found := slices.IndexFunc(tasks, func(task model.Task) bool { return task.Key == key })
		w.require(found >= 0, "%s has lost its task %v by continuing as new", f.id, key)
		*f.jobs[key] = tasks[found].Job()
	}
}

// page has what the Web UI and lists of runs show.
func (f *flow) page() string {
	if r := f.rollout; r != nil {
		return fmt.Sprint(r.Phase(), r.Stopping(), r.Headline, r.Clusters)
	}
	page := fmt.Sprint(f.stack.Phase(), f.stack.Stopping(), f.stack.Headline, f.stack.Tally())
	for _, c := range f.stack.WorthALook() {
		page += f.stack.Detail(c)
	}
	return page
}

// close ends a workflow once its signals have arrived.
func (w *world) close(f *flow) {
	f.closedAt = w.delay(maxDelay)
	for _, arrival := range f.sent {
		f.closedAt = slices.MaxFunc([]time.Time{f.closedAt, arrival}, time.Time.Compare)
	}
	w.later(f.closedAt, w.luck.Uint64(), func() {
		if f.changed {
			w.advance(f)
		}
		f.closed = true
		for _, awaiter := range f.awaiters {
			awaiter()
		}
	})
}

func (w *world) begin(f *flow, task model.Task) {
	job := new(task.Job())
	f.jobs[task.Key] = job
	wanted := func() bool { return f.jobs[task.Key] == job }
	w.perform(f, *job, wanted, func(out any, failure model.Ending) {
		if !wanted() {
			return
		}
		delete(f.jobs, task.Key)
		if err := json.Unmarshal(encode(out), job.Output); err != nil {
			panic(err)
		}
		w.happen(f, func() { job.End(failure) })
	})
}

// send keeps the order of one workflow's signals to another.
func (w *world) send(sent map[string]time.Time, message protocol.Outgoing) {
	id, payload := message.To.WorkflowID, encode(message.Payload)
	w.note("signal", id, message.Name, string(payload))
	if news, is := message.Payload.(protocol.News); is {
		w.news = append(w.news, news)
		return
	}
	sent[id] = slices.MaxFunc([]time.Time{sent[id], w.delay(maxDelay)}, time.Time.Compare)
	rank := (uint64(len(message.Name))<<8 + uint64(message.Name[len(message.Name)-1])) * (w.Luck | 1) * 0x9e3779b97f4a7c15
	w.later(sent[id], rank, func() {
		if release := w.release(message.To); release != nil {
			release.signal(message.Name, payload)
			return
		}
		f := w.flow(id)
		w.happen(f, func() { f.signal(message.Name, payload) })
	})
}

func (f *flow) signal(name string, payload []byte) {
	switch name {
	case string(protocol.AnswerSignal):
		f.core.Replied(*decode[protocol.Entered](payload))
	case string(protocol.OrderSignal):
		f.core.TakeRelayed(*decode[protocol.Entered](payload))
	case string(protocol.NoteSignal):
		f.stack.ChildNoted(*decode[protocol.Note](payload))
	case string(protocol.ConsentSignal):
		f.stack.Consented(*decode[protocol.Consent](payload))
	case string(protocol.ClusterSignal):
		f.rollout.ChildNoted(*decode[protocol.ClusterNote](payload))
	default:
		panic("no workflow listens for " + name)
	}
}

// order gives each its own sender, by whom its answer is known.
func (w *world) order(o order) {
	f := w.top
	if o.Direct {
		f = w.flow(protocol.ClusterWorkflowID(w.id, o.Cluster))
	}
	w.happen(f, func() {
		o.By = fmt.Sprintf("<%d>", len(w.orders))
		w.orders = append(w.orders, &sentOrder{order: o, flow: f, inUndoing: w.Rollout && w.top.rollout.Stage == model.StageUndoing})
		f.core.Take(api.Order{Name: o.Name, At: w.now, Signal: o.Signal})
	})
}

// restart does what package control does at an upgrade.
func (w *world) restart() {
	if w.top.core.Result != nil {
		return
	}
	w.note("restart")
	var again any
	if told := w.follower; w.Rollout {
		pasts := map[string][]model.Past{}
		for _, f := range w.flows[1:] {
			past := model.Past{Input: decode[model.Stack](f.input).StackInput}
			if f.closed {
				past.Result, past.EndedAt = *cmp.Or(f.core.Result, &protocol.Result{}), f.closedAt
			} else {
				past.Soaks = f.stack.Stage == model.StageSoaking
				past.Input = w.stackAgain(f, told.ReleasesOf(f.cluster, past.Input.Undo != nil), told.Stack(f.cluster).Record)
			}
			pasts[f.cluster] = append(pasts[f.cluster], past)
		}
		rollout := decode[model.Rollout](w.top.input)
		rollout.Restarted = true
		rollout.Open(w.now)
		for name, c := range w.clusters {
			if c.handedOver {
				rollout.HandedOver(protocol.HandOver{Cluster: name})
			}
		}
		rollout.Recall(told, pasts)
		again = rollout
	} else {
		again = &model.Stack{StackInput: w.stackAgain(w.top, slices.Clone(told.Own.Releases), told.Own.Record)}
	}
	for _, c := range w.clusters {
		clear(c.workflows)
	}
	w.epoch, w.flows = w.epoch+1, nil
	w.top = w.start(w.id, "", again)
}

func (w *world) stackAgain(f *flow, releases []api.ReleaseStatus, orders []protocol.Entered) protocol.StackInput {
	in := decode[model.Stack](f.input).StackInput
	in.Restart = protocol.Restart{Restarted: true, Resumed: map[string]*protocol.Resumed{}}
	for i, status := range releases {
		own := w.clusters[in.Cluster.Name].workflows[status.ID()]
		switch {
		case status.Phase.Final() || status.StartedAt.IsZero() || own == nil || own.parent != f:
		case own.status.Phase == "" && own.writing:
			in.Resumed[status.ID()] = &protocol.Resumed{Decision: &protocol.Decision{}}
		case own.status.Phase == "":
			in.Resumed[status.ID()] = &protocol.Resumed{}
		case own.status.Reason != api.ReasonHeld:
			releases[i] = own.status
		}
	}
	orders = slices.DeleteFunc(slices.Clone(orders), func(o protocol.Entered) bool { return o.At.Before(f.startedAt) })
	return (&model.Stack{StackInput: in}).Recall(releases, orders)
}
