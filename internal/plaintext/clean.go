// Package plaintext makes text that came from elsewhere safe to show, in a terminal or in a notification.
package plaintext

import (
	"strings"
	"unicode"

	"github.com/charmbracelet/x/ansi"
)

// Clean strips terminal escapes, control characters and the marks that reorder
// text. It keeps tabs, turns every kind of line break into "\n", and returns valid UTF-8.
func Clean(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	// Line by line, so that an unfinished sequence hides no more than its own.
	lines := strings.Split(strings.ToValidUTF8(strings.ReplaceAll(text, "\r\n", "\n"), "\ufffd"), "\n")
	for i, line := range lines {
		lines[i] = ansi.Strip(strings.ReplaceAll(line, "\u009b", "\x1b["))
	}
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n', r == '\r', r == '\u0085', r == '\u2028', r == '\u2029':
			return '\n'
		case r != '\t' && unicode.IsControl(r), unicode.Is(unicode.Bidi_Control, r), r == '\ufeff':
			return -1
		}
		return r
	}, strings.ToValidUTF8(strings.Join(lines, "\n"), "\ufffd"))
}
