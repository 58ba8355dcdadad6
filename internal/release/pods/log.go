package pods

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/helmflow/helmflow/internal/redact"
)

const (
	// maxLines and maxBytes bound what is read of the end of one log.
	maxLines, maxBytes = 2000, 1 << 20
	// piece is what the kubelet counts as a line of a long one.
	piece = redact.Piece
	// rotationCheck is how often the kubelet looks for logs to rotate. It serves only the newest file, and does not say so.
	rotationCheck = 10 * time.Second
)

// Run is one run of a container.
type Run struct {
	Pod       *corev1.Pod
	Container string
	// Number counts from 0. Previous says that the kubelet knows it as the last one, and not as the present one.
	Number   int32
	Previous bool
	Started  time.Time
	// End is nil while it runs.
	End *corev1.ContainerStateTerminated
}

// ID is the same whenever the run is looked at.
func (r Run) ID() string { return fmt.Sprintf("%s/%s/%d", r.Pod.UID, r.Container, r.Number) }

// since returns when it has first had a Secret's content, which an init container may have left for it.
func (r Run) since() time.Time {
	since := r.Started
	for _, c := range cmp.Or(r.Pod, &corev1.Pod{}).Status.InitContainerStatuses {
		for _, run := range RunsOf(r.Pod, c) {
			if run.Started.Before(since) && !run.Started.IsZero() {
				since = run.Started
			}
		}
	}
	return since
}

// RunsOf returns those of a container whose logs a kubelet may have, the older one first.
func RunsOf(pod *corev1.Pod, c corev1.ContainerStatus) (runs []Run) {
	present := Run{Pod: pod, Container: c.Name, Number: c.RestartCount, End: c.State.Terminated}
	if last := c.LastTerminationState.Terminated; last != nil {
		runs = []Run{{pod, c.Name, c.RestartCount - 1, true, last.StartedAt.Time, last}}
	}
	switch {
	case c.State.Running != nil:
		present.Started = c.State.Running.StartedAt.Time
	case present.End != nil:
		present.Started = present.End.StartedAt.Time
	default:
		if len(runs) > 0 {
			runs[0].Number++ // The restart has yet to be counted.
		}
		return runs
	}
	return append(runs, present)
}

// Log is the end of what a run has printed. It has not been masked.
type Log struct {
	Lines []Line
	// Cut says that earlier lines may be missing.
	Cut bool
}

// Line has the time that its node gave it.
type Line struct {
	Time time.Time
	Text string
	// torn says that it may lack its beginning, or have a piece of another line.
	torn bool
}

// Quoted returns the line for masking.
func (l Line) Quoted() redact.Text {
	if l.torn {
		return redact.QuoteTorn(l.Text)
	}
	return redact.Quote(l.Text)
}

// tail keeps the end of a stream of log lines.
type tail struct {
	// asked is when the stream was opened.
	asked time.Time

	mu   sync.Mutex
	data []byte
	// overflowed says that the beginning has been dropped, and whole that the stream has come to its end.
	overflowed, whole bool
}

func (t *tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.data = append(t.data, data...); len(t.data) > 2*maxBytes {
		t.data, t.overflowed = bytes.Clone(t.data[len(t.data)-maxBytes:]), true
	}
	return len(data), nil
}

func (r *Reader) stream(ctx context.Context, run Run, follow bool, into *tail) {
	options := &corev1.PodLogOptions{
		Container: run.Container, Previous: run.Previous, Follow: follow, Timestamps: true, TailLines: new(int64(maxLines)),
	}
	stream, err := r.Cluster.Typed.CoreV1().Pods(run.Pod.Namespace).GetLogs(run.Pod.Name, options).Stream(ctx)
	if err != nil {
		return
	}
	defer func() { _ = stream.Close() }() // It was only read.
	_, err = io.Copy(into, stream)
	into.mu.Lock()
	defer into.mu.Unlock()
	into.whole = err == nil
}

