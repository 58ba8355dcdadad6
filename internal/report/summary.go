package report

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
)

const (
	summaryRows = 200
	// blockedCauses bounds the list of blocked releases' causes: in a long chain each has its own.
	blockedCauses = 10
)

// Summary writes a table of the run's releases, then each distinct problem with its whole message, the worst last,
// and then the outcome. Beside a problem, unchanged releases are only counted. It also suits a run that is open.
func Summary(w io.Writer, run api.RunStatus) error {
	now, found := time.Now(), problems(&run)
	shown, rest := mostUrgent(run.Releases, summaryRows)
	if len(found) > 0 {
		quiet := func(r *api.ReleaseStatus) bool { return r.Phase == api.PhaseUnchanged && r.Message == "" }
		rest = append(rest, slices.DeleteFunc(slices.Clone(shown), func(r *api.ReleaseStatus) bool { return !quiet(r) })...)
		shown = slices.DeleteFunc(shown, quiet)
	}
	releases := releaseTable(&run, shown, now).text()
	if len(rest) > 0 {
		releases += "… and " + tally(rest) + " (-o json lists all)\n"
	}
	said := told(found)
	sections := []string{clusterTable(&run, &said).text(), releases, remarksText(&run), orderTable(run.Orders).text(), Approval(run.Approval)}
	var causes []string
	blocked := 0
	for _, p := range found {
		if p.phase == api.PhaseBlocked {
			if blocked++; blocked > blockedCauses {
				continue
			}
		}
		causes = append(causes, p.heading()+"\n"+indent(p.message))
	}
	slices.Reverse(causes)
	sections = append(sections, causes...)
	closing := title(&run) + ": " + outcome(&run, now) + "\n" + indent(fullText(said.without(run.Message)))
	if source := provenance(&run); source != "" {
		closing += source + "\n"
	}
	if chosen := selection(run.Selection); chosen != "" {
		closing += chosen + "\n"
	}
	return writeLog(w, joinSet("\n", append(sections, closing)...))
}

func indent(text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		out.WriteString(strings.TrimRight("    "+line, " \t\n") + "\n")
	}
	return out.String()
}

// provenance reads like "run 7, by ada, commit 1a2b, https://ci.example/7".
func provenance(run *api.RunStatus) string {
	clean := func(value string) string { return oneLine(value, messageWidth) }
	return joinSet(", ", labelled("run ", clean(run.ID)), labelled("by ", clean(run.Origin.Actor)), labelled("commit ", clean(run.Origin.Commit)), clean(run.Origin.Pipeline), labelled("why: ", clean(run.Origin.Reason)))
}

// selection reads like "selected tier=backend; from staging; with tag=1.4".
func selection(s api.Selection) string {
	return oneLine(joinSet("; ", labelled("selected ", strings.Join(s.Selectors, " or ")), labelled("from ", s.From), labelled("with ", assignments(s.Vars))), 4*messageWidth)
}

func labelled(label, value string) string {
	if value == "" {
		return ""
	}
	return label + value
}

func releaseTable(run *api.RunStatus, releases []*api.ReleaseStatus, now time.Time) table {
	t := table{{"RELEASE", "PHASE", "REVISION", "CHART", "TIME", "DETAIL"}}
	for _, r := range releases {
		// Other messages follow the table in full.
		note := lead(r)
		if r.Phase.Succeeded() || queued(r) {
			note = r.Message
		}
		t = append(t, []string{releaseName(run, r), phaseName(r.Phase), revision(r), oneLine(r.Chart, nameWidth), releaseSpan(r, now), oneLine(note, messageWidth)})
	}
	return t
}

func clusterTable(run *api.RunStatus, said *causesSaid) table {
	t := table{{"CLUSTER", "WAVE", "PHASE", "DETAIL"}}
	for _, c := range run.Clusters {
		detail := oneLine(said.without(c.Message), messageWidth)
		if c.Phase.ExitCode() == api.PhaseFailed.ExitCode() {
			said.add(detail)
		}
		t = append(t, []string{oneLine(c.Name, nameWidth), strconv.Itoa(c.Wave), phaseName(c.Phase), detail})
	}
	return t
}

// Runs writes a table with a line for each run, in the given order.
func Runs(w io.Writer, runs []api.RunStatus) error {
	if len(runs) == 0 {
		return writeLog(w, "No runs.\n")
	}
	now := time.Now()
	t := table{{"RUN", "OPERATION", "STACK", "ENVIRONMENT", "CLUSTER", "PHASE", "STARTED", "TIME", "BY", "COMMIT"}}
	for _, run := range runs {
		cluster, started := run.Cluster, ""
		if cluster == "" && len(run.Clusters) > 0 {
			cluster = fmt.Sprintf("(%d)", len(run.Clusters))
		}
		if !run.StartedAt.IsZero() {
			started = run.StartedAt.Local().Format(time.DateTime)
		}
		row := []string{
			run.ID, string(run.Operation), run.Stack, run.Environment, cluster, phaseName(run.Phase),
			started, span(run.Phase, run.StartedAt, run.FinishedAt, now), run.Origin.Actor, fmt.Sprintf("%.12s", run.Origin.Commit),
		}
		for i, cell := range row {
			row[i] = oneLine(cell, messageWidth)
		}
		t = append(t, row)
	}
	return writeLog(w, t.text())
}
