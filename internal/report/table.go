package report

import (
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"
)

// table holds clean one-line cells. Its first row is the head.
type table [][]string

// compact drops the columns that have nothing but a head.
func (t table) compact() table {
	out := make(table, len(t))
	for column := range t[0] {
		used := false
		for _, row := range t[1:] {
			used = used || row[column] != ""
		}
		for i := 0; used && i < len(t); i++ {
			out[i] = append(out[i], t[i][column])
		}
	}
	return out
}

// text aligns by cells on a terminal, which text/tabwriter does not do for wide characters.
const (
	// tableWidth is that of the narrowest terminal.
	tableWidth = 80
	gap        = "  "
	margin     = "    "
)

// text aligns by cells on a terminal, which text/tabwriter does not do for wide characters. The columns that do not
// fit follow each row on lines of their own.
func (t table) text() string {
	if len(t) < 2 {
		return ""
	}
	t = t.compact()
	widths, used := t.fitting()
	var out strings.Builder
	for i, row := range t {
		line := ""
		for column, width := range widths {
			line += runewidth.FillRight(row[column], width) + gap
		}
		rest, heads := row[len(widths):], t[0][len(widths):]
		if len(rest) == 1 && used+runewidth.StringWidth(rest[0]) <= tableWidth && used+len(heads[0]) <= tableWidth {
			line, rest = line+rest[0], nil
		}
		out.WriteString(strings.TrimRight(line, " ") + "\n")
		if i > 0 {
			out.WriteString(overflow(heads, rest))
		}
	}
	return out.String()
}

// fitting returns the widths of the first columns, as far as they fit, and the room that they take with their gaps.
func (t table) fitting() (widths []int, used int) {
	for column := range t[0] {
		width := 0
		for _, row := range t {
			width = max(width, runewidth.StringWidth(row[column]))
		}
		if column > 0 && used+width > tableWidth {
			break
		}
		widths, used = append(widths, width), used+width+len(gap)
	}
	return widths, used
}

// prose are the columns whose cells speak for themselves.
var prose = []string{"DETAIL", "DESCRIPTION", "NOTE"}

// overflow breaks lines between clauses where it can, and never within a command.
func overflow(heads, cells []string) string {
	var clauses, lines []string
	for i, cell := range cells {
		if cell != "" && !slices.Contains(prose, heads[i]) {
			cell = strings.ToLower(heads[i]) + " " + cell
		}
		if cell != "" {
			clauses = append(clauses, strings.Split(cell, "; ")...)
		}
	}
	const room = tableWidth - len(margin) - len(";")
	for _, clause := range clauses {
		last := len(lines) - 1
		if last >= 0 && runewidth.StringWidth(lines[last]+"; "+clause) <= room && !strings.Contains(lines[last], command) {
			lines[last] += "; " + clause
			continue
		}
		lead, rest, advises := strings.Cut(clause, command)
		if advises && runewidth.StringWidth(clause) > room {
			clause = strings.TrimSpace(lead)
		} else {
			advises = false
		}
		lines = append(lines, wrap(clause, room)...)
		if advises {
			lines = append(lines, command+rest)
		}
	}
	return indent(strings.Join(lines, "\n"))
}

const command = "helmflow "

// wrap breaks text at spaces. A word that is longer than a line stays whole.
func wrap(text string, width int) (lines []string) {
	for _, word := range strings.Fields(text) {
		if last := len(lines) - 1; last >= 0 && runewidth.StringWidth(lines[last]+" "+word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
