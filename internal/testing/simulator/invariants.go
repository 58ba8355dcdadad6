package simulator

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// watch is what the invariants remember. It is kept apart from the model, so that it can contradict it.
type watch struct {
	// told has all that the run has journalled and signalled, with the time.
	told   []string
	news   []protocol.News
	orders []*sentOrder
	// senders counts those who have tried to give one. removed says that the run's starter has left the policy.
	senders int
	removed bool
	// obeyed has the senders of the orders that a release has carried out.
	obeyed []string
	// faulted says that a release, a soak or a person has said no.
	faulted bool
	// condemns says that a soak or a person has. knownAtStart counts the sets that were condemned before the run.
	condemns     bool
	knownAtStart int
	// interfered says that somebody else has changed a release meanwhile, and committing that the run has begun with that.
	interfered, committing bool
	// busyAt is the time of the last workflow task.
	busyAt time.Time
	// pausedAt is when the run has last been paused, unless it has been resumed. cancelledAt is the like.
	pausedAt, cancelledAt time.Time
	question              *api.Approval
	approvals             []approval
}

type sentOrder struct {
	order
	flow *flow
	// inUndoing says that it has come while the run was being taken back.
	inUndoing bool
	// answers are the entries of its workflow's journal for it.
	answers []protocol.Entered
}

// approval is one that was accepted. It has shown nothing if it was given ahead of time.
type approval struct {
	wave  int
	at    time.Time
	shown *api.Approval
}

// violation ends a story.
type violation string

// catch returns a broken invariant as an error, with all that has been told.
func catch(told *[]string, play func()) (err error) {
	defer func() {
		switch broken := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("%s\n\n%s", strings.Join(*told, "\n"), broken)
		default:
			panic(broken)
		}
	}()
	play()
	return nil
}

func (w *world) require(holds bool, format string, args ...any) {
	if !holds {
		panic(violation(fmt.Sprintf(format, args...)))
	}
}

func (w *world) note(words ...string) {
	w.told = append(w.told, w.now.Sub(at(0)).String()+" "+strings.Join(words, " "))
}

var (
	senders     = regexp.MustCompile(`the release answers (<\d+>(?: \(unverified\))?)`)
	nothingToDo = regexp.MustCompile(`wave (\d) has nothing to do`)
)

func (w *world) journalled(f *flow, entry protocol.Journal) {
	w.note("journal", f.id, string(encode(entry)))
	if found := nothingToDo.FindStringSubmatch(entry.Message); found != nil {
		w.checkNothingToDo(int(found[1][0] - '0'))
	}
	if entry.Approval != nil {
		w.question = entry.Approval
		w.callApprover(*entry.Approval)
	}
	if o := entry.Order; o != nil {
		found := senders.FindStringSubmatch(o.Answer)
		w.require(found == nil || found[1] == o.By, "the order of %s has got another's answer: %s", o.By, o.Answer)
		for _, sent := range w.orders {
			if sent.By == o.By && sent.flow == f {
				sent.answers = append(sent.answers, *o)
				w.heed(sent, *o)
			}
		}
	}
}

func (w *world) callApprover(asked api.Approval) {
	wave := w.Waves[asked.Wave-1]
	name := map[string]string{"approves": api.SignalApprove, "rejects": api.SignalReject}[wave.Approver]
	signal := api.Signal{Wave: asked.Wave, Preview: asked.Preview, Action: api.ActionUnblock}
	if name == "" {
		return
	}
	for range max(w.demanded(), 1) {
		w.at(w.now.Add(time.Duration(wave.Ponders)*tick), 0, func() { w.order(order{Name: name, Signal: signal}) })
	}
}

// heed takes note of what an order that was accepted has promised.
func (w *world) heed(sent *sentOrder, o protocol.Entered) {
	whole := !sent.Direct && sent.Release == "" && sent.Cluster == ""
	switch {
	case o.Refused:
	case o.Name == api.SignalPause && w.pausedAt.IsZero():
		w.pausedAt = w.now
	case o.Name == api.SignalResume:
		w.pausedAt = time.Time{}
	case o.Name == api.SignalCancel && whole && w.cancelledAt.IsZero():
		w.cancelledAt = w.now
	case o.Action == api.ActionRollback:
		w.faulted, w.condemns = true, true
	case strings.Contains(o.Answer, "may go on, whatever it will do"):
		w.approvals = append(w.approvals, approval{o.Wave, w.now, nil})
	case strings.Contains(o.Answer, "may go on"):
		w.approvals = append(w.approvals, approval{o.Wave, w.now, w.question})
	}
}

