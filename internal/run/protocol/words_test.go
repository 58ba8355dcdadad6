package protocol

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestAnExcerptKeepsTheEndOfALogAndFitsItsLimit(t *testing.T) {
	message := "the hook has failed; " + LogHeading + strings.Repeat(" INFO größer", 40) + " ERROR no such table"
	if got := Excerpt(message, 100); !strings.HasPrefix(got, "the hook has failed") || !strings.HasSuffix(got, "ERROR no such table") {
		t.Errorf("got %q", got)
	}
	for limit := 1; limit < 600; limit++ {
		for _, line := range []string{message, strings.Repeat("ö", 300)} {
			if got := Excerpt(line, limit); !utf8.ValidString(got) || utf8.RuneCountInString(got) != min(limit, utf8.RuneCountInString(line)) {
				t.Fatalf("at %d: %q", limit, got)
			}
		}
	}
}
