package redact

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestOwnWordsStayReadableThroughAnyChainOfErrors(t *testing.T) {
	type verb string
	var m Masker
	m.Tree([]any{"false", "upgrade", "1m0s", "hunter22"})
	refusal := errors.New("it is false")
	own := Errorf("the %s has failed after %s: %w; set serverSideApply: false, not %q", verb("upgrade"), time.Minute, refusal, "hunter22")
	wrapped := errors.Join(fmt.Errorf("upgrade: %w (hunter22)", own), Errorf("and %s", Text("false")))
	const want = `[redacted]: the upgrade has failed after 1m0s: it is [redacted]; set serverSideApply: false, not "[redacted]" ([redacted])`
	require.Equal(t, want+"\nand false", m.Message(Of(wrapped)))
	require.Equal(t, wrapped.Error(), Of(wrapped).String())
	require.ErrorIs(t, wrapped, refusal)
}

func TestNoTextFromElsewherePassesForOwnWords(t *testing.T) {
	around := rapid.StringOf(rapid.RuneFrom([]rune(opens + closes + tear + "%s x")))
	rapid.Check(t, func(t *rapid.T) {
		var m Masker
		m.Text("hunter22")
		text := around.Draw(t, "before") + "hunter22" + around.Draw(t, "after")
		for _, message := range []Text{Quote(text), Sprintf("got %s", text), Of(Errorf("a %w", errors.New(text))), Sprintf("%q", Quote(text))} {
			require.NotContains(t, m.Message(message), "hunter22")
		}
	})
}

func TestAValueThatSomebodyHasCutInTwoIsMaskedInBothHalves(t *testing.T) {
	const password = "correct-horse-battery"
	m := Masker{Also: &Masker{}}
	m.Also.Text(password)
	for at := shortest; at <= len(password)-shortest; at++ {
		require.Equal(t, "got "+Mask, m.Message(QuoteTorn("got "+password[:at])))
		require.Equal(t, Mask+" was it", m.Message(QuoteTorn(password[at:]+" was it")))
	}
	require.Equal(t, "correct", m.Message(Quote("correct")))
}
