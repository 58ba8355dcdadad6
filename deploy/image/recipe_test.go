package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheDockerfileIsFollowedWholeOrNotAtAll(t *testing.T) {
	text, err := os.ReadFile("../Dockerfile")
	require.NoError(t, err)
	r, err := readRecipe(string(text))
	require.NoError(t, err)
	require.Regexp(t, `^CGO_ENABLED=0 GOOS=\$TARGETOS .* -o /helmflow ./cmd/helmflow$`, r.compile)
	require.Contains(t, r.copies, copied{r.compiled, "/usr/local/bin/helmflow"})

	for _, more := range []string{"RUN apk add git", "WORKDIR /work", "ENTRYPOINT helmflow", "COPY --chown=1 a b", "FROM scratch"} {
		_, err := readRecipe(string(text) + more + "\n")
		require.ErrorContains(t, err, more)
	}
}
