package decide_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// made reads revisions like "RUN:VERB:STATUS". The run is also the input's digest, and a fourth part notes a rejection or a reach.
func made(revisions string) record.History {
	var heads []record.Head
	for revision := range strings.FieldsSeq(revisions) {
		parts := append(strings.Split(revision, ":"), "")
		head := ours(release.Status(parts[2]), protocol.Verb(parts[1]), parts[0])
		if head.Mark.Run = parts[0]; parts[3] == "rejected" {
			head.Mark.Proof.Rejection = "errors"
		} else if parts[0] == "helm" {
			head.Mark = nil
		} else {
			head.Mark.Reach = record.Reach(parts[3])
		}
		heads = append(heads, head)
	}
	return situation(heads...).History
}

func TestAnUndoingTakesBackOnlyItsOwnWork(t *testing.T) {
	const old = "old:install:superseded "
	for history, want := range map[string]decide.Undoing{
		"old:install:deployed":                                     {},
		"me:install:deployed":                                      {First: 1, Last: 1},
		old + "me:upgrade:deployed":                                {First: 2, Last: 2},
		old + "me:upgrade:failed me:upgrade:deployed":              {First: 2, Last: 3},
		old + "killed:upgrade:deployed":                            {First: 2, Last: 2},
		old + "me:upgrade:failed:nothing":                          {},
		old + "me:upgrade:failed me:rollback:deployed":             {},
		old + "me:upgrade:deployed me:rollback:pending-rollback":   {First: 2, Last: 2},
		old + "killed:upgrade:deployed other:rollback:failed":      {First: 2, Last: 2},
		old + "killed:upgrade:superseded other:upgrade:deployed":   {},
		old + "me:upgrade:superseded other:upgrade:deployed":       {Moved: "other has made revision 3 since, which is left alone"},
		old + "me:upgrade:superseded helm:upgrade:pending-upgrade": {Moved: "another tool has made revision 3 since, which is left alone"},
	} {
		require.Equal(t, want, decide.Undo(made(history), []string{"me", "killed"}), history)
	}
}

func TestAnInputIsRejectedIfItsLastTryWas(t *testing.T) {
	for history, want := range map[string]bool{
		"a:install:deployed":                                        false,
		"a:install:deployed:rejected":                               true,
		"a:install:failed:rejected b:upgrade:deployed":              true,
		"a:install:failed:rejected a:upgrade:deployed":              false,
		"b:install:failed:rejected":                                 false,
		"a:install:superseded a:upgrade:failed:rejected b:x:failed": true,
	} {
		require.Equal(t, want, decide.Rejected(made(history), decide.Input{Digest: "a"}) != nil, history)
		require.NoError(t, decide.Rejected(made(history), decide.Input{Digest: "a", Redeploy: true}))
	}
}

func TestPruningSparesARejectionWhileItHolds(t *testing.T) {
	require.Len(t, decide.Prune(made("a:install:superseded b:upgrade:failed:rejected a:rollback:deployed"), 1, 3), 1)
	require.Len(t, decide.Prune(made("b:install:failed:rejected b:upgrade:superseded c:upgrade:deployed"), 1, 3), 2)
}
