package protocol

import "strings"

// LogHeading is the line after which a message holds a pod's log.
const LogHeading = "last log lines:"

// Excerpt shortens a message of one line to that many characters. One with a log in it keeps its
// end as well as its beginning, as a program says last why it has failed.
func Excerpt(line string, limit int) string {
	runes := []rune(line)
	if len(runes) <= limit || limit < 1 {
		return line
	}
	cause, _, hasLog := strings.Cut(line, LogHeading)
	if !hasLog {
		return string(runes[:limit-1]) + "…"
	}
	head := min(len([]rune(cause+LogHeading)), limit/2)
	return string(runes[:head]) + "…" + string(runes[len(runes)-(limit-head-1):])
}

// OneLine folds text into one line of at most limit characters.
func OneLine(text string, limit int) string {
	return Excerpt(strings.Join(strings.Fields(text), " "), limit)
}
