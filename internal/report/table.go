package report

import (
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
func (t table) text() string {
	if len(t) < 2 {
		return ""
	}
	t = t.compact()
	widths := make([]int, len(t[0]))
	for _, row := range t {
		for column, cell := range row {
			widths[column] = max(widths[column], runewidth.StringWidth(cell))
		}
	}
	var out strings.Builder
	for _, row := range t {
		for column := range len(row) - 1 {
			row[column] = runewidth.FillRight(row[column], widths[column])
		}
		out.WriteString(strings.TrimRight(strings.Join(row, "  "), " ") + "\n")
	}
	return out.String()
}
