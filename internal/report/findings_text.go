package report

import (
	"cmp"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Plan writes what a deploy would do, release by release, and closes with a
// tally and the destructive deletions. It uses colour if w is a terminal.
func Plan(w io.Writer, findings []protocol.Finding) error {
	return writeLog(w, reviewPlan(findings).text(takesColour(w)))
}

// PlanSummary is Plan with one line for each release. It closes with what is destructive, and what will fail.
func PlanSummary(w io.Writer, findings []protocol.Finding) error {
	return writeLog(w, reviewPlan(findings).summary().text(takesColour(w)))
}

// Drift writes how each release's live objects differ from its record, and who
// changed them. It uses colour if w is a terminal.
func Drift(w io.Writer, findings []protocol.Finding) error {
	return writeLog(w, reviewDrift(findings).text(takesColour(w)))
}

func takesColour(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && term.IsTerminal(int(file.Fd()))
}

func writerOf(out *strings.Builder, colour bool) func(margin string, lines ...signed) {
	return func(margin string, lines ...signed) {
		for _, line := range lines {
			// Defused here, since an escape before it would hide a command's start from writeLog.
			text := defuse(strings.TrimRight(joinSet(" ", line.sign, line.text), " "))
			out.WriteString(strings.TrimRight(margin+frame{colour: colour && line.colour != ""}.paint(line.colour, text), " ") + "\n")
		}
	}
}

func (r review) writeReleases(out *strings.Builder, colour bool) {
	write := writerOf(out, colour)
	for i, release := range r.releases {
		l := lookOfAnswer(release.answer)
		write("", signed{l.mark, release.name + ": " + joinSet(", ", release.action, release.detail), l.colour})
		write("  ", release.remarks...)
		for _, object := range release.objects {
			write("  ", object.outline...)
			write("      ", object.diff...)
		}
		write("  ", release.hooks...)
		if i == len(r.releases)-1 || !release.brief() || !r.releases[i+1].brief() {
			out.WriteString("\n")
		}
	}
}

func (r review) text(colour bool) string {
	var out strings.Builder
	write := writerOf(&out, colour)
	if r.legend != "" {
		out.WriteString(r.legend + "\n\n")
	}
	r.writeReleases(&out, colour)
	write("", signed{text: r.tally(), colour: "1"})
	for _, object := range r.destroyed {
		write("  ", signed{"-", "DESTRUCTIVE: " + object, inkAlarm})
	}
	for i := 0; r.brief && i < len(r.failures); i++ {
		write("  ", signed{"!", "this will fail: " + r.failures[i], inkRed})
	}
	for _, line := range r.frozen.lines() {
		write("  ", signed{"!", line, inkYellow})
	}
	return out.String()
}

// Release writes which stack a release belongs to, who holds its lock, and its history.
func Release(w io.Writer, finding protocol.Finding) error {
	head := "Release: " + findingName(finding) + "\n"
	if finding.Failed() {
		return writeLog(w, head+"Error:\n"+indent(fullText(finding.Error)))
	}
	holder := "free"
	if finding.LockedBy != "" {
		holder = "held by run " + oneLine(finding.LockedBy, messageWidth)
		if !finding.LockRenewed.IsZero() {
			holder += ", last alive at " + finding.LockRenewed.Local().Format(time.DateTime)
		}
	}
	head += "Stack:   " + cmp.Or(oneLine(finding.Stack, nameWidth), "none") + "\nLock:    " + holder + "\n"
	if finding.Freeze != nil {
		head += "Freeze:  " + describeFreeze(*finding.Freeze) + "\n"
	}
	var orders []api.Order
	t := table{{"REVISION", "STATUS", "CHART", "UPDATED", "RUN", "DESCRIPTION"}}
	for _, info := range finding.History {
		updated := ""
		if !info.Updated.IsZero() {
			updated = info.Updated.Local().Format(time.DateTime)
		}
		for _, order := range info.Orders {
			order.Release = "in revision " + strconv.Itoa(info.Revision)
			orders = append(orders, order)
		}
		t = append(t, []string{
			strconv.Itoa(info.Revision), oneLine(info.Status, 20), oneLine(info.Chart, nameWidth), updated,
			oneLine(info.Run, messageWidth), oneLine(info.Description, messageWidth),
		})
	}
	return writeLog(w, joinSet("\n", head, cmp.Or(t.text(), "It has no revisions.\n"), orderTable(orders).text()))
}
