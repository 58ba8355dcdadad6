package model

import (
	"cmp"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Task is work that a run waits for. It is to be started when it appears, and dropped when it no longer does.
type Task struct {
	Key
	// Job is called once, when the task is started.
	Job func() Job
}

// Key tells a task from the others. Of is the position of a release or a cluster, a check's number or a sleep's end.
type Key struct {
	Name string
	Of   int
}

// Job is a call of an activity. One whose Input is a time.Time sleeps until then, one with a Start starts a child,
// and one with a protocol.SoakInput runs the workflow that takes a soak's samples.
type Job struct {
	Name string
	protocol.Policy
	// Summary is for the Web UI. Queue is empty for the workflow's own.
	Summary, Queue string
	// Output points to where the result goes.
	Input, Output any
	// End is the event of the job's end.
	End func(failure Ending)
}

// Start is the input of a job that starts a child. Its output has no run ID if another workflow has the ID.
type Start struct {
	Workflow, ID string
	Input        any
	Memo         protocol.Memo
	// Release is empty for a Stack. Label and Fact are a line of the child's page in the Web UI.
	Release     api.Release
	Label, Fact string
}

// The jobs that are no activities.
var (
	Sleep      = protocol.Activity[time.Time, protocol.None]{Name: "sleep"}
	StartChild = protocol.Activity[Start, protocol.Execution]{Name: "start child"}
	RunSoak    = protocol.Activity[protocol.SoakInput, protocol.SoakState]{Name: "run soak"}
)

func newTask(name string, job func() Job) Task { return Task{Key{Name: name}, job} }

func newJob[In, Out any](activity protocol.Activity[In, Out], summary string, in In, end func(Out, Ending)) Job {
	out := new(Out)
	return Job{
		Name: activity.Name, Policy: activity.Policy, Summary: summary, Input: in, Output: out,
		End: func(failure Ending) { end(*out, failure) },
	}
}

func sleepUntil(until time.Time) Task {
	job := func() Job { return newJob(Sleep, "", until, func(protocol.None, Ending) {}) }
	return Task{Key{Sleep.Name, int(until.UnixNano())}, job}
}

// sleep adds a task for each of the times that has yet to come.
func (c *Core) sleep(tasks []Task, times ...time.Time) []Task {
	for _, until := range times {
		if until.After(c.Now) {
			tasks = append(tasks, sleepUntil(until))
		}
	}
	return tasks
}

func (c *Child) task(name string, job func(*Child) Job) Task {
	return Task{Key{name, c.position}, func() Job { return job(c) }}
}

// task is done by the cluster's own workers.
func (m *Member) task(name string, job func(*Member) Job) Task {
	return Task{Key{name, m.position}, func() Job {
		job := job(m)
		job.Queue, job.Summary = m.input.Cluster.Queue, cmp.Or(job.Summary, "on "+m.Status.Name)
		return job
	}}
}
