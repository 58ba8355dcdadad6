package report

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/api"
)

func TestDataMeansTheSameAndHoldsNothingToObey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.Map(awkward, func(text string) string { return strings.ToValidUTF8(text, "") })
		data := rapid.MapOf(text, text).Draw(t, "data")
		var asJSON strings.Builder
		require.NoError(t, json.NewEncoder(JSONWriter(&asJSON)).Encode(data))
		var fromJSON map[string]string
		require.NoError(t, json.Unmarshal([]byte(asJSON.String()), &fromJSON))
		require.Equal(t, data, fromJSON)
		require.False(t, obeyed(asJSON.String()), asJSON.String())

		var before, after map[string]string
		plain, err := yaml.Marshal(data)
		if err != nil || yaml.Unmarshal(plain, &before) != nil {
			return // Not every string has a spelling there.
		}
		asYAML := written(func(w io.Writer) error { return YAML(w, string(plain)) })
		require.NoError(t, yaml.Unmarshal([]byte(asYAML), &after))
		require.Equal(t, before, after)
		require.False(t, obeyed(asYAML), asYAML)
	})
}

func TestAManifestIsPrintedAsItIsUnlessARunnerWouldObeyIt(t *testing.T) {
	const hosts = "---\n# Source: app/hosts.yaml\ndata:\n    hosts: |\n        ::1 localhost\n---\n"
	same(t, written(func(w io.Writer) error {
		return YAML(w, hosts+"# ##[error]a\ndata:\n    script: |\n        ::error::b\n        ##[error]c\n")
	}), hosts+"# ## [error]a\ndata:\n  script: \"::error::b\\n##\\u005berror]c\\n\"\n")
}

func TestNoRunOfBackticksEndsABlock(t *testing.T) {
	for _, n := range []int{3, maxFence - 1, maxFence, 1000} {
		ticks := strings.Repeat("`", n)
		page := markdownOf(api.RunStatus{Phase: api.PhaseFailed, Message: "a\n" + ticks + "\n# heading"}, "")
		if n < maxFence {
			has(t, page, ticks+"`text\na\n"+ticks+"\n# heading\n"+ticks+"`\n")
		} else {
			has(t, page, "\n\n    a\n    "+ticks+"\n    # heading\n")
		}
	}
}

func TestALogLineHoldsNothingToObey(t *testing.T) {
	var out strings.Builder
	_, err := io.WriteString(LogWriter(&out), "level=WARN error=\"##[error]a\x1b[2J\"\n::error::b\n")
	require.NoError(t, err)
	same(t, out.String(), "level=WARN error=\"## [error]a\"\n: :error::b\n")
}
