package steps_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/testing/testrelease"
)

func TestALedgerOutlastsMaxHistoryAndArchivesItsOlderEntries(t *testing.T) {
	t.Parallel()
	r := testrelease.New(t)
	r.Spec.MaxHistory, r.Spec.DisableHooks = new(2), true
	var want, got []int
	for revision := 1; revision <= 22; revision++ {
		r.Set(fmt.Sprint("color=shade-", revision))
		r.Deploy()
		want = append(want, revision)
	}
	require.Len(t, r.History(), 2)
	require.NoError(t, r.NewRun().Attempt(func(ctx context.Context, a *steps.Attempt) error {
		archive, err := a.Lock.Archive(ctx)
		require.NoError(t, err)
		require.NotEmpty(t, archive)
		atHand, err := a.Lock.Ledger(ctx)
		require.NoError(t, err)
		for _, entry := range slices.Concat(archive, atHand.Entries) {
			got = append(got, entry.Revision)
			require.NotContains(t, fmt.Sprint(entry), "shade-")
		}
		return nil
	}))
	require.Equal(t, want, got)
}
