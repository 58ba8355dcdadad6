package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/plaintext"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// nameWidth fits the longest namespace and release name that Kubernetes and Helm allow.
	nameWidth = 120
	// messageWidth bounds a message that is shown on one line.
	messageWidth = 500
)

// byUrgency lists the phases, those that most need a person's attention first.
var byUrgency = []api.Phase{
	api.PhaseFailed, api.PhaseRolledBack, api.PhaseInterrupted, api.PhasePaused, api.PhaseProgressing, api.PhaseWaiting,
	api.PhaseCancelled, api.PhaseSuperseded, api.PhaseBlocked,
	api.PhaseDeployed, api.PhaseUninstalled, api.PhaseSkipped, api.PhaseUnchanged,
}

// urgency is lower for what matters more. A newer worker's unknown phase comes first.
func urgency(phase api.Phase) int { return slices.Index(byUrgency, phase) }

// queued reports whether a release only waits for its turn.
func queued(r *api.ReleaseStatus) bool {
	return r.Phase == "" || r.Phase == api.PhaseWaiting && r.StartedAt.IsZero()
}

// mostUrgent picks at most limit releases, and keeps their order.
func mostUrgent(releases []api.ReleaseStatus, limit int) (picked, rest []*api.ReleaseStatus) {
	ranks := make([]int, len(releases))
	order := make([]int, len(releases))
	for i := range releases {
		order[i], ranks[i] = i, 2*urgency(releases[i].Phase)
		if queued(&releases[i]) {
			ranks[i] = 2*urgency(api.PhaseBlocked) + 1
		}
	}
	if limit = max(limit, 0); len(order) > limit {
		slices.SortFunc(order, func(a, b int) int { return cmp.Or(ranks[a]-ranks[b], a-b) })
		slices.Sort(order[:limit])
	}
	all := make([]*api.ReleaseStatus, len(order))
	for place, i := range order {
		all[place] = &releases[i]
	}
	limit = min(limit, len(all))
	return all[:limit], all[limit:]
}

func pointers(releases []api.ReleaseStatus) []*api.ReleaseStatus {
	all, _ := mostUrgent(releases, len(releases))
	return all
}

// tally reads like "2 failed, 48 deployed".
func tally(releases []*api.ReleaseStatus) string {
	counts := map[api.Phase]int{}
	for _, r := range releases {
		counts[cmp.Or(r.Phase, api.PhaseWaiting)]++
	}
	var parts []string
	for _, phase := range slices.SortedFunc(maps.Keys(counts), func(a, b api.Phase) int { return cmp.Or(urgency(a)-urgency(b), cmp.Compare(a, b)) }) {
		parts = append(parts, fmt.Sprint(counts[phase], " ", phaseName(phase)))
	}
	return cmp.Or(strings.Join(parts, ", "), "no releases")
}

func phaseName(phase api.Phase) string { return oneLine(string(cmp.Or(phase, api.PhaseWaiting)), 20) }

// releaseName is NAMESPACE/NAME, after the cluster if the run has several.
func releaseName(run *api.RunStatus, r *api.ReleaseStatus) string {
	if r.Cluster == "" || r.Cluster == run.Cluster {
		return oneLine(r.ID(), nameWidth)
	}
	return oneLine(r.Cluster, nameWidth) + ":" + oneLine(r.ID(), nameWidth)
}

// title reads like "deploy shop (production) on eu".
func title(run *api.RunStatus) string {
	text := string(run.Operation) + " " + run.Stack
	if run.Environment != "" {
		text += " (" + run.Environment + ")"
	}
	if run.Cluster != "" {
		text += " on " + run.Cluster
	}
	return cmp.Or(oneLine(text, messageWidth), "run")
}

// outcome reads like "failed in 12s: 1 failed, 2 deployed".
func outcome(run *api.RunStatus, now time.Time) string {
	text, preposition := phaseName(run.Phase), " for "
	if run.Phase.Final() {
		preposition = " in "
	}
	if took := span(run.Phase, run.StartedAt, run.FinishedAt, now); took != "" {
		text += preposition + took
	}
	if len(run.Releases) == 0 {
		return text
	}
	if text += ": " + tally(pointers(run.Releases)); run.Operation == api.OperationRollback {
		return strings.ReplaceAll(text, string(api.PhaseDeployed), "taken back")
	}
	return text
}

// elapsed is how long something took, or has taken so far, if that is known.
func elapsed(phase api.Phase, start, finish, now time.Time) (time.Duration, bool) {
	if finish.IsZero() && !phase.Final() {
		finish = now
	}
	if start.IsZero() || finish.IsZero() {
		return 0, false
	}
	// A worker's clock may be ahead of ours.
	return max(finish.Sub(start), 0), true
}

