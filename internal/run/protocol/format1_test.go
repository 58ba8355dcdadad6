package protocol_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func decoded[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value))
	return value
}

func TestOnlyTheFirstReleasesPayloadsAreReadByTheirWords(t *testing.T) {
	for text, waits := range map[string]bool{
		`{"step": "acquire lock", "message": "waiting for run 7"}`:    true,
		`{"step": "acquire lock"}`:                                    false,
		`{"step": "acquire lock", "message": "busy", "waits": false}`: false,
		`{"step": "acquire lock", "waits": true}`:                     true,
	} {
		require.Equal(t, waits, decoded[protocol.Note](t, text).Waits, text)
		require.Equal(t, waits, decoded[protocol.Progress](t, text).Phase() == api.PhaseWaiting, text)
	}
	for text, begins := range map[string]bool{
		`{"work": "claim"}`: true, `{"work": "claim", "message": "resumed"}`: false, `{"work": "claim", "begins": false}`: false,
	} {
		require.Equal(t, begins, decoded[protocol.DecisionStep](t, `{"plan": `+text+`}`).Decision.Begins, text)
	}
	const clusters = `"clusters": [{"wave": 1, "message": "1 deployed"}, {"wave": 2, "message": "waiting for approval: helmflow approve r"}]`
	require.Equal(t, 2, decoded[protocol.Journal](t, `{`+clusters+`}`).Awaited)
	require.Equal(t, 0, decoded[protocol.Journal](t, `{`+clusters+`, "awaited": 0}`).Awaited)
}

func TestAFailureWithoutWordsIsStillAFailure(t *testing.T) {
	sent, err := json.Marshal(protocol.StatusStep{Failure: new("")})
	require.NoError(t, err)
	require.NotNil(t, decoded[protocol.StatusStep](t, string(sent)).Failure)
	require.Nil(t, decoded[protocol.StatusStep](t, `{"last": true}`).Failure)
}
