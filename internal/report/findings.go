package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/internal/plaintext"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Answers that only reports know: the release has an error in place of an answer.
const (
	answerFailed      protocol.Answer = "error"
	answerUnreachable protocol.Answer = "unreachable"
	// A deploy would fail on it, or never come to it.
	answerFails   protocol.Answer = "fails"
	answerBlocked protocol.Answer = "blocked"
)

const (
	inkRed    = "31"
	inkGreen  = "32"
	inkYellow = "33"
	inkCyan   = "36"
	inkAlarm  = "1;37;41"
)

// answerLook is how an answer is drawn, and how it reads after a count.
type answerLook struct {
	answer                protocol.Answer
	mark, colour, counted string
}

// answerLooks has those first that most need a reviewer's attention.
var answerLooks = []answerLook{
	{answerFailed, "✗", inkRed, "could not be checked"},
	{answerFails, "✗", inkRed, "will fail"},
	{answerUnreachable, "✗", inkRed, "out of reach"},
	{protocol.AnswerUninstall, "-", inkRed, "to uninstall"},
	{protocol.AnswerRepair, "~", inkYellow, "to repair"},
	{protocol.AnswerRollback, "~", inkYellow, "to roll back"},
	{protocol.AnswerUpgrade, "~", inkYellow, "to upgrade"},
	{protocol.AnswerInstall, "+", inkGreen, "to install"},
	{answerBlocked, "·", inkRed, "blocked"},
	{protocol.AnswerUnverified, "?", inkCyan, "unverified"},
	{protocol.AnswerOrphan, "?", inkCyan, "orphaned"},
	{protocol.AnswerDrifted, "~", inkYellow, "drifted"},
	{protocol.AnswerCorrected, "✓", inkGreen, "corrected"},
	{protocol.AnswerSkipped, "·", faint, "skipped"},
	{protocol.AnswerNothing, "✓", faint, "unchanged"},
	{protocol.AnswerInSync, "✓", faint, "in sync"},
}

var unknownAnswer = answerLook{"", "?", inkYellow, "other"}

// answerRank is lower for what matters more. A newer worker's unknown answer comes first.
func answerRank(v protocol.Answer) int {
	return slices.IndexFunc(answerLooks, func(l answerLook) bool { return l.answer == v })
}

func lookOfAnswer(v protocol.Answer) answerLook {
	if rank := answerRank(v); rank >= 0 {
		return answerLooks[rank]
	}
	return unknownAnswer
}

// review is a plan or a drift check, in the words that all its formats share.
type review struct {
	label, legend string
	releases      []reviewed
	// destroyed has a line for each destructive change, and failures one for each that is foretold.
	destroyed, failures []string
	warnings            int
	frozen              frozen
	// brief says that the releases have no details, so that the failures are listed at the end.
	brief bool
}

// reviewed is one release. Each of its strings is one clean line.
type reviewed struct {
	answer               protocol.Answer
	name, action, detail string
	// shifts has the images and the variables that change.
	shifts string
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
				r.destroyed = append(r.destroyed, joinSet(": ", oneLine(o.Change, 20)+" "+objectName(o)+" (release "+release.name+")", oneLine(o.Note, 2*messageWidth)))
			}
			if o.Diff != "" {
				r.legend = legend
			}
			release.objects = append(release.objects, reviewObject(o))
		}
		for _, failure := range append(slices.Clip(f.Fails), f.Error) {
			if failure != "" {
				r.failures = append(r.failures, release.name+": "+oneLine(failure, 4*messageWidth))
			}
		}
		for _, doubt := range f.MayFail {
			r.failures = append(r.failures, release.name+", "+oneLine(doubt, 4*messageWidth))
		}
		r.frozen.add(release.name, f.Freeze)
		r.warnings += len(f.Warnings) + len(f.MayFail)
		r.releases = append(r.releases, release)
	}
	return r
}

