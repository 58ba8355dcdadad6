package workflows

import (
	"strconv"
	"strings"
	"unicode"

	"github.com/helmflow/helmflow/api"
)

const (
	releaseSignals = "- `cancel` stops the work\n" +
		"- `force-remediate` takes over a lock, cuts a backoff short or ends a pause\n" +
		"- `force-remediate` with `{\"action\": \"retry\"}`, or `rollback`, `uninstall`, `skip`, `extend`\n"
	stackSignals = "- `cancel` stops the run, or with `{\"release\": \"NAME\"}` one release\n" +
		"- `force-remediate` takes over locks, cuts backoffs short and retries paused releases\n" +
		"- `force-remediate` with `{\"release\": \"NAME\", \"action\": \"retry\"}`, or `rollback`, `uninstall`, `skip`, `extend`\n"
	rolloutSignals = "- `approve` lets the waiting wave go on\n" + stackSignals + "- `{\"cluster\": \"NAME\"}` narrows a signal to one cluster\n"
)

// page is what the Web UI shows as a workflow's current details.
type page struct {
	headline, notice string
	origin           api.Origin
	columns          []string
	rows             [][]string
	// more counts the rows that were left out.
	more    int
	signals string
	ended   bool
}

func (p page) markdown() string {
	var out strings.Builder
	out.WriteString("**" + escape(p.headline) + "**\n\n")
	if p.notice != "" {
		out.WriteString(escape(p.notice) + "\n\n")
	}
	out.WriteString("| " + strings.Join(p.columns, " | ") + " |\n" + strings.Repeat("|---", len(p.columns)) + "|\n")
	for _, row := range p.rows {
		for _, cell := range row {
			out.WriteString("| " + escape(cell) + " ")
		}
		out.WriteString("|\n")
	}
	if p.more > 0 {
		out.WriteString("\nand " + strconv.Itoa(p.more) + " more\n")
	}
	for _, fact := range [][2]string{{"Started by", p.origin.Actor}, {"Commit", p.origin.Commit}, {"Pipeline", p.origin.Pipeline}} {
		if fact[1] != "" {
			out.WriteString("\n" + fact[0] + " " + escape(fact[1]) + "\n")
		}
	}
	if !p.ended {
		out.WriteString("\n**Signals**, under More Actions; each also takes `reason` and `by`\n\n" + p.signals)
	}
	return out.String()
}

// escape keeps text from being read as Markdown or HTML, on one line.
func escape(text string) string {
	var out strings.Builder
	var previous rune
	for _, c := range oneLine(strings.ReplaceAll(strings.TrimSpace(text), "\n", " · "), 500) {
		switch {
		case unicode.IsControl(c):
			continue
		case strings.ContainsRune("\\`*_[]<>|~&!#$@", c), c == '-' && previous == '-': // The UI would turn --flag into a dash.
			out.WriteByte('\\')
		}
		out.WriteRune(c)
		previous = c
	}
	return out.String()
}

// beside returns what a summary adds to its activity's name, which the Web UI shows before it.
func beside(name, summary string) string {
	return strings.TrimSpace(strings.TrimPrefix(summary+" ", name+" "))
}
