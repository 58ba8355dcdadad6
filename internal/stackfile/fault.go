package stackfile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	maxFaults = 1000
	// maxSuggestions bounds the time that comparing names can take.
	maxSuggestions = 100
)

// Fault is one thing wrong with a stack. File is a flag's name where a flag is
// at fault, and Line is 0 where there is none to name.
type Fault struct {
	File    string `json:"file"`
	Line    int    `json:"line,omitempty"`
	Message string `json:"message"`
}

func (f Fault) String() string {
	if f.Line == 0 {
		return f.File + ": " + f.Message
	}
	return fmt.Sprintf("%s:%d: %s", f.File, f.Line, f.Message)
}

// Printable returns the fault on one short line, with its control codes escaped.
func (f Fault) Printable() Fault { return Fault{printable(f.File), f.Line, printable(f.Message)} }

// Faults are all the faults of a stack, by file and line.
type Faults []Fault

// Error gives one fault a line.
func (f Faults) Error() string {
	lines := make([]string, len(f))
	for i, fault := range f {
		lines[i] = fault.String()
	}
	return strings.Join(lines, "\n")
}

func (l *loader) fault(at position, format string, args ...any) {
	l.report(at.source.name, at.line, fmt.Sprintf(format, args...))
}

// report drops repeats: a fault in the defaults would show in every release.
func (l *loader) report(file string, line int, message string) {
	fault := Fault{file, line, message}.Printable()
	if !l.reported[fault] && len(l.faults) <= maxFaults {
		l.reported[fault] = true
		l.faults = append(l.faults, fault)
	}
}

func (l *loader) sortedFaults() Faults {
	faults := l.faults[:min(len(l.faults), maxFaults)]
	slices.SortStableFunc(faults, func(a, b Fault) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	if len(l.faults) > maxFaults {
		faults = append(faults, Fault{File: printable(l.root.name), Message: fmt.Sprintf("stopped after %d faults: fix these to see the rest", maxFaults)})
	}
	return faults
}

func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if out.Len() > 2000 {
			return out.String() + "..."
		}
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// suggest returns "did you mean" for the nearest candidate, or else the fallback.
func (l *loader) suggest(word string, candidates []string, fallback string) string {
	if len(l.faults) > maxSuggestions || len(word) > 200 {
		return fallback
	}
	fold := strings.NewReplacer("_", "", "-", "")
	word = fold.Replace(strings.ToLower(word))
	best, limit := "", min(1+len(word)/4, len(word)-1, 3)
	for _, candidate := range candidates {
		folded := fold.Replace(strings.ToLower(candidate))
		if len(folded) > len(word)+limit || len(folded) < len(word)-limit {
			continue
		}
		if d := distance(word, folded); d <= limit {
			best, limit = candidate, d-1
		}
	}
	if best == "" {
		return fallback
	}
	return fmt.Sprintf("did you mean %q?", best)
}

// distance counts the insertions, deletions, changes and swaps from a to b.
func distance(a, b string) int {
	older, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, last, row = last, row, older
		row[0] = i + 1
		for j := range len(b) {
			change := last[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, last[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}

// listed joins the first few names.
func listed(names []string, separator string) string {
	const most = 40
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], separator), len(names)-most)
	}
	return strings.Join(names, separator)
}
