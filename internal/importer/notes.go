package importer

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/helmflow/helmflow/internal/stackfile"
)

// notes is what a conversion has to say, each thing once.
type notes struct {
	faults   stackfile.Faults
	losses   []Loss
	warnings []string
	noted    map[string]bool
}

func newNotes() notes { return notes{noted: map[string]bool{}} }

// first reports whether the conversion says this for the first time.
func (c *conversion) first(message string) bool {
	seen := c.noted[message]
	c.noted[message] = true
	return !seen
}

func (c *conversion) warn(format string, args ...any) {
	if message := c.shown(fmt.Sprintf(format, args...)); c.first(message) {
		c.warnings = append(c.warnings, message)
	}
}

func (c *conversion) lose(file string, line int, field, reason string) {
	if loss := (Loss{printable(file), line, c.shown(field), c.shown(reason)}); c.first(loss.String()) {
		c.losses = append(c.losses, loss)
	}
}

// shown takes the conversion's own stand-ins out of a message.
func (c *conversion) shown(message string) string {
	if c.stagingDir != "" {
		message = strings.ReplaceAll(message, c.stagingDir, filepath.Clean(c.options.ManifestsDir))
	}
	return printable(c.vars.reveal(message, false))
}

func printable(text string) string { return stackfile.Fault{Message: text}.Printable().Message }