func (w *world) checkNothingToDo(wave int) {
	w.require(w.SkipUnchanged, "wave %d goes on without its approval", wave)
	for _, c := range w.clusters {
		if c.wave == wave && len(w.Orders) == 0 && !w.interfered && !w.condemns && c.HandedOverAt == 0 && w.stackOf(c) == nil {
			w.require(len(c.where(c.ids, w.changes)) == 0, "wave %d is said to have nothing to do, and %s has", wave, c.name)
		}
	}
	w.require(w.cancelledAt.IsZero() || w.saidBefore("has nothing to do", w.cancelledAt), "a cancelled wave has nothing to do")
}

func (w *world) saidBefore(words string, moment time.Time) bool {
	first := slices.IndexFunc(w.told, func(line string) bool { return strings.Contains(line, words) })
	return !timeOf(w.told[first]).After(moment)
}

// timeOf takes a line of what was told.
func timeOf(line string) time.Time {
	since, _ := time.ParseDuration(strings.Fields(line)[0])
	return at(0).Add(since)
}

// lag is how long an order may take to reach a rollout's Stacks, past those that are starting.
const lag = 4 * maxDelay * tick

// starting is called when a workflow decides to start a child.
func (w *world) starting(f *flow, c *cluster, start model.Start) {
	in, isRelease := start.Input.(protocol.ReleaseInput)
	if !isRelease || in.Resumed != nil {
		return
	}
	id := in.ID()
	w.require(!w.paused(), "%s starts on %s in a pause", id, c.name)
	w.require(w.cancelledAt.IsZero() || w.now.Sub(w.cancelledAt) <= lag, "%s starts on %s after a cancel", id, c.name)
	for _, sent := range w.orders {
		stops := sent.Name == api.SignalCancel || sent.Action == api.ActionSkip && sent.Release != ""
		meant := cmp.Or(sent.Cluster, c.name) == c.name && cmp.Or(sent.Release, id) == id
		if stops && meant && sent.flow == w.top && sent.inUndoing == (start.Workflow == protocol.RollbackWorkflow) {
			accepted := len(sent.answers) > 0 && !sent.answers[len(sent.answers)-1].Refused
			w.require(!accepted || w.now.Sub(at(sent.At)) <= 2*lag, "%s starts on %s against the order of %s", id, c.name, sent.By)
		}
	}
	if start.Workflow == protocol.RollbackWorkflow {
		w.undoesInTime(c)
		return
	}
	w.require(in.Exempt == w.Override, "%s may go through a freeze on %s", id, c.name)
	for _, need := range f.stack.Nodes[slices.Index(c.ids, id)].Needs {
		phase := f.stack.Releases[need].Phase
		w.require(phase.Succeeded(), "%s starts on %s, and needs one that is %s", id, c.name, phase)
	}
}

func (w *world) undoing() bool { return w.Rollout && w.top.rollout.Undoing.Policy != "" }

// paused reports whether the run has been for longer than an order takes.
func (w *world) paused() bool {
	return !w.pausedAt.IsZero() && w.now.Sub(w.pausedAt) > lag && !w.undoing()
}

func (w *world) skips() bool {
	return slices.ContainsFunc(w.orders, func(o *sentOrder) bool { return o.Action == api.ActionSkip })
}

// undoesInTime holds that a cluster which has gone down keeps no other from being undone.
func (w *world) undoesInTime(c *cluster) {
	for _, other := range w.clusters {
		waited := other.Crashes && !other.failedAt.IsZero() && w.now.Sub(other.failedAt) >= crashTime
		excused := c.Crashes && !c.failedAt.IsZero() || len(w.Orders) > 0 || w.MaxFailures > 0 || w.OnFailure == api.RolloutPause || w.epoch > 0
		w.require(!waited || excused, "%s is undone only once %s is back", c.name, other.name)
	}
}

// writes is called when a release begins a revision. It holds invariant 5.
func (w *world) writes(r *release) {
	c, id := r.cluster, r.in.ID()
	w.mayShip(c, id)
	w.require(!r.shipped || w.interfered, "%s gets a second revision on %s", id, c.name)
	w.require(w.Override || w.hold(c).Why == "", "%s is written on %s, though %s", id, c.name, w.hold(c).Why)
	w.require(!w.paused() || r.in.Resumed != nil, "%s is written on %s in a pause", id, c.name)
	// A run of another Temporal is newer if this one has looked at the cluster before, and has noted any wait.
	looked := r.me.Stamp != 0 && r.me.Stamp < r.books.Had.Stamp || r.reserved && !r.reservedLate && w.epoch == 0
	overwrites := r.had > w.number && r.hadVersion != r.version && versionOf(r.history.Newest()) != r.version
	w.require(!overwrites || !looked && !w.SharesTemporal, "%s is written on %s after a newer job has had it", id, c.name)
	lost := id == releaseID(len(w.Needs)-1) && !c.overtaken.IsZero() && w.epoch == 0
	w.require(!lost || w.now.Sub(c.overtaken) <= lag, "%s is written on %s after a newer run has had it", id, c.name)
	for _, other := range w.clusters {
		if stack := w.stackOf(other); other.wave < c.wave && stack != nil && !w.undoing() {
			w.require(stack.closed, "%s is written on %s while %s is under way", id, c.name, other.name)
		}
	}
	if w.Waves[c.wave-1].Approver != "" {
		w.require(w.approved(c, id), "%s is written on %s, which no approval has shown", c.mark(id), c.name)
	}
}

