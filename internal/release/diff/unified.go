package diff

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
)

const (
	// maxText bounds one object's diff.
	maxText = 64 << 10
	// maxCompared bounds the lines that are matched against each other, which takes quadratic time.
	maxCompared  = 5000
	contextLines = 3
)

// unified compares two YAML documents. Each hunk is headed by the keys above its
// first change, since no file has these line numbers.
func unified(a, b []string) string {
	var out strings.Builder
	for _, hunk := range hunks(a, b) {
		first := hunk[slices.IndexFunc(hunk, func(op difflib.OpCode) bool { return op.Tag != 'e' })]
		if len(a) > 0 && len(b) > 0 {
			above := a[:min(first.I1+1, len(a))]
			if first.Tag == 'i' {
				above = b[:first.J1+1]
			}
			fmt.Fprintf(&out, "@@ %s @@\n", heading(above))
		}
		for _, op := range hunk {
			if op.Tag == 'e' {
				writeLines(&out, " ", a[op.I1:op.I2])
			} else {
				writeLines(&out, "-", a[op.I1:op.I2])
				writeLines(&out, "+", b[op.J1:op.J2])
			}
		}
	}
	text := out.String()
	if len(text) > maxText {
		cut := strings.LastIndexByte(text[:maxText], '\n') + 1
		text = text[:cut] + fmt.Sprintf("@@ %d more lines @@\n", strings.Count(text[cut:], "\n"))
	}
	return text
}

// hunks leaves the equal ends out of the matching, so that a small change to a huge object is quick.
func hunks(a, b []string) [][]difflib.OpCode {
	if slices.Equal(a, b) {
		return nil
	}
	head, tail := 0, 0
	for head < min(len(a), len(b)) && a[head] == b[head] {
		head++
	}
	for head+tail < min(len(a), len(b)) && a[len(a)-1-tail] == b[len(b)-1-tail] {
		tail++
	}
	if len(a)+len(b)-2*(head+tail) > 2*maxCompared {
		return [][]difflib.OpCode{{{Tag: 'r', I1: head, I2: len(a) - tail, J1: head, J2: len(b) - tail}}}
	}
	head, tail = max(head-contextLines, 0), max(tail-contextLines, 0)
	groups := difflib.NewMatcher(a[head:len(a)-tail], b[head:len(b)-tail]).GetGroupedOpCodes(contextLines)
	for _, group := range groups {
		for i, op := range group {
			group[i] = difflib.OpCode{Tag: op.Tag, I1: op.I1 + head, I2: op.I2 + head, J1: op.J1 + head, J2: op.J2 + head}
		}
	}
	return groups
}

func writeLines(out *strings.Builder, sign string, lines []string) {
	for _, line := range lines {
		out.WriteString(sign + line)
	}
}

// heading joins the keys that the last of the lines stands under.
func heading(lines []string) string {
	const deeperThanAll = 1 << 30
	var keys []string
	depth := deeperThanAll
	for _, line := range slices.Backward(lines) {
		text := strings.TrimLeft(line, " -")
		if indent := len(line) - len(text); indent < depth && text != "\n" {
			if key, _, _ := strings.Cut(strings.TrimSpace(text), ":"); depth != deeperThanAll {
				keys = append(keys, key)
			}
			depth = indent
		}
	}
	if slices.Reverse(keys); len(keys) == 0 {
		return "top level"
	}
	return strings.Join(keys, ".")
}
