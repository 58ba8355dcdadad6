package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func (r *Rollout) clusterTasks() (tasks []Task) {
	starting, fresh := 0, 0
	for _, m := range r.underWay() {
		switch {
		case m.State == MemberAwaitingInput:
			tasks = r.sleep(tasks, r.Run.StartedAt.Add(handOverTime))
		case m.State == MemberFindingWorker:
			tasks = append(tasks, m.task(protocol.FindWorker.Name, r.findWorker))
		case m.State == MemberRunning:
			tasks = append(tasks, m.task(protocol.AwaitStack.Name, r.awaitStack))
		case starting < startBudget || m.size > 0:
			starting += m.inputSize()
			tasks = append(tasks, m.task(StartChild.Name, r.startStack))
		}
		if m.Fresh {
			fresh++
		}
	}
	if fresh >= rampClusters {
		tasks = r.sleep(tasks, r.RampUntil)
	}
	return tasks
}

// inputSize is first asked for when a Stack gets its turn to start, and marks it as one that has.
func (m *Member) inputSize() int {
	if m.size == 0 {
		encoded, _ := json.Marshal(m.input) // It has been decoded from JSON.
		m.size = len(encoded)
	}
	return m.size
}

// HandedOver is the event of the starter's last word on a cluster that was slow to answer.
func (r *Rollout) HandedOver(sent protocol.HandOver) {
	m := r.member(sent.Cluster)
	if m == nil || !m.late() || m.State == MemberDone {
		return
	}
	m.wave.Late = filter(m.wave.Late, func(name string) bool { return name != sent.Cluster })
	if sent.GaveUp != nil {
		m.wave.Unreachable[sent.Cluster] = *sent.GaveUp
		return
	}
	delete(m.wave.Unreachable, sent.Cluster)
	m.input.Bundle, m.input.Work = sent.Bundle, sent.Work
}

// patience is how long the cluster's workers are waited for.
func (m *Member) patience() time.Duration {
	timeout := time.Minute
	for _, policy := range m.input.Policies {
		timeout = max(timeout, time.Duration(policy.WithDefaults().TransientTimeout))
	}
	return timeout
}

func (r *Rollout) findWorker(m *Member) Job {
	timeout := m.patience()
	job := newJob(protocol.FindWorker, "", protocol.None{}, func(worker protocol.Worker, failure Ending) {
		switch {
		case m.State != MemberFindingWorker:
		case failure.Phase != "":
			r.drop(m, Ending{Phase: api.PhaseInterrupted, Message: fmt.Sprint("no worker answered within ", timeout)})
		case worker.Version != protocol.Version:
			r.drop(m, Ending{Phase: api.PhaseInterrupted, Message: "its workers are of another release than the run: upgrade them"})
		default:
			r.launch(m)
		}
	})
	job.Within = timeout
	return job
}

func (r *Rollout) launch(m *Member) {
	m.State, m.Joined, m.Heard = MemberStarting, false, false
	r.move(m, api.PhaseProgressing, "")
}

func (r *Rollout) childInput(m *Member) protocol.StackInput {
	in := *m.input
	in.Version, in.Run, in.Restraint, in.Windows = protocol.Version, r.Run, r.Restraint, r.Windows
	in.Paused, in.Notes = cmp.Or(r.Paused, in.Paused), clusterNotes
	if len(r.Members) > smallRollout {
		in.Notes = fleetNotes
	}
	return in
}

// call returns what an activity on a cluster is told.
func (r *Rollout) call(m *Member) protocol.Call {
	return (&Stack{StackInput: r.childInput(m)}).batchCall()
}

func (r *Rollout) startStack(m *Member) Job {
	in, operation, summary := r.childInput(m), r.Operation, "cluster "
	if in.Undo != nil {
		operation, summary = api.OperationRollback, "undo cluster "
	}
	start := Start{
		Workflow: protocol.StackWorkflow, ID: protocol.ClusterWorkflowID(r.Run.ID, m.Status.Name),
		Input: in, Memo: in.Memo(operation), Label: "Wave", Fact: strconv.Itoa(m.Status.Wave),
	}
	return newJob(StartChild, summary+m.Status.Name, start, func(started protocol.Execution, _ Ending) {
		m.State, m.Execution, m.Joined, m.size = MemberRunning, started, started.RunID == "", 0
		if m.input.Cancel != nil {
			r.stop(m, *m.input.Cancel)
		}
	})
}

// ChildNoted is the event of a word from a Stack.
func (r *Rollout) ChildNoted(note protocol.ClusterNote) {
	m := r.member(note.Cluster)
	switch {
	case m == nil || m.State != MemberRunning && m.State != MemberStarting:
	case note.Unshown != nil:
		m.Preview = note.Unshown
	default:
		m.Heard = true
		m.Standing, m.Soaked = note.Standing, m.Soaked && !note.Standing.Soaks()
		r.Lingers = r.Lingers || note.Works || note.Standing != ""
		r.move(m, note.Standing.Phase(), note.Message)
		if note.Failure != "" && m.input.Undo == nil {
			m.Failure = protocol.OneLine(note.Failure, fleetMessage)
			r.learn(m, note.Rejects, note.Culprit)
		}
	}
}

func (r *Rollout) awaitStack(m *Member) Job {
	return newJob(protocol.AwaitStack, "of "+m.Status.Name, m.Execution.WorkflowID, func(result protocol.Result, _ Ending) {
		r.forget(m.Status.Name)
		if result.Phase == "" && m.Joined {
			r.launch(m) // That one was an earlier execution's, and has ended with it.
		} else {
			r.takeResult(m, result)
		}
	})
}

func (r *Rollout) takeResult(m *Member, result protocol.Result) {
	if result.Phase == "" {
		m.Touched = true
		r.drop(m, Ending{Phase: api.PhaseInterrupted, Message: "its workflow was terminated"})
		return
	}
	m.Touched, m.Untried, m.Undone = m.Touched || result.Touched, result.Untried, result.Undone
	r.Lingers = r.Lingers || result.Touched
	r.learn(m, result.Rejects, result.Culprit)
	if len(result.Troubles) > 0 && len(filter(r.Members, func(m *Member) bool { return m.Troubles != nil })) < protocol.MaxTroubles {
		m.Troubles, m.More = result.Troubles, result.More
	}
	changed, cut := protocol.FewTroubles(slices.Concat(r.Changed, result.Changed))
	r.Changed, r.MoreChanged = changed, r.MoreChanged+result.MoreChanged+cut
	r.noteUndelivered(result.Undelivered, result.MoreUndelivered)
	message := protocol.Joined("; ", result.Summary, result.Cause)
	if Counts(result.Phase) {
		message = cmp.Or(result.Cause, result.Summary)
	}
	r.end(m, Ending{Phase: result.Phase, Message: message})
}
