package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Changes returns those that answers to protocol.QuestionHistory tell of, the newest first.
func Changes(findings []protocol.Finding) []protocol.Past {
	all := []protocol.Past{}
	for _, finding := range findings {
		for _, past := range slices.Backward(finding.Past) {
			past.Cluster, past.Release = finding.Cluster, finding.ID()
			all = append(all, past)
		}
	}
	// A freeze's row is named by its first change, where a release says more than a namespace's asterisk.
	slices.SortStableFunc(all, func(a, b protocol.Past) int {
		return cmp.Or(b.At.Compare(a.At), strings.Count(a.Release, protocol.AnyRelease)-strings.Count(b.Release, protocol.AnyRelease))
	})
	return all
}

// sharing counts the first changes that one freeze or unfreeze has made, each to another release. It is 1 for any other change.
func sharing(changes []protocol.Past) int {
	first, seen := changes[0], map[string]bool{}
	for i, past := range changes {
		place := past.Cluster + ":" + past.Release
		same := past.Operation == first.Operation && past.By == first.By && detailOf(past) == detailOf(first)
		if past.Revision > 0 || past.From > 0 || !same || seen[place] || first.At.Sub(past.At) > time.Minute {
			return max(i, 1)
		}
		seen[place] = true
	}
	return len(changes)
}

// History writes a row for each change. A freeze has one, however many releases it has covered.
func History(w io.Writer, changes []protocol.Past) error {
	t := table{{"TIME", "RELEASE", "CHANGE", "OUTCOME", "BY", "DETAIL"}}
	for len(changes) > 0 {
		past, count := changes[0], sharing(changes)
		changes = changes[count:]
		detail := detailOf(past)
		if count > 1 {
			detail = joinSet("; ", "also "+countOf(count-1, "other release"), detail)
		}
		by := past.By
		if past.OtherTool {
			by = "another tool"
		}
		row := cells(past.At.Local().Format("2006-01-02 15:04"), joinSet(":", past.Cluster, past.Release), changeOf(past), past.Outcome, by)
		t = append(t, append(row, oneLine(detail, 4*messageWidth)))
	}
	return writeLog(w, cmp.Or(t.text(), "Nothing has changed.\n"))
}

// changeOf reads like "upgrade 6 → 7".
func changeOf(past protocol.Past) string {
	number := func(revision int) string { return strings.TrimPrefix(strconv.Itoa(revision), "0") }
	return joinSet(" ", past.Operation, joinSet(" → ", number(past.From), number(past.Revision)))
}

func detailOf(past protocol.Past) string {
	said := func(what string, say protocol.Say) string {
		return what + " " + protocol.Asker(api.Signal{By: say.By, Reason: say.Reason})
	}
	var parts []string
	if past.Source > 0 {
		parts = append(parts, fmt.Sprintf("as in revision %d", past.Source))
	}
	parts = append(parts, protocol.ChartsOf(api.Change{From: past.FromChart, To: past.Chart}))
	parts = append(append(parts, protocol.ShiftsOf(past.Images, past.Vars)...), labelled("why: ", past.Reason))
	for _, approval := range past.Approvals {
		parts = append(parts, said("approved", approval))
	}
	if past.Override != nil {
		parts = append(parts, said("override", *past.Override))
	}
	return joinSet("; ", append(parts, past.Detail, labelled("commit ", fmt.Sprintf("%.12s", past.Commit)), labelled("run ", past.Run))...)
}

// RevisionDiffs writes the answers to protocol.QuestionDiff, as a plan would have.
func RevisionDiffs(w io.Writer, findings []protocol.Finding) error {
	var planned []protocol.Finding
	for _, finding := range findings {
		finding.Answer, finding.Reason = protocol.AnswerUpgrade, fmt.Sprintf("from revision %d to revision %d", finding.Revision-1, finding.Revision)
		if finding.Revision == 1 {
			finding.Answer, finding.Reason = protocol.AnswerInstall, "revision 1"
		}
		if !finding.Failed() {
			planned = append(planned, finding)
		}
	}
	var out strings.Builder
	reviewPlan(planned).writeReleases(&out, takesColour(w))
	return writeLog(w, out.String())
}
