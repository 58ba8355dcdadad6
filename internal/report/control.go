package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/hold"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Approval says what a wave would do, in whole lines.
func Approval(a *api.Approval) string {
	if a == nil {
		return ""
	} else if len(a.Changes) == 0 {
		return fmt.Sprintf("Wave %d has nothing to do.\n", a.Wave)
	}
	t := table{{"ACTION", "RELEASE", "CHART", "CLUSTERS", "DETAIL"}}
	for _, c := range a.Changes {
		row := cells(protocol.ActionOf(c), c.Release, protocol.ChartsOf(c), protocol.ClustersOf(c))
		t = append(t, append(row, oneLine(protocol.DetailOf(c), 10*messageWidth)))
	}
	text := fmt.Sprintf("Wave %d will do this:\n", a.Wave) + t.text()
	if a.More > 0 {
		text += fmt.Sprintf("… and %d more\n", a.More)
	}
	return text
}

func cells(texts ...string) []string {
	for i, text := range texts {
		texts[i] = oneLine(text, messageWidth)
	}
	return texts
}

func orderTable(orders []api.Order) table {
	t := table{{"TIME", "ORDER", "BY", "REASON", "ANSWER"}}
	for _, o := range orders {
		t = append(t, cells(o.At.Local().Format(time.DateTime), protocol.Deed(o), o.By, o.Reason, protocol.AnswerOf(o)))
	}
	return t
}

func describeFreeze(freeze protocol.Freeze) string {
	text := oneLine(hold.In(time.Local).Describe(freeze), 2*messageWidth)
	if freeze.Partial {
		return "partly " + text + "; whoever is confined to this namespace is not held until that freeze is set again"
	}
	return text
}

// frozen gathers the releases that each freeze holds.
type frozen []*problem

func (f *frozen) add(release string, freeze *protocol.Freeze) {
	if freeze == nil {
		return
	}
	message := describeFreeze(*freeze)
	i := slices.IndexFunc(*f, func(p *problem) bool { return p.message == message })
	if i < 0 {
		i, *f = len(*f), append(*f, &problem{message: message})
	}
	(*f)[i].releases = append((*f)[i].releases, release)
}

// lines read like "shop/api, shop/web: frozen by ada with no end: an incident".
func (f frozen) lines() (lines []string) {
	for _, p := range f {
		lines = append(lines, p.names()+": "+p.message)
	}
	return lines
}

// Freezes writes which releases a command has freed, which are frozen, and of which nothing is known.
func Freezes(w io.Writer, findings []protocol.Finding) error {
	var held frozen
	var unknown []*problem
	freed := &problem{}
	for _, f := range findings {
		placeOf("", f).problem(&unknown)
		if held.add(findingName(f), f.Freeze); f.Answer == protocol.AnswerUnfrozen {
			freed.releases = append(freed.releases, findingName(f))
		}
	}
	lines := held.lines()
	if len(freed.releases) > 0 {
		lines = append([]string{freed.names() + ": no longer frozen"}, lines...)
	}
	for _, p := range unknown {
		lines = append(lines, p.names()+": NOT done\n"+indent(p.message))
	}
	if lines == nil {
		lines = []string{"Nothing was frozen."}
	}
	for _, f := range findings {
		lines = append(lines, labelled("Warning: ", strings.Join(f.Warnings, "; ")))
	}
	return Lines(w, joinSet("\n", lines...))
}
