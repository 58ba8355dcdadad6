package expression

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAConditionThatCannotBeEvaluatedDoesNotHold(t *testing.T) {
	object := map[string]any{"kind": "Widget", "spec": map[string]any{"size": int64(2)}}
	for text, want := range map[string]bool{
		"spec.size == 2 && self.kind == 'Widget'": true,
		"status.?phase.orValue('New') == 'New'":   true,
		"status.phase != 'Failed'":                false,
		"spec.size":                               false,
	} {
		condition, err := Compile(text)
		require.NoError(t, err)
		require.Equal(t, want, condition.Holds(object), text)
	}
}

func TestWhatIsNoConditionIsRefused(t *testing.T) {
	for text, want := range map[string]string{"state.ready": "column 1", "1 + 1": "gives a int", "spec.": "not valid CEL"} {
		_, err := Compile(text)
		require.ErrorContains(t, err, want)
	}
}
