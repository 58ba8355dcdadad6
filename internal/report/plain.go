package report

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
)

const (
	reminderInterval = time.Minute
	maxReminders     = 10
	// In a larger run, the releases that wait for their turn are only counted.
	maxQueuedLines = 50
)

// subject is a release, a cluster or, when empty, the run.
type subject struct{ cluster, namespace, name string }

// printed is what the log last said of a subject.
type printed struct {
	phase         api.Phase
	step, message string
}

// plainView writes a line for each change, for a log.
type plainView struct {
	w        io.Writer
	run      api.RunStatus
	last     map[subject]printed
	reminded time.Time
	lines    strings.Builder
}

func newPlainView(w io.Writer) *plainView { return &plainView{w: w, last: map[subject]printed{}} }

func (v *plainView) update(run *api.RunStatus, now time.Time) {
	keep(&v.run, run)
	if v.reminded.IsZero() {
		v.reminded = now
	}
	// The outcome is the Summary's to tell.
	if !run.Phase.Final() && v.changed(subject{}, printed{phase: run.Phase, message: run.Message}) {
		v.line(now, title(run), phaseName(run.Phase), oneLine(run.Message, messageWidth))
	}
	for _, c := range run.Clusters {
		if v.changed(subject{cluster: c.Name}, printed{phase: c.Phase, message: c.Message}) {
			v.line(now, clusterName(c), phaseName(c.Phase), oneLine(c.Message, messageWidth))
		}
	}
	for i := range run.Releases {
		r := &run.Releases[i]
		if queued(r) && (r.Message == "" || len(run.Releases) > maxQueuedLines) {
			continue
		}
		if !v.changed(subject{r.Cluster, r.Namespace, r.Name}, printed{r.Phase, r.Step, r.Message}) {
			continue
		}
		state := phaseName(r.Phase)
		if r.Phase.Final() {
			state = joinSet(" in ", state, releaseSpan(r, now))
		}
		v.line(now, releaseName(run, r), state, detail(r))
	}
	v.flush()
}

func clusterName(c api.ClusterStatus) string {
	return fmt.Sprintf("cluster %s (wave %d)", oneLine(c.Name, nameWidth), c.Wave)
}

func (v *plainView) changed(s subject, now printed) bool {
	if before, seen := v.last[s]; seen && before == now {
		return false
	}
	v.last[s] = now
	return true
}

// tick reminds of what still waits. That also keeps CI from ending a silent job.
func (v *plainView) tick(now time.Time) {
	if v.reminded.IsZero() || v.run.Phase.Final() || now.Sub(v.reminded) < reminderInterval {
		return
	}
	v.reminded = now
	v.line(now, title(&v.run), "still "+outcome(&v.run, now), oneLine(v.run.Message, messageWidth))
	reminders := 0
	for _, r := range pointers(v.run.Releases) {
		if reminders < maxReminders && !r.Phase.Final() && !queued(r) {
			reminders++
			v.line(now, releaseName(&v.run, r), joinSet(" after ", "still "+phaseName(r.Phase), releaseSpan(r, now)), detail(r))
		}
	}
	v.flush()
}

func (v *plainView) note(text string, now time.Time) {
	for line := range strings.SplitSeq(text, "\n") {
		v.line(now, line, "", "")
	}
	v.flush()
}

func (v *plainView) close() {}

func (v *plainView) line(now time.Time, who, state, detail string) {
	if strings.HasPrefix(detail, state+" for ") {
		state = "" // "waiting for db" says it already.
	}
	v.lines.WriteString(now.Format(time.TimeOnly) + " " + joinSet(": ", who, state, detail) + "\n")
}

func (v *plainView) flush() {
	if v.lines.Len() > 0 {
		_ = writeLog(v.w, v.lines.String())
		v.lines.Reset()
	}
}