func (w *world) approved(c *cluster, id string) bool {
	return slices.ContainsFunc(w.approvals, func(a approval) bool {
		if a.wave != c.wave || a.shown == nil {
			return a.wave == c.wave
		}
		return a.shown.More > 0 || slices.ContainsFunc(a.shown.Changes, func(change api.Change) bool {
			return change.To == c.mark(id) && slices.Contains(change.Clusters, c.name)
		})
	})
}

// checkFollower compares what a workflow knows with what a follower has folded.
func (w *world) checkFollower(f *flow) {
	own, told := f.core.Progress, *w.follower.Own
	if f.cluster != "" {
		told = w.follower.Stack(f.cluster).Progress
	}
	w.require(own.Headline == told.Headline, "a follower of %s has %v for %v", f.id, told.Headline, own.Headline)
	w.require(slices.Equal(own.Clusters, told.Clusters), "a follower has %v for %v", told.Clusters, own.Clusters)
	for i := 0; !own.Undoes && i < len(own.Releases); i++ {
		have, want := told.Releases[i].Phase, own.Releases[i].Phase
		w.require(have == want || w.epoch > 0 && !want.Final(), "a follower of %s has %s %s for %s", f.id, releaseID(i), have, want)
	}
}

// checkEnd is called once nothing is left to happen.
func (w *world) checkEnd() {
	result := w.top.core.Result
	if w.dead {
		return
	} else if result == nil {
		status := w.follower.Status(nil)
		w.require(!w.pausedAt.IsZero(), "the run is stuck: %s %s", status.Phase, status.Message)
		w.require(status.Phase == api.PhasePaused, "the run waits for a person, and is %s", status.Phase)
		return
	}
	w.follower.End(*result, w.now, "")
	status := w.follower.Status(nil)
	for _, release := range status.Releases {
		w.require(release.Phase.Final(), "the run has ended, and %s is %s on %s", release.ID(), release.Phase, release.Cluster)
		cause := "the migration of " + release.ID()
		if own := w.clusters[release.Cluster]; own != nil && release.Reason == api.ReasonHook && !own.releases[release.ID()].undone {
			w.require(strings.Contains(release.Message, cause) || strings.Contains(release.Message, "refused"), "a cause is lost")
		}
	}
	w.checkNews(*result)
	w.checkAnswers()
	for _, c := range w.clusters {
		w.checkCluster(c, *result, status)
	}
}

func (w *world) checkNews(result protocol.Result) {
	count := func(is func(protocol.News) bool) int {
		return len(w.news) - len(slices.DeleteFunc(slices.Clone(w.news), is))
	}
	w.require(count(func(n protocol.News) bool { return n.Event == api.EventStarted }) == 1, "the start is not told once")
	w.require(count(func(n protocol.News) bool { return n.Last }) == 1 && w.news[len(w.news)-1].Last, "the end is not told once, and last")
	succeeded := w.news[len(w.news)-1].Event == api.EventSucceeded
	delivered := result.Phase.ExitCode() == 0 && len(result.Undelivered) == 0
	w.require(succeeded == delivered, "a run that is %s is told as %s", result.Phase, w.news[len(w.news)-1].Event)
}

func (w *world) checkAnswers() {
	for _, sent := range w.orders {
		if !slices.Contains(w.flows, sent.flow) || sent.flow.core.Result == nil {
			continue // Its workflow was restarted or terminated.
		}
		w.require(len(sent.answers) > 0 && len(sent.flow.core.Unsettled) == 0, "the order of %s has no answer", sent.By)
		last := sent.answers[len(sent.answers)-1]
		w.require(last.Answer != "" && !strings.HasPrefix(last.Answer, "the order goes to"), "the order of %s has no last answer", sent.By)
		w.require(len(sent.answers) <= 2, "the order of %s is answered %d times", sent.By, len(sent.answers))
		w.require(!last.Refused || !slices.Contains(w.obeyed, sent.By), "the order of %s is carried out, and refused: %s", sent.By, last.Answer)
	}
}

func (w *world) checkCluster(c *cluster, result protocol.Result, status api.RunStatus) {
	if result.Phase.ExitCode() == 0 && !w.skips() {
		w.checkHolds(c)
	}
	if result.Phase == api.PhaseRolledBack && w.undoing() && w.top.rollout.Undoing.Policy == api.RolloutRollback {
		w.checkUndone(c, status)
	}
	if !c.failedAt.IsZero() && w.epoch == 0 {
		w.require(result.Phase.ExitCode() != 0, "the run has succeeded, and the soak of %s has failed", c.name)
	}
}
