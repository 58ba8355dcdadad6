package workflows

import (
	"net/url"
	"strconv"
	"strings"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/markdown"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// noticeTime is how long the answer to an order stays at the top of a page.
const noticeTime = time.Minute

// teach is one line of a page's signals, none of which needs data.
func teach(name, help string) string { return "- `" + name + "` " + help + "\n" }

func releaseSignals() string {
	help := teach(api.SignalCancel, "stops the work") + teach(api.SignalRemediate, "takes over a lock, or cuts a backoff short")
	for _, action := range actions {
		help += teach(string(action.name), action.help)
	}
	return help + teach(api.SignalResume, "goes on with a soak that has paused")
}

func runSignals(kinds []model.OrderKind, part string) (help string) {
	for _, kind := range kinds {
		if kind.Stack != nil {
			help += teach(kind.Name, kind.Help)
		}
	}
	return help + "- for one " + part + ", follow its link above, and send the signal there\n"
}

// page is what the Web UI shows as a workflow's current details.
type page struct {
	headline, notice string
	columns          []string
	rows             [][]string
	// links has, by row, the page that its name leads to, and linked is the column of that name.
	links  map[int]string
	linked int
	// undoes is the page of the deploy that this workflow takes back.
	undoes string
	// more counts the rows that were left out.
	more int
	// approval is what a wave asks for, and record has the last few orders.
	approval *api.Approval
	record   []protocol.Entered
	troubles []protocol.Trouble
	signals  string
	ended    bool
}

func (p page) markdown() string {
	var out strings.Builder
	out.WriteString("**" + escape(p.headline) + "**\n\n")
	if p.notice != "" {
		out.WriteString(escape(p.notice) + "\n\n")
	}
	if p.undoes != "" {
		out.WriteString("[The deploy that it takes back](" + p.undoes + ")\n\n")
	}
	if a := p.approval; a != nil && len(a.Changes) == 0 {
		out.WriteString("**Wave " + strconv.Itoa(a.Wave) + " has nothing to do**\n\n")
	} else if a != nil {
		changes := page{columns: []string{"Action", "Release", "Chart", "Clusters", "Detail"}, more: a.More}
		for _, c := range a.Changes {
			changes.rows = append(changes.rows, []string{protocol.ActionOf(c), c.Release, protocol.ChartsOf(c), protocol.ClustersOf(c), protocol.DetailOf(c)})
		}
		out.WriteString("**Wave " + strconv.Itoa(a.Wave) + " will do this**\n\n" + changes.table() + "\n")
	}
	out.WriteString(p.table())
	if len(p.troubles) > 0 {
		troubles := page{columns: []string{"Cluster", "Release", "Phase", "Cause"}}
		for _, t := range p.troubles {
			troubles.rows = append(troubles.rows, []string{t.Cluster, t.Release, t.State, t.Message})
		}
		out.WriteString("\n**What has gone wrong**\n\n" + troubles.table())
	}
	if len(p.record) > 0 {
		orders := page{columns: []string{"Time", "Order", "By", "Reason", "Answer"}}
		for _, entered := range p.record {
			o := entered.Order
			orders.rows = append(orders.rows, []string{o.At.UTC().Format("2006-01-02 " + model.ClockTime), protocol.Deed(o), o.By, o.Reason, protocol.AnswerOf(o)})
		}
		out.WriteString("\n**Last orders**\n\n" + orders.table())
	}
	if !p.ended {
		out.WriteString("\n**Signals**: More Actions, Send a Signal. Leave the data empty, and press R for the answer\n\n" + p.signals)
	}
	return out.String()
}

func (p page) table() string {
	var out strings.Builder
	out.WriteString("| " + strings.Join(p.columns, " | ") + " |\n" + strings.Repeat("|---", len(p.columns)) + "|\n")
	for i, row := range p.rows {
		for column, cell := range row {
			if link, ok := p.links[i]; ok && column == p.linked {
				out.WriteString("| [" + escape(cell) + "](" + link + ") ")
			} else {
				out.WriteString("| " + escape(cell) + " ")
			}
		}
		out.WriteString("|\n")
	}
	if p.more > 0 {
		out.WriteString("\nand " + strconv.Itoa(p.more) + " more\n")
	}
	return out.String()
}

// pageOf returns the link to a workflow's details. The UI draws Markdown at /render, so it is relative to the UI's root, wherever that is.
func pageOf(ctx workflow.Context, execution protocol.Execution) string {
	part := func(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
	return "namespaces/" + part(workflow.GetInfo(ctx).Namespace) + "/workflows/" + part(execution.WorkflowID) + "/" + part(execution.RunID) + "/user-metadata"
}

func escape(text string) string { return markdown.Escape(text) }