func reviewRelease(f protocol.Finding) reviewed {
	r := reviewed{answer: answerOf(f), name: findingName(f), detail: chartChange(f), alarming: len(f.Warnings)+len(f.MayFail) > 0}
	r.action = oneLine(string(r.answer), 20)
	switch r.answer {
	case protocol.AnswerNothing, protocol.AnswerInSync, protocol.AnswerSkipped:
		r.action, r.detail = lookOfAnswer(r.answer).counted, joinSet(", ", r.detail, oneLine(f.Reason, messageWidth))
	case protocol.AnswerDrifted, protocol.AnswerCorrected:
		// The reason only repeats the objects.
	case protocol.AnswerOrphan:
		r.remarks = remark(" ", "", "the stack no longer lists it; a deploy with --prune removes it", "")
	default:
		r.remarks = remark(" ", "", f.Reason, "")
	}
	if r.answer == answerFails || r.answer == answerBlocked {
		r.action = joinSet(", ", oneLine(string(f.Answer), 20), lookOfAnswer(r.answer).counted)
	}
	if r.answer == answerBlocked {
		r.action += " by " + oneLine(f.BlockedBy, nameWidth)
	}
	r.remarks = append(r.remarks, remark("!", "error: ", f.Error, inkRed)...)
	for _, failure := range f.Fails {
		r.remarks = append(r.remarks, remark("!", "this will fail: ", failure, inkRed)...)
	}
	for _, doubt := range f.MayFail {
		r.remarks = append(r.remarks, remark("!", "warning: this will fail, ", doubt, inkYellow)...)
	}
	r.shifts = oneLine(strings.Join(protocol.ShiftsOf(f.Images, f.Vars), ", "), 4*messageWidth)
	if f.Answer != protocol.AnswerInstall {
		r.remarks = append(r.remarks, remark(" ", "", r.shifts, "")...)
	}
	for _, warning := range f.Warnings {
		r.remarks = append(r.remarks, remark("!", "warning: ", warning, inkYellow)...)
	}
	for _, sample := range f.Samples {
		r.remarks = append(r.remarks, remark("?", "check ", fmt.Sprintf("%s now: %s (%s)", sample.Check, sample.Verdict, sample.Text), "")...)
	}
	for _, hook := range f.Hooks {
		r.hooks = append(r.hooks, signed{">", "hook " + oneLine(hook, messageWidth), ""})
	}
	return r
}

func answerOf(f protocol.Finding) protocol.Answer {
	switch {
	case f.Unreachable:
		return answerUnreachable
	case f.Failed() && f.Answer != protocol.AnswerUnverified:
		return answerFailed
	case len(f.Fails) > 0:
		return answerFails
	case f.BlockedBy != "" && f.Answer != protocol.AnswerNothing:
		return answerBlocked
	}
	return f.Answer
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
	head.text = joinSet(": ", joinSet(" to the release ", head.text, oneLine(o.To, nameWidth)), oneLine(o.Note, 2*messageWidth))
	switch {
	case o.Destructive:
		head = signed{"-", "DESTRUCTIVE: " + head.text, inkAlarm}
	case o.Change == protocol.ChangeDelete, o.Change == protocol.ChangeMissing:
		head.sign, head.colour = "-", inkRed
	case o.Change == protocol.ChangeKeep:
		head.sign, head.colour = " ", ""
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
	for text := range strings.SplitSeq(plaintext.Clean(strings.TrimPrefix(line, model.sign)), "\n") {
		lines = append(lines, signed{model.sign, text, model.colour})
	}
	return lines
}

// brief reports whether the release's heading says all.
func (r reviewed) brief() bool { return len(r.remarks)+len(r.objects)+len(r.hooks) == 0 }

// tally reads like "Plan: 1 to upgrade, 48 unchanged; 2 warnings". It holds no text of a user's.
func (r review) tally() string {
	counts := map[answerLook]int{}
	for _, release := range r.releases {
		counts[lookOfAnswer(release.answer)]++
	}
	var parts []string
	for _, l := range append([]answerLook{unknownAnswer}, answerLooks...) {
		if counts[l] > 0 {
			parts = append(parts, fmt.Sprint(counts[l], " ", l.counted))
		}
	}
	return r.label + ": " + joinSet("; ", cmp.Or(strings.Join(parts, ", "), "no releases"), countOf(r.warnings, "warning"), r.destruction())
}

func (r review) destruction() string {
	deletions := len(slices.DeleteFunc(slices.Clone(r.destroyed), func(line string) bool { return !strings.HasPrefix(line, protocol.ChangeDelete) }))
	return joinSet(", ", countOf(deletions, "destructive deletion"), countOf(len(r.destroyed)-deletions, "recreation"))
}

// summary leaves of each release only its line.
func (r review) summary() review {
	r.releases = slices.Clone(r.releases)
	for i, release := range r.releases {
		release.detail = joinSet("; ", release.detail, countOf(len(release.objects), "object"), countOf(len(release.hooks), "hook"))
		if release.answer != protocol.AnswerInstall {
			release.detail = joinSet("; ", release.detail, release.shifts)
		}
		release.remarks, release.objects, release.hooks = nil, nil, nil
		r.releases[i] = release
	}
	r.brief = true
	return r
}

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
