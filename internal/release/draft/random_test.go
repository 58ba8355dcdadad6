package draft

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARandomValueStaysOnlyIfAllAroundItIsTheSame(t *testing.T) {
	const pem = "-----BEGIN KEY-----\n%\n-----END KEY-----\n"
	for _, c := range []struct {
		was, is string
		stays   bool
	}{
		{"%", "%", true},
		{"%==", "%==", true},
		{"host = a\nkey = %", "host = a\nkey = %", true},
		{"host = wrong\nkey = %", "host = right\nkey = %", false},
		{"host = a\nkey = %\ndropped = 1", "host = a\nkey = %", false},
		{"postgres://app:%@db/shop", "postgres://app:%@db/shop", true},
		{"postgres://app:%@wrong/shop", "postgres://app:%@db/shop", false},
		{"postgres://wrong:%@db/shop", "postgres://app:%@db/shop", false},
		{strings.Replace(pem, "%", "%\nlonger", 1), pem, true},
	} {
		// The two renders happen to share a character at each end.
		with := func(text, random string) any {
			return []any{map[string]any{"value": strings.ReplaceAll(text, "%", random)}}
		}
		require.Equal(t, c.stays, fits(with(c.was, "old"), with(c.is, "xfirstx"), with(c.is, "xsecondx")), c.was)
	}
}
