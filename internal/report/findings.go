package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/internal/protocol"
)

// Verdicts that only reports know: the release has an error in place of an answer.
const (
	verdictFailed      protocol.Verdict = "error"
	verdictUnreachable protocol.Verdict = "unreachable"
)

const (
	inkRed    = "31"
	inkGreen  = "32"
	inkYellow = "33"
	inkCyan   = "36"
	inkAlarm  = "1;37;41"
)

// verdictLook is how a verdict is drawn, and how it reads after a count.
type verdictLook struct {
	verdict               protocol.Verdict
	mark, colour, counted string
}

// verdictLooks has those first that most need a reviewer's attention.
var verdictLooks = []verdictLook{
	{verdictFailed, "✗", inkRed, "could not be checked"},
	{verdictUnreachable, "✗", inkRed, "out of reach"},
	{protocol.VerdictUninstall, "-", inkRed, "to uninstall"},
	{protocol.VerdictRepair, "~", inkYellow, "to repair"},
	{protocol.VerdictUpgrade, "~", inkYellow, "to upgrade"},
	{protocol.VerdictInstall, "+", inkGreen, "to install"},
	{protocol.VerdictUnverified, "?", inkCyan, "unverified"},
	{protocol.VerdictOrphan, "?", inkCyan, "orphaned"},
	{protocol.VerdictDrifted, "~", inkYellow, "drifted"},
	{protocol.VerdictCorrected, "✓", inkGreen, "corrected"},
	{protocol.VerdictSkipped, "·", faint, "skipped"},
	{protocol.VerdictNothing, "✓", faint, "unchanged"},
	{protocol.VerdictInSync, "✓", faint, "in sync"},
}

var unknownVerdict = verdictLook{"", "?", inkYellow, "other"}

// verdictRank is lower for what matters more. A newer worker's unknown verdict comes first.
func verdictRank(v protocol.Verdict) int {
	return slices.IndexFunc(verdictLooks, func(l verdictLook) bool { return l.verdict == v })
}

func lookOfVerdict(v protocol.Verdict) verdictLook {
	if rank := verdictRank(v); rank >= 0 {
		return verdictLooks[rank]
	}
	return unknownVerdict
}

// review is a plan or a drift check, in the words that all its formats share.
type review struct {
	label, legend string
	releases      []reviewed
	// destroyed has a line for each destructive deletion.
	destroyed []string
	warnings  int
}

// reviewed is one release. Each of its strings is one clean line.
type reviewed struct {
	verdict              protocol.Verdict
	name, action, detail string
	// remarks go above the objects, and hooks below.
	remarks, hooks []signed
	objects        []reviewedObject
	// alarming says that it has a warning or a destructive deletion.
	alarming bool
}

type reviewedObject struct{ outline, diff []signed }

// signed is a line whose sign is kept apart, since formats put it in different columns.
type signed struct{ sign, text, colour string }

func reviewPlan(findings []protocol.Finding) review { return newReview("Plan", "", findings) }

func reviewDrift(findings []protocol.Finding) review {
	return newReview("Drift", "Diffs go from live to wanted: - is what was found in the cluster, + is what the release recorded.", findings)
}

func newReview(label, legend string, findings []protocol.Finding) review {
	r := review{label: label}
	for _, f := range findings {
		release := reviewRelease(f)
		for _, o := range f.Objects {
			if o.Destructive {
				release.alarming = true
				r.destroyed = append(r.destroyed, objectName(o)+" (release "+release.name+")")
			}
			if o.Diff != "" {
				r.legend = legend
			}
			release.objects = append(release.objects, reviewObject(o))
		}
		r.warnings += len(f.Warnings)
		r.releases = append(r.releases, release)
	}
	return r
}

func reviewRelease(f protocol.Finding) reviewed {
	r := reviewed{verdict: verdictOf(f), name: findingName(f), detail: chartChange(f), alarming: len(f.Warnings) > 0}
	r.action = oneLine(string(r.verdict), 20)
	switch r.verdict {
	case protocol.VerdictNothing, protocol.VerdictInSync, protocol.VerdictSkipped:
		r.action, r.detail = lookOfVerdict(r.verdict).counted, joinSet(", ", r.detail, oneLine(f.Reason, messageWidth))
	case protocol.VerdictDrifted, protocol.VerdictCorrected:
		// The reason only repeats the objects.
	case protocol.VerdictOrphan:
		r.remarks = remark(" ", "", "the stack no longer lists it; `helmflow deploy --prune` removes it", "")
	default:
		r.remarks = remark(" ", "", f.Reason, "")
	}
	r.remarks = append(r.remarks, remark("!", "error: ", f.Error, inkRed)...)
	for _, warning := range f.Warnings {
		r.remarks = append(r.remarks, remark("!", "warning: ", warning, inkYellow)...)
	}
	for _, hook := range f.Hooks {
		r.hooks = append(r.hooks, signed{">", "hook " + oneLine(hook, messageWidth), ""})
	}
	return r
}

