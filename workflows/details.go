package workflows

import (
	"net/url"
	"strconv"
	"strings"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/markdown"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const releaseSignals = "- `cancel` stops the work\n" +
	"- `force-remediate` takes over a lock, cuts a backoff short or ends a pause\n" +
	"- `force-remediate` with `{\"action\": \"retry\"}`, or `rollback`, `uninstall`, `skip`, `extend`\n"

// signalsHelp teaches a run's orders only without a payload: the UI's form shows its last one when it is opened again, and sends none.
func signalsHelp(kinds []model.OrderKind, part string) (help string) {
	for _, kind := range kinds {
		help += "- `" + kind.Name + "` " + kind.Help + "\n"
	}
	return help + "- for one " + part + ", follow its link above: there a signal with no data means that one alone\n"
}

// page is what the Web UI shows as a workflow's current details.
type page struct {
	headline, notice string
	columns          []string
	rows             [][]string
	// links has, by row, the page that its name leads to, and linked is the column of that name.
	links  map[int]string
	linked int
	// more counts the rows that were left out.
	more int
	// approval is what a wave asks for, and record has the last few orders.
	approval *api.Approval
	record   []protocol.Entered
	signals  string
	ended    bool
}

func (p page) markdown() string {
	var out strings.Builder
	out.WriteString("**" + escape(p.headline) + "**\n\n")
	if p.notice != "" {
		out.WriteString(escape(p.notice) + "\n\n")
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
	if len(p.record) > 0 {
		orders := page{columns: []string{"Time", "Order", "By", "Reason", "Answer"}}
		for _, entered := range p.record {
			o := entered.Order
			orders.rows = append(orders.rows, []string{o.At.UTC().Format("2006-01-02 " + model.ClockTime), protocol.Deed(o), o.By, o.Reason, protocol.AnswerOf(o)})
		}
		out.WriteString("\n**Last orders**\n\n" + orders.table())
	}
	if !p.ended {
		out.WriteString("\n**Signals**, under More Actions; each also takes `reason` and `by`\n\n" + p.signals)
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
