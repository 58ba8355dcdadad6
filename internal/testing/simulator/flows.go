package simulator

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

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
	if f == nil || f.closed {
		return
	}
	w.senders++
	o.By = fmt.Sprintf("<%d>", w.senders-1)
	signed, sent := w.sign(o)
	if !sent {
		return
	}
	w.happen(f, func() {
		o.By = signed.By
		w.orders = append(w.orders, &sentOrder{order: o, flow: f, inUndoing: w.Rollout && w.top.rollout.Stage == model.StageUndoing})
		f.core.Take(signed)
	})
}
