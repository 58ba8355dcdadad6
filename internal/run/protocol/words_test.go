package protocol

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/helmflow/helmflow/api"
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

func TestAnImageThatReplacesAnotherIsOneShift(t *testing.T) {
	for want, after := range map[string][]string{
		"image app 1 → crm 2; variable tag (none) → 2":                                             {"crm:2", "db:1"},
		"image app 1 → crm 2; image db 1 → 3; variable tag (none) → 2":                             {"crm:2", "db:3"},
		"image app 1 → (none); image crm (none) → 2; image db 1 → (none); variable tag (none) → 2": {"crm:2"},
	} {
		lines := ShiftsOf(ImageShifts([]string{"app:1", "db:1"}, after), []api.Shift{{Name: "tag", To: "2"}})
		if got := strings.Join(lines, "; "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
