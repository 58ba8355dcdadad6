package importer

import (
	"cmp"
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
	// places has where each warning about a setting applies, by its words.
	places map[string][]string
}

func newNotes() notes { return notes{noted: map[string]bool{}, places: map[string][]string{}} }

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

// warnAt is warn for words that may hold for many places.
func (c *conversion) warnAt(place, words string) {
	if place, words = c.shown(place), c.shown(words); c.first(place + words) {
		if c.places[words] = append(c.places[words], place); len(c.places[words]) == 1 {
			c.warnings = append(c.warnings, words)
		}
	}
}

// namedPlaces bounds the other places that a warning names.
const namedPlaces = 3

// allWarnings says each once, with its places.
func (c *conversion) allWarnings() (all []string) {
	for _, words := range c.warnings {
		places := c.places[words]
		if len(places) > 0 {
			words = places[0] + ": " + words
		}
		if len(places) > namedPlaces+1 {
			places = append(places[:namedPlaces+1:namedPlaces+1], fmt.Sprintf("and %d more", len(places)-namedPlaces-1))
		}
		if len(places) > 1 {
			words += " (also " + strings.Join(places[1:], "; ") + ")"
		}
		all = append(all, words)
	}
	return all
}

func (c *conversion) lose(file string, line int, field, reason string) {
	if loss := (Loss{printable(file), line, c.shown(field), c.shown(reason)}); c.first(loss.String()) {
		c.losses = append(c.losses, loss)
	}
}

// shown takes the conversion's own stand-ins out of a message.
func (c *conversion) shown(message string) string {
	if c.stagingDir != "" {
		message = strings.ReplaceAll(message, c.stagingDir, filepath.Clean(cmp.Or(c.options.ManifestsDir, c.options.ValuesDir)))
	}
	return printable(c.vars.reveal(message, false))
}

func printable(text string) string { return stackfile.Fault{Message: text}.Printable().Message }