func verdictOf(f protocol.Finding) protocol.Verdict {
	switch {
	case f.Unreachable:
		return verdictUnreachable
	case f.Error != "" && f.Action != protocol.VerdictUnverified:
		return verdictFailed
	}
	return f.Action
}

func findingName(f protocol.Finding) string {
	return joinSet(":", oneLine(f.Cluster, nameWidth), oneLine(f.ID(), nameWidth))
}

// chartChange reads like "api-1.0.0 → api-1.1.0".
func chartChange(f protocol.Finding) string {
	from, to := oneLine(f.DeployedChart, nameWidth), oneLine(joinSet("-", f.Chart, f.ChartVersion), nameWidth)
	if from == to {
		return to
	}
	return joinSet(" → ", from, to)
}

func remark(sign, label, text, colour string) (lines []signed) {
	for line := range strings.Lines(shorten(fullText(text), maxBlock/4)) {
		lines = append(lines, signed{sign, label + strings.TrimSuffix(line, "\n"), colour})
		label = strings.Repeat(" ", len(label))
	}
	return lines
}

func objectName(o protocol.ObjectChange) string {
	return oneLine(o.Kind+" "+joinSet("/", o.Namespace, o.Name), messageWidth)
}

func reviewObject(o protocol.ObjectChange) reviewedObject {
	head := signed{"~", oneLine(o.Change, 20) + " " + objectName(o), inkYellow}
	switch {
	case o.Destructive:
		head = signed{"-", "DESTRUCTIVE: " + head.text, inkAlarm}
	case o.Change == protocol.ChangeDelete, o.Change == protocol.ChangeMissing:
		head.sign, head.colour = "-", inkRed
	case o.Change == protocol.ChangeCreate:
		head.sign, head.colour = "+", inkGreen
	}
	object := reviewedObject{outline: []signed{head}}
	for _, field := range o.Fields {
		text := joinSet(", changed by ", oneLine(field.Path, messageWidth), oneLine(field.By, nameWidth))
		object.outline = append(object.outline, signed{" ", "  " + text, ""})
	}
	for line := range strings.Lines(o.Diff) {
		object.diff = append(object.diff, diffLines(strings.TrimSuffix(line, "\n"))...)
	}
	return object
}

// diffLines repeats the sign after a line break within a value, which could else forge a line.
func diffLines(line string) (lines []signed) {
	model := signed{sign: " "}
	switch {
	case strings.HasPrefix(line, "+"):
		model = signed{sign: "+", colour: inkGreen}
	case strings.HasPrefix(line, "-"):
		model = signed{sign: "-", colour: inkRed}
	case strings.HasPrefix(line, "@@"):
		model.colour = inkCyan
	}
	for text := range strings.SplitSeq(Clean(strings.TrimPrefix(line, model.sign)), "\n") {
		lines = append(lines, signed{model.sign, text, model.colour})
	}
	return lines
}

// brief reports whether the release's heading says all.
func (r reviewed) brief() bool { return len(r.remarks)+len(r.objects)+len(r.hooks) == 0 }

// tally reads like "Plan: 1 to upgrade, 48 unchanged; 2 warnings". It holds no text of a user's.
func (r review) tally() string {
	counts := map[verdictLook]int{}
	for _, release := range r.releases {
		counts[lookOfVerdict(release.verdict)]++
	}
	var parts []string
	for _, l := range append([]verdictLook{unknownVerdict}, verdictLooks...) {
		if counts[l] > 0 {
			parts = append(parts, fmt.Sprint(counts[l], " ", l.counted))
		}
	}
	return r.label + ": " + joinSet("; ", cmp.Or(strings.Join(parts, ", "), "no releases"), countOf(r.warnings, "warning"), r.destruction())
}

func (r review) destruction() string { return countOf(len(r.destroyed), "destructive deletion") }

// countOf is empty for none.
func countOf(n int, noun string) string {
	switch n {
	case 0:
		return ""
	case 1:
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
