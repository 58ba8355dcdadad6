// Package markdown writes what the Web UI shows of a workflow, in which users' text must stay text.
package markdown

import (
	"strings"
	"unicode"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// maxText bounds one text, in characters. Temporal takes 20,000 bytes for a workflow's details.
const maxText = 500

// Escape keeps text from being read as Markdown or HTML, on one line.
func Escape(text string) string {
	var out strings.Builder
	var previous rune
	for _, c := range protocol.OneLine(strings.ReplaceAll(strings.TrimSpace(text), "\n", " · "), maxText) {
		switch {
		case unicode.IsControl(c):
			continue
		case strings.ContainsRune("\\`*_[]<>|~&!#$@", c), c == '-' && previous == '-': // The UI would turn --flag into a dash.
			out.WriteByte('\\')
		}
		out.WriteRune(c)
		previous = c
	}
	return out.String()
}

// IfEmpty and NoWorker are the fact that explains a page without its table.
const (
	IfEmpty  = "If this tab has no table:"
	NoWorker = "press R. If it stays away, no worker is up. The run and any signal then wait for one, and the command above needs none."
)

// maxFacts bounds a list in bytes, whatever its characters take.
const maxFacts = 15 << 10

// Facts is a list of labelled texts.
type Facts struct{ list strings.Builder }

// Add leaves an empty text out.
func (f *Facts) Add(label, text string) {
	if text != "" {
		f.add(label, Escape(text))
	}
}

// Link adds a text that leads to an address of helmflow's own making.
func (f *Facts) Link(label, text, address string) { f.add(label, "["+Escape(text)+"]("+address+")") }

func (f *Facts) add(label, markdown string) {
	if line := "- " + label + " " + markdown + "\n"; f.list.Len()+len(line) <= maxFacts {
		f.list.WriteString(line)
	}
}

func (f *Facts) String() string { return f.list.String() }
