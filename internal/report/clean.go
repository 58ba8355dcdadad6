// Package report turns the status of a run into what people see: a live view,
// log lines, summaries and graphs. Whatever text a status holds stays text in
// each of these formats.
package report

import (
	"io"
	"regexp"
	"strings"

	"github.com/mattn/go-runewidth"

	"github.com/helmflow/helmflow/internal/plaintext"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

var (
	// CI runners obey "::" at the start of a line, and "##[" or "##vso[" anywhere in it.
	leadingCommand = regexp.MustCompile(`(?m)^([\s\p{Z}]*:):`)
	inlineCommand  = regexp.MustCompile(`#(#\w*)\[`)
	lineJoints     = strings.NewReplacer(":\n", ": ", "\n", "; ")
)

// oneLine cleans text and fits it on a line of at most width cells.
func oneLine(text string, width int) string {
	var lines []string
	for line := range strings.Lines(plaintext.Clean(text)) {
		if words := strings.Fields(line); len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return truncate(lineJoints.Replace(strings.Join(lines, "\n")), width)
}

func truncate(text string, width int) string {
	if width < 1 {
		return ""
	}
	if strings.Contains(text, protocol.LogHeading) {
		text = protocol.Excerpt(text, width)
	}
	return runewidth.Truncate(text, width, "…")
}

// defuse breaks up whatever a CI runner would take for a command.
func defuse(text string) string {
	if strings.Contains(text, "::") {
		text = leadingCommand.ReplaceAllString(text, "$1 :")
	}
	if strings.Contains(text, "##") {
		text = inlineCommand.ReplaceAllString(text, "#$1 [")
	}
	return text
}

// writeLog writes whole lines that may end up in a CI log.
func writeLog(w io.Writer, lines string) error {
	_, err := io.WriteString(w, defuse(lines))
	return err
}

// Lines writes any text as whole lines that are safe for a terminal and a CI log.
func Lines(w io.Writer, text string) error {
	return writeLog(w, strings.TrimSuffix(plaintext.Clean(text), "\n")+"\n")
}
