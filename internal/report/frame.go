package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/plaintext"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	phaseWidth = len(api.PhaseProgressing)
	timeWidth  = len("59m59s")
	// wrappedLines bounds the lines that one release's message may add.
	wrappedLines = 3
	wrapIndent   = "    "
)

var spinner = []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")

// frame is one picture of the live view. It never exceeds its width and height.
type frame struct {
	run           *api.RunStatus
	now           time.Time
	width, height int
	colour        bool
}

func (f frame) lines() []string {
	lines := []string{f.paint("1", f.fit(title(f.run)+": "+outcome(f.run, f.now)))}
	if message := oneLine(f.run.Message, messageWidth); message != "" {
		lines = append(lines, f.wrap(message, min(wrappedLines, f.height/4))...)
	}
	lines = append(lines, f.clusters((f.height-len(lines))/3)...)
	lines = append(lines, f.releases(f.height-len(lines))...)
	for i, line := range lines {
		if safe := defuse(line); safe != line {
			lines[i] = f.fit(defuse(plaintext.Clean(line)))
		}
	}
	return lines[:min(len(lines), max(f.height, 0))]
}

func (f frame) clusters(room int) (lines []string) {
	clusters := f.run.Clusters
	if len(clusters) > room {
		clusters = slices.SortedStableFunc(slices.Values(clusters), func(a, b api.ClusterStatus) int { return urgency(a.Phase) - urgency(b.Phase) })
		clusters = clusters[:max(room-1, 0)]
	}
	for _, c := range clusters {
		text := f.mark(c.Phase) + " " + joinSet(": ", clusterName(c), phaseName(c.Phase), oneLine(c.Message, messageWidth))
		lines = append(lines, f.paint(lookOf(c.Phase).colour, f.fit(text)))
	}
	if hidden := len(f.run.Clusters) - len(clusters); hidden > 0 && room > 0 {
		lines = append(lines, f.paint(faint, f.fit(fmt.Sprintf("  … and %d more clusters", hidden))))
	}
	return lines
}

// releases gives rows to the most urgent releases, counts the others, and uses
// the rows that are left for messages that do not fit beside their release.
func (f frame) releases(room int) (lines []string) {
	rows := room
	if len(f.run.Releases) > room {
		room--
		// Where releases are left out anyway, causes matter more than a sample of the queue.
		active := 0
		for i := range f.run.Releases {
			if r := &f.run.Releases[i]; !queued(r) && urgency(r.Phase) <= urgency(api.PhaseWaiting) {
				active++
			}
		}
		rows = min(room, max(active, room-active*wrappedLines))
	}
	shown, rest := mostUrgent(f.run.Releases, rows)
	spare, names := room-len(shown), 0
	for _, r := range shown {
		names = max(names, runewidth.StringWidth(releaseName(f.run, r)))
	}
	names = min(names, max(f.width/3, f.width-60))
	for _, r := range shown {
		head := fmt.Sprintf("%s %s  %-*s %*s  ", f.mark(r.Phase), runewidth.FillRight(keepEnd(releaseName(f.run, r), names), names),
			phaseWidth, phaseName(r.Phase), timeWidth, releaseSpan(r, f.now))
		text, left := detail(r), f.width-runewidth.StringWidth(head)
		var below []string
		if runewidth.StringWidth(text) > left && spare > 0 && !r.Phase.Succeeded() && !queued(r) && r.Message != "" {
			text, below = oneLine(lead(r), nameWidth), f.wrap(oneLine(r.Message, messageWidth), min(spare, wrappedLines))
			spare -= len(below)
		}
		if text = truncate(text, left); text == "" {
			head = strings.TrimRight(head, " ")
		}
		lines = append(append(lines, f.paint(lookOf(r.Phase).colour, f.fit(head))+text), below...)
	}
	if len(rest) > 0 {
		lines = append(lines, f.paint(faint, f.fit("  … and "+tally(rest))))
	}
	return lines
}

// keepEnd shortens a name at its start, where names are most alike.
func keepEnd(name string, width int) string {
	if over := runewidth.StringWidth(name) - width; over > 0 {
		return runewidth.TruncateLeft(name, over+1, "…")
	}
	return name
}

// wrap breaks one clean line at spaces, into at most limit indented lines.
func (f frame) wrap(text string, limit int) (lines []string) {
	width := f.width - len(wrapIndent)
	hasLog := strings.Contains(text, protocol.LogHeading)
	for text != "" && len(lines) < limit && width > 1 {
		line := runewidth.Truncate(text, width, "")
		if len(lines) == limit-1 && len(lines) > 0 && hasLog {
			return append(lines, wrapIndent+keepEnd(text, width))
		} else if len(lines) == limit-1 || line == "" {
			return append(lines, wrapIndent+truncate(text, width))
		}
		if space := strings.LastIndexByte(line, ' '); space > 0 && line != text {
			line = line[:space]
		}
		lines, text = append(lines, wrapIndent+line), strings.TrimLeft(text[len(line):], " ")
	}
	return lines
}

func (f frame) mark(phase api.Phase) string {
	if phase == api.PhaseProgressing {
		return string(spinner[uint64(f.now.UnixMilli()/frameInterval.Milliseconds())%uint64(len(spinner))])
	}
	return lookOf(phase).mark
}

func (f frame) fit(line string) string { return truncate(line, f.width) }

func (f frame) paint(colour, text string) string {
	if !f.colour {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}
