package report

import (
	"fmt"
	"io"
	"maps"
	"strings"
	"time"

	"github.com/helmflow/helmflow/internal/plaintext"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// ReleaseLog is a container's log, or its next part, as "helmflow logs" prints it.
type ReleaseLog struct {
	Cluster   string `json:"cluster,omitempty"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	protocol.Log
}

// LogTail shows each line once, of logs that are read again and again.
type LogTail struct {
	// last is the time of each log's last line so far, and atLast the number of lines that have it.
	last    map[string]time.Time
	atLast  map[string]int
	heading string
}

// NewLogTail returns one that has seen nothing.
func NewLogTail() *LogTail { return &LogTail{last: map[string]time.Time{}, atLast: map[string]int{}} }

// Seen returns the times from which on lines are still wanted.
func (t *LogTail) Seen() map[string]time.Time { return maps.Clone(t.last) }

// New returns what it has not seen before.
func (t *LogTail) New(findings []protocol.Finding) []ReleaseLog {
	logs := []ReleaseLog{}
	for _, f := range findings {
		for _, log := range f.Logs {
			since, skip := t.last[log.ID], t.atLast[log.ID]
			log.Cut = log.Cut && (skip == 0 || len(log.Lines) > 0 && log.Lines[0].Time.After(since))
			for ; len(log.Lines) > 0 && (log.Lines[0].Time.Before(since) || log.Lines[0].Time.Equal(since) && skip > 0); log.Lines = log.Lines[1:] {
				if log.Lines[0].Time.Equal(since) {
					skip--
				}
			}
			for _, line := range log.Lines {
				if line.Time.After(t.last[log.ID]) {
					t.last[log.ID], t.atLast[log.ID] = line.Time, 0
				}
				if line.Time.Equal(t.last[log.ID]) {
					t.atLast[log.ID]++
				}
			}
			if len(log.Lines) > 0 {
				logs = append(logs, ReleaseLog{f.Cluster, f.Namespace, f.Name, log})
			}
		}
	}
	return logs
}

// Write writes logs, each under a heading. Lines are indented, so that none can pass for one.
func (t *LogTail) Write(w io.Writer, logs []ReleaseLog) error {
	var out strings.Builder
	for _, log := range logs {
		heading := oneLine(fmt.Sprintf("%s, revision %d: %s, pod %s, container %s",
			joinSet(":", log.Cluster, log.Namespace+"/"+log.Name), log.Revision, joinSet(" ", log.Event, log.Object), log.Pod, log.Container), messageWidth)
		if heading != t.heading {
			t.heading = heading
			out.WriteString(heading + "\n")
		}
		if log.Cut {
			out.WriteString("    [this is not the whole log]\n")
		}
		for _, line := range log.Lines {
			out.WriteString(indent(plaintext.Clean(line.Text) + "\n"))
		}
	}
	return writeLog(w, out.String())
}
