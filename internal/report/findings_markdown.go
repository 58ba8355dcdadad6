package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// maxComment is GitHub's limit in characters, of which no text has more than bytes.
	maxComment = 65536
	// commentReserve is kept for the fixed parts: headings, fences and notes of what was cut.
	commentReserve = 1024
)

// PlanMarkdown writes a plan as a pull request comment, within GitHub's size
// limit. Room goes first to the tally and the destructive deletions, and last to
// diffs; a closing note counts what was left out.
func PlanMarkdown(w io.Writer, title string, findings []protocol.Finding) error {
	return writeLog(w, reviewPlan(findings).markdown(title))
}

// PlanSummaryMarkdown is PlanMarkdown for PlanSummary.
func PlanSummaryMarkdown(w io.Writer, title string, findings []protocol.Finding) error {
	return writeLog(w, reviewPlan(findings).summary().markdown(title))
}

// DriftMarkdown is PlanMarkdown for a drift check.
func DriftMarkdown(w io.Writer, title string, findings []protocol.Finding) error {
	return writeLog(w, reviewDrift(findings).markdown(title))
}

// comment shares out the room. All text of users goes into code: GitHub finds
// mentions, references and links everywhere else, however they are escaped.
type comment struct {
	room int
	cuts []string
}

// take reports whether the piece fits, and then counts it as used.
func (c *comment) take(piece string) bool {
	if len(piece) > c.room {
		return false
	}
	c.room -= len(piece)
	return true
}

func (c *comment) cut(n int, noun string) {
	if n > 0 {
		c.cuts = append(c.cuts, countOf(n, noun))
	}
}

func (r review) markdown(title string) string {
	page := "## " + cmp.Or(codeSpan(title), r.label) + "\n\n**" + r.tally() + "**\n\n"
	c := comment{room: maxComment - commentReserve - len(page)}
	page += c.destructive(r)
	alerts := r.frozen.lines()
	for i := 0; r.brief && i < len(r.failures); i++ {
		alerts = append(alerts, "this will fail: "+r.failures[i])
	}
	for _, line := range alerts {
		if block := diffBlock(blockLines(signed{sign: "!", text: line})); c.take(block) {
			page += block
		}
	}
	page += c.overview(r.releases)
	if r.legend != "" {
		page += r.legend + "\n\n"
	}
	page += c.details(r.releases)
	if len(c.cuts) > 0 {
		page += "Left out to fit a comment: " + strings.Join(c.cuts, ", ") + ". `helmflow " + strings.ToLower(r.label) + "` prints everything.\n"
	}
	return page
}

func (c *comment) destructive(r review) string {
	if len(r.destroyed) == 0 {
		return ""
	}
	var lines []string
	for _, object := range r.destroyed {
		if line := blockLines(signed{sign: "-", text: strings.TrimPrefix(object, protocol.ChangeDelete+" ")}); c.take(line) {
			lines = append(lines, line)
		}
	}
	c.cut(len(r.destroyed)-len(lines), "destructive deletion")
	return "### ⚠ " + r.destruction() + "\n\n" + diffBlock(lines...)
}

// overview has a line for each release, in at most a third of the room.
func (c *comment) overview(releases []reviewed) string {
	share := comment{room: c.room / 3}
	lines, shown := make([]string, len(releases)), 0
	for _, i := range byConcern(releases) {
		r := releases[i]
		line := blockLines(signed{sign: lookOfAnswer(r.answer).mark, text: r.name + ": " + joinSet(", ", r.action, r.detail)})
		if share.take(line) && c.take(line) {
			lines[i] = line
			shown++
		}
	}
	c.cut(len(releases)-shown, "release")
	return diffBlock(lines...)
}

// section is one release's details. Pieces that were left out are empty.
type section struct {
	heading string
	pieces  []string
}

// slot is a diff, and the piece that it fills if there is room.
type slot struct {
	piece *string
	diff  string
}

// details gives room to every release's outline before any diff, and then to the shortest diffs.
func (c *comment) details(releases []reviewed) string {
	sections := make([]section, len(releases))
	var slots []slot
	var lostLines, lostDiffs int
	for _, i := range byConcern(releases) {
		r, s := releases[i], &sections[i]
		if r.brief() {
			continue
		}
		heading := "### " + codeSpan(r.name) + "\n\n"
		open := c.take(heading + diffBlock("\n"))
		keep := func(lines []signed) string {
			piece := blockLines(lines...)
			if open && c.take(piece) {
				return piece
			}
			lostLines += len(lines)
			return ""
		}
		s.heading, s.pieces = heading, make([]string, 2*len(r.objects)+2)
		for j := range r.remarks {
			s.pieces[0] += keep(r.remarks[j : j+1])
		}
		s.pieces[len(s.pieces)-1] = keep(r.hooks)
		for j, object := range r.objects {
			switch s.pieces[2*j+1] = keep(object.outline); {
			case len(object.diff) == 0:
			case s.pieces[2*j+1] == "":
				lostDiffs++
			default:
				slots = append(slots, slot{&s.pieces[2*j+2], blockLines(object.diff...) + "\n"})
			}
		}
	}
	c.cut(lostLines, "detail line")
	c.cut(lostDiffs+c.fill(slots), "diff")
	var out strings.Builder
	for _, s := range sections {
		if block := diffBlock(s.pieces...); block != "" {
			out.WriteString(s.heading + block)
		}
	}
	return out.String()
}

// fill returns how many diffs did not fit.
func (c *comment) fill(slots []slot) (lost int) {
	slices.SortStableFunc(slots, func(a, b slot) int { return len(a.diff) - len(b.diff) })
	for _, s := range slots {
		if c.take(s.diff) {
			*s.piece = s.diff
		} else {
			lost++
		}
	}
	return lost
}

// byConcern lists the releases' positions: errors, then warnings and destructive deletions, then by answer.
func byConcern(releases []reviewed) []int {
	order, ranks := make([]int, len(releases)), make([]int, len(releases))
	for i, r := range releases {
		order[i], ranks[i] = i, answerRank(r.answer)
		if r.alarming {
			ranks[i] = min(ranks[i], answerRank(protocol.AnswerUninstall))
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return ranks[a] - ranks[b] })
	return order
}

// blockLines starts all text in the fifth column, where no row of backticks ends
// a block. A longer fence would not do: GitHub counts only up to 255.
func blockLines(lines ...signed) string {
	var out strings.Builder
	for _, line := range lines {
		out.WriteString(defuse(strings.TrimRight(fmt.Sprintf("%-4s%s", line.sign, line.text), " ")) + "\n")
	}
	return out.String()
}

func diffBlock(pieces ...string) string {
	body := strings.Join(pieces, "")
	if body == "" {
		return ""
	}
	return "```diff\n" + strings.TrimRight(body, "\n") + "\n```\n\n"
}

// codeSpan bounds bytes as well as cells, since combining marks take none.
func codeSpan(text string) string {
	if text = oneLine(shorten(text, 4*messageWidth), messageWidth); text == "" {
		return ""
	}
	return "`" + defuse(strings.ReplaceAll(text, "`", "'")) + "`"
}
