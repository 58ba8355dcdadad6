package notify

import (
	"fmt"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/plaintext"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// shownChanges bounds the lines about an approval.
const shownChanges = 10

func oneLine(text string, limit int) string {
	return protocol.OneLine(plaintext.Clean(text), limit)
}

// headline reads like "deploy of shop (production) has failed".
func headline(m protocol.Message) string {
	title := m.Run.Stack
	if m.Run.Environment != "" {
		title += " (" + m.Run.Environment + ")"
	}
	if m.Operation != "" {
		title = string(m.Operation) + " of " + title
	}
	if m.Mends != nil && m.Operation != api.OperationUninstall {
		title = "Mended: " + title
	}
	return oneLine(title+" "+m.Summary, 300)
}

func place(t protocol.Trouble) string { return strings.Trim(t.Cluster+":"+t.Release, ":") }

// details has a line for each distinct cause.
func details(m protocol.Message) (lines []string) {
	if m.Cause != "" && !slices.ContainsFunc(m.Troubles, func(t protocol.Trouble) bool {
		return t.Message != "" && strings.Contains(m.Cause, t.Message[:min(len(t.Message), 60)])
	}) {
		lines = append(lines, m.Cause)
	}
	releases := slices.Concat(m.Troubles, m.Changed)
	for i, t := range releases {
		alike := func(other protocol.Trouble) bool { return other.State == t.State && other.Message == t.Message }
		if slices.ContainsFunc(releases[:i], alike) {
			continue
		}
		var places []string
		for _, other := range releases {
			if alike(other) {
				places = append(places, place(other))
			}
		}
		lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s %s: %s", strings.Join(places, ", "), t.State, t.Message), ": "))
	}
	more := m.More
	if a := m.Approval; a != nil {
		for _, c := range a.Changes[:min(len(a.Changes), shownChanges)] {
			lines = append(lines, fmt.Sprintf("%s %s %s on %s %s", protocol.ActionOf(c), c.Release, protocol.ChartsOf(c), protocol.ClustersOf(c), protocol.DetailOf(c)))
		}
		more = a.More + max(len(a.Changes)-shownChanges, 0)
	}
	if more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	if m.Mends != nil {
		lines = append(lines, fmt.Sprintf("That ends the trouble which began at %s, with the run %s.", m.Mends.Since.UTC().Format("2006-01-02 15:04 UTC"), m.Mends.Run))
	}
	for i, line := range lines {
		lines[i] = oneLine(line, 1000)
	}
	return lines
}

// brief is the news on one line, for a commit's status.
func brief(m protocol.Message, limit int) string {
	text := m.Summary
	if lines := details(m); len(lines) > 0 {
		text += ": " + lines[0]
	}
	return oneLine(strings.TrimPrefix(text, "has "), limit)
}