func span(phase api.Phase, start, finish, now time.Time) string {
	if d, known := elapsed(phase, start, finish, now); known {
		return duration(d)
	}
	return ""
}

func releaseSpan(r *api.ReleaseStatus, now time.Time) string {
	return span(r.Phase, r.StartedAt, r.FinishedAt, now)
}

func duration(d time.Duration) string {
	switch s := int(d.Seconds()); {
	case s < 10:
		return fmt.Sprintf("%.1fs", d.Truncate(100*time.Millisecond).Seconds())
	case s < 60:
		return fmt.Sprintf("%ds", s)
	case s < 3600:
		return fmt.Sprintf("%dm%02ds", s/60, s%60)
	default:
		return fmt.Sprintf("%dh%02dm", s/3600, s/60%60)
	}
}

func revision(r *api.ReleaseStatus) string {
	if r.Revision == 0 {
		return ""
	}
	return strconv.Itoa(r.Revision)
}

var reasonWords = map[api.Reason]string{
	api.ReasonChart: "chart unusable", api.ReasonValues: "bad values", api.ReasonRender: "does not render", api.ReasonOwner: "wrong owner", api.ReasonConflict: "field conflict",
	api.ReasonMissing: "not found", api.ReasonRefused: "refused by the cluster", api.ReasonNotReady: "not ready",
	api.ReasonNotGone: "not gone", api.ReasonEarlierHook: "an earlier hook still runs", api.ReasonAccess: "no access",
	api.ReasonSoak: "soak failed", api.ReasonRejected: "rejected before", api.ReasonHeld: "held",
}

// lead is what comes before a release's message: the kind of its failure, or else its step, which for a hook or a test names it.
// The lock is never why a release fails: that step is only the first to read anything.
func lead(r *api.ReleaseStatus) string {
	if r.Phase == api.PhaseFailed && r.Step == protocol.AcquireLock.Name {
		return reasonWords[r.Reason]
	}
	return cmp.Or(reasonWords[r.Reason], r.Step)
}

// detail says on one line what a release does and waits for, or how it ended.
func detail(r *api.ReleaseStatus) string {
	if !r.Phase.Succeeded() {
		return oneLine(joinSet(": ", lead(r), r.Message), messageWidth)
	}
	made := ""
	if r.Revision > 0 {
		made = "revision " + revision(r)
	}
	return oneLine(joinSet(", ", made, r.Chart, r.Message), messageWidth)
}

// joinSet joins the parts that are not empty.
func joinSet(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

// problem is one cause, with all the releases that it has hit.
type problem struct {
	phase         api.Phase
	lead, message string
	releases      []string
}

// problems groups the releases that have not succeeded, the most urgent first.
func problems(run *api.RunStatus) []*problem {
	var list []*problem
	groups := map[[3]string]*problem{}
	for _, r := range pointers(run.Releases) {
		if r.Phase.Succeeded() || queued(r) || !r.Phase.Final() && r.Message == "" {
			continue
		}
		key := [3]string{string(r.Phase), lead(r), r.Message}
		if groups[key] == nil {
			groups[key] = &problem{phase: r.Phase, lead: lead(r), message: fullText(r.Message)}
			list = append(list, groups[key])
		}
		groups[key].releases = append(groups[key].releases, releaseName(run, r))
	}
	slices.SortStableFunc(list, func(a, b *problem) int { return urgency(a.phase) - urgency(b.phase) })
	return list
}

func fullText(message string) string {
	return strings.TrimRight(strings.TrimLeft(plaintext.Clean(message), "\n"), " \t\n")
}

// heading reads like "shop/api, shop/web: failed (not ready)".
func (p *problem) heading() string {
	text := p.names() + ": " + phaseName(p.phase)
	if lead := oneLine(p.lead, nameWidth); lead != "" {
		text += " (" + lead + ")"
	}
	return text
}

func (p *problem) names() string {
	const named = 10
	text := strings.Join(p.releases[:min(named, len(p.releases))], ", ")
	if len(p.releases) > named {
		text += fmt.Sprintf(" and %d more", len(p.releases)-named)
	}
	return text
}

// failedAlone reports whether a run went wrong in a way that none of its releases shows.
func failedAlone(run *api.RunStatus) bool {
	return run.Phase.ExitCode() != 0 && !slices.ContainsFunc(run.Releases, func(r api.ReleaseStatus) bool {
		return r.Phase.ExitCode() != 0 && r.Phase != api.PhaseBlocked
	})
}
