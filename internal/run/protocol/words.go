package protocol

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
)

// The words here are those that the Web UI, the terminal, records and notifications share.

// Joined joins the parts that are not empty.
func Joined(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

// Labelled puts a label before a text, unless that is empty.
func Labelled(label, text string) string {
	if text == "" {
		return ""
	}
	return label + text
}

// ChartsOf reads like "api-1.0.0 → api-1.1.0".
func ChartsOf(c api.Change) string {
	if c.From == c.To {
		return c.To
	}
	return Joined(" → ", c.From, c.To)
}

// ClustersOf reads like "eu, us and 3 more".
func ClustersOf(c api.Change) string {
	if c.MoreClusters > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(c.Clusters, ", "), c.MoreClusters)
	}
	return strings.Join(c.Clusters, ", ")
}

// DetailOf says whether a change will fail, what it destroys, and what else is to be known of it.
func DetailOf(c api.Change) string {
	return Joined("; ",
		Labelled("WILL FAIL: ", c.Fails), Labelled("DESTRUCTIVE: deletes ", strings.Join(c.Destroys, ", ")),
		Labelled("DESTRUCTIVE: recreates ", strings.Join(c.Recreates, ", ")), Labelled("NEW: ", c.Unshown), c.Frozen,
		strings.Join(ShiftsOf(c.Images, c.Vars), ", "), c.Note)
}

// ShiftsOf reads like "image shop/api 1.4 → 1.5" and "variable tag (none) → 1.5".
func ShiftsOf(images, vars []api.Shift) (lines []string) {
	for i, shift := range slices.Concat(images, vars) {
		line := "image " + shift.Name
		if i >= len(images) {
			line = "variable " + shift.Name
		}
		if shift.From+shift.To == "" {
			line = "and " + shift.Name
		} else {
			line += " " + cmp.Or(shift.From, "(none)") + " → " + Joined(" ", shift.NewName, cmp.Or(shift.To, "(none)"))
		}
		lines = append(lines, line)
	}
	return lines
}

// ActionOf stands out for a change that destroys something.
func ActionOf(c api.Change) string {
	if Destructive(c) {
		return strings.ToUpper(c.Action)
	}
	return c.Action
}

// Deed names an order with all that narrows it, as in "approve wave 2" or "extend shop/db on eu".
func Deed(o api.Order) string {
	name, wave := o.Name, ""
	if o.Name == api.SignalRemediate && o.Action != "" {
		name = string(o.Action)
	}
	if o.Wave > 0 {
		wave = fmt.Sprint("wave ", o.Wave)
	}
	return Joined(" ", name, wave, o.Release, Labelled("on ", o.Cluster))
}

// AnswerOf marks a refusal as one.
func AnswerOf(o api.Order) string {
	if o.Refused {
		return "refused: " + o.Answer
	}
	return o.Answer
}

// InDescription returns the words that a revision's description has for an order. Other orders have shaped the description already.
func InDescription(o api.Order) string {
	switch {
	case o.Name == api.SignalApprove:
		return "approved " + Asker(o.Signal)
	case o.Name == api.OrderOverride:
		return "override " + Asker(o.Signal)
	case o.Action == api.ActionExtend:
		return "extended " + Asker(o.Signal)
	}
	return ""
}

// LogHeading is the line after which a message holds a pod's log.
const LogHeading = "last log lines:"

// Excerpt shortens a message of one line to that many characters. One with a log in it keeps its
// end as well as its beginning, as a program says last why it has failed.
func Excerpt(line string, limit int) string {
	runes := []rune(line)
	if len(runes) <= limit || limit < 1 {
		return line
	}
	cause, _, hasLog := strings.Cut(line, LogHeading)
	if !hasLog {
		return string(runes[:limit-1]) + "…"
	}
	head := min(len([]rune(cause+LogHeading)), limit/2)
	return string(runes[:head]) + "…" + string(runes[len(runes)-(limit-head-1):])
}

// OneLine folds text into one line of at most limit characters.
func OneLine(text string, limit int) string {
	return Excerpt(strings.Join(strings.Fields(text), " "), limit)
}
