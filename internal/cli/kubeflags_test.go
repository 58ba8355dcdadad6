package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAKubeconfigIsReadAgainSoonHoweverLongTheReadSeemed(t *testing.T) {
	for read, want := range map[time.Duration]time.Duration{
		time.Millisecond:      time.Second,
		50 * time.Millisecond: 10 * time.Second,
		time.Minute:           30 * time.Second,
	} {
		require.Equal(t, want, keptFor(read), "after a read of %s", read)
	}
}