// parse returns the lines so far. One with no time is the kubelet's own error, which it sends with status 200.
func (t *tail) parse(run Run) (log Log) {
	t.mu.Lock()
	defer t.mu.Unlock()
	pieces, first, torn := 0, true, false
	for text := range strings.Lines(string(t.data)) {
		text, ended := strings.CutSuffix(text, "\n")
		stamp, rest, _ := strings.Cut(text, " ")
		torn = torn || len(rest) >= piece // The container's other stream may have ended it, and its rest may be any later line.
		switch at, err := time.Parse(time.RFC3339Nano, stamp); {
		case !ended && (!t.whole || run.End == nil):
		case err == nil:
			log.Lines = append(log.Lines, Line{Time: at.UTC(), Text: rest, torn: torn})
		case first && t.overflowed:
			log.Lines = append(log.Lines, Line{Text: text})
		}
		pieces, first = pieces+1+len(text)/piece, false
	}
	if len(log.Lines) > 0 {
		// Only one who has been there from the start can tell a quiet beginning from one that was rotated away.
		late := t.asked.Sub(run.Started) > rotationCheck && log.Lines[0].Time.Sub(run.Started) > rotationCheck
		log.Cut = t.overflowed || pieces >= maxLines || late
		log.Lines[0].torn = log.Lines[0].torn || log.Cut
	}
	return log
}

// Log reads the end of a run's log. It is silent about what it cannot read, and about what could not be masked.
func (r *Reader) Log(ctx context.Context, run Run) Log {
	present := &tail{asked: time.Now()}
	r.stream(ctx, run, false, present)
	log := merged(r.followed(run), present.parse(run))
	if len(log.Lines) == 0 && run.End != nil && !run.Previous { // It may have been restarted meanwhile.
		run.Previous, present = true, &tail{asked: time.Now()}
		r.stream(ctx, run, false, present)
		log = present.parse(run)
		log.Lines = slices.DeleteFunc(log.Lines, func(line Line) bool { return line.Time.Before(run.Started) })
	}
	if len(log.Lines) == 0 {
		return Log{}
	}
	err := r.Learn(ctx, holdingsOf(run.Pod, run.since(), hasScratch(run.Pod)))
	if _, rotated := errors.AsType[RotatedError](err); rotated {
		return Log{Lines: []Line{{Time: log.Lines[len(log.Lines)-1].Time, Text: "(" + err.Error() + ")"}}}
	} else if err != nil {
		return Log{}
	}
	return log
}

// merged adds what has been followed, and has since been rotated away or deleted with its pod.
func merged(followed, present Log) Log {
	if len(present.Lines) == 0 {
		return followed
	} else if len(followed.Lines) == 0 {
		return present
	}
	older := slices.DeleteFunc(followed.Lines, func(line Line) bool { return !line.Time.Before(present.Lines[0].Time) })
	present.Cut = followed.Cut || len(older) > 0 || len(present.Lines) >= maxLines || present.Cut && present.Lines[0].Time.IsZero()
	present.Lines[0].torn = present.Lines[0].torn || present.Cut
	present.Lines = append(older, present.Lines...)
	return present
}

// quoted returns a log's last lines, each indented after a line break. It cuts no line, as it has not been masked.
func (l Log) quoted(most int) (text redact.Text) {
	const mostBytes = 16 << 10
	shown := 0
	for _, line := range slices.Backward(l.Lines) {
		if shown == most || shown > 0 && len(text)+len(line.Text) > mostBytes {
			break
		}
		text, shown = "\n  "+line.Quoted()+text, shown+1
	}
	return text
}

// Output returns the last lines that each container of some pods has logged.
func (r *Reader) Output(ctx context.Context, pods []corev1.Pod) (output redact.Text) {
	const lines = 100
	for _, pod := range pods {
		for _, c := range pod.Status.ContainerStatuses {
			if runs := RunsOf(&pod, c); len(runs) > 0 {
				if text := r.Log(ctx, runs[len(runs)-1]).quoted(lines); text != "" {
					output = redact.Join("\n", output, redact.Sprintf("pod %s, container %s:%s", pod.Name, c.Name, text))
				}
			}
		}
	}
	return output
}
