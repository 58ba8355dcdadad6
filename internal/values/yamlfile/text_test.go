package yamlfile

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyAReplacementCharacterThatDecodingHasMadeMeansACutText(t *testing.T) {
	text, err := Normalize([]byte("a: caf\ufffd"))
	require.NoError(t, err)
	require.Equal(t, "a: caf\ufffd", string(text))
	_, err = Normalize([]byte("\xff\xfea\x00\n\x00b"))
	require.ErrorContains(t, err, "line 2: the text is cut short")
}
