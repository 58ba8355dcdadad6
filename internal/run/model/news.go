package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// causeText bounds a release's message where a run repeats it.
const causeText = 500

// begin puts an override on record, and tells the audience of the run. A restart does neither again.
func (c *Core) begin(run protocol.Run, operation api.Operation, restraint protocol.Restraint, audience *protocol.Audience, again bool) {
	if again {
		c.ToldOfPause = true
		c.tell(protocol.Journal{}) // Followers still have the headline from before the restart.
		return
	}
	status := "helmflow status " + run.ID
	first := []protocol.News{{Event: api.EventStarted, At: run.StartedAt, Summary: "has started", Next: status + " --watch"}}
	for _, order := range overrides(run, restraint) {
		c.settle(c.Take(order))
		c.Notice = ""
		first = append(first, protocol.News{
			Event: api.EventOverride, At: run.StartedAt, Summary: "overrides freezes and windows",
			Cause: protocol.InDescription(order), Next: status,
		})
	}
	if audience != nil {
		c.effects.Notify = &protocol.NotifyInput{Audience: *audience, Run: run, Operation: operation, First: first}
	}
}

// overrides returns the order that a run was started with, if any.
func overrides(run protocol.Run, restraint protocol.Restraint) []api.Order {
	if restraint.Override == nil {
		return nil
	}
	const answer = "the run goes through freezes and closed windows"
	return []api.Order{{Name: api.OrderOverride, At: run.StartedAt, Signal: *restraint.Override, Answer: answer}}
}

func notifierOf(run protocol.Run, audience *protocol.Audience) (notifier protocol.Execution) {
	if audience != nil {
		notifier.WorkflowID = protocol.NotifyWorkflowID(run.ID)
	}
	return notifier
}

func (c *Core) notify(news protocol.News) {
	news.At = c.Now
	c.send(protocol.NewsSignal.To(c.notifier, news))
}

// notifyOfPause tells once of all that has paused together, until nothing is paused any more.
func (c *Core) notifyOfPause(run protocol.Run, paused bool, why string, troubles func() ([]protocol.Trouble, int)) {
	if paused && !c.ToldOfPause {
		news := protocol.News{Event: api.EventPaused, Summary: "is paused", Cause: why, Next: "helmflow resume " + run.ID}
		news.Troubles, news.More = troubles()
		if len(news.Troubles) > 0 {
			news.Summary, news.Next = "waits for a person", lookAt(run, news.Troubles)
		}
		c.notify(news)
	}
	c.ToldOfPause = paused
}

// lookAt returns the command that shows more. Only its own machine knows a local run.
func lookAt(run protocol.Run, troubles []protocol.Trouble) string {
	if at := slices.IndexFunc(troubles, func(t protocol.Trouble) bool { return t.Address != "" }); at >= 0 {
		return "helmflow status " + troubles[at].Address
	}
	return "helmflow status " + run.ID
}

// LastNews tells how a run has ended. It takes an empty result for one that was ended from outside.
func LastNews(run protocol.Run, result protocol.Result) protocol.News {
	news := protocol.News{Last: true, Troubles: result.Troubles, More: result.More}
	news.Cause, news.Next = cmp.Or(result.Cause, result.Summary, "its workflow was terminated"), lookAt(run, result.Troubles)
	switch result.Phase {
	case api.PhaseFailed:
		news.Event, news.Summary = api.EventFailed, "has failed"
	case api.PhaseRolledBack:
		news.Event, news.Summary = api.EventRolledBack, "has failed, and was rolled back"
	case api.PhaseCancelled, api.PhaseSuperseded:
		news.Event, news.Summary = api.EventCancelled, "was "+string(result.Phase)
	case api.PhaseInterrupted, "":
		news.Event, news.Summary = api.EventInterrupted, "was interrupted, and the same command finishes it"
	default:
		if len(result.Undelivered) > 0 {
			news.Event, news.Summary, news.Cause = api.EventCancelled, "was cut short by an order", ""
			news.Troubles, news.More, news.Next = result.Undelivered, result.MoreUndelivered, lookAt(run, result.Undelivered)
			break
		}
		news.Event, news.Summary, news.Cause, news.Next = api.EventSucceeded, "has succeeded", protocol.Joined("; ", result.Summary, result.Terms), ""
		news.Changed, news.More = result.Changed, result.MoreChanged
	}
	return news
}

// clause folds a message whose lines are sentences into one line.
func clause(text string, limit int) string {
	return protocol.OneLine(strings.ReplaceAll(strings.ReplaceAll(text, ":\n", ": "), "\n", "; "), limit)
}

// termsOf says with which variables a run has gone, and who has approved it.
func termsOf(selection api.Selection, verdicts map[int]api.Order) string {
	var terms []string
	for _, name := range slices.Sorted(maps.Keys(selection.Vars)) { //workflowcheck:ignore They are sorted.
		terms = append(terms, name+"="+selection.Vars[name])
	}
	terms = []string{protocol.Labelled("with ", protocol.OneLine(strings.Join(terms, " "), causeText))}
	for _, wave := range slices.Sorted(maps.Keys(verdicts)) { //workflowcheck:ignore They are sorted.
		if verdicts[wave].Name == api.SignalApprove {
			terms = append(terms, approvedBy(verdicts[wave]))
		}
	}
	return protocol.Joined("; ", terms...)
}

// changed returns the releases that the Stack has made a revision of, or has uninstalled.
func (s *Stack) changed() (all []protocol.Trouble) {
	for _, c := range s.Children {
		if status := c.Status; status.Phase == api.PhaseDeployed || status.Phase == api.PhaseUninstalled {
			change := protocol.Trouble{Cluster: s.name, Release: c.node.ID, State: string(status.Phase), Message: status.Chart}
			if status.SourceRevision > 0 {
				change.State, change.Message = string(api.PhaseRolledBack), fmt.Sprintf("%s, as in revision %d", status.Chart, status.SourceRevision)
			}
			all = append(all, change)
		}
	}
	return all
}

// undelivered returns the releases that an order has skipped or uninstalled instead. One whose failed soak was skipped has its input.
func (s *Stack) undelivered() []protocol.Trouble {
	return filter(slices.Concat(s.troubles(api.PhaseUninstalled), s.troubles(api.PhaseSkipped)), func(t protocol.Trouble) bool {
		c := s.child(t.Release)
		if c.Status.Phase == api.PhaseSkipped {
			return c.node.Skip == nil && c.Status.Reason != api.ReasonSoak
		}
		operation := cmp.Or(c.node.Operation, s.Operation)
		return operation == api.OperationDeploy || operation == api.OperationRollback
	})
}

// noteUndelivered notes what an order has kept from getting its input.
func (r *Rollout) noteUndelivered(some []protocol.Trouble, more int) {
	few, cut := protocol.FewTroubles(slices.Concat(r.Undelivered, some))
	r.Undelivered, r.MoreUndelivered = few, r.MoreUndelivered+more+cut
}
