package deploy_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/e2e/harness"
)

// Each story is played twice. The second time, every word of the first message is one of the release's values.
func TestNoValueMasksHelmflowsOwnWords(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		before func(*harness.Env)
		flags  []string
		want   string
	}{
		"advice": {
			func(e *harness.Env) { e.Kubectl("create", "configmap", "api") }, nil, "takeOwnership",
		},
		"a warning": {
			func(e *harness.Env) { e.Must("upgrade", "--install", "api", "./app", "--server-side=true") },
			[]string{"--server-side=false"}, "stay server-side",
		},
		"a hook":       {nil, []string{"--set", "migration.enabled=true,migration.outcome=fail"}, "pre-install hook: Job/api-migrate failed"},
		"a crash loop": {nil, []string{"--wait", "--timeout", "3s", "--set", "outcome=fail"}, "timed out waiting for Deployment/api: Available: 0/1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			play := func(words ...string) string {
				e := harness.New(t)
				if c.before != nil {
					c.before(e)
				}
				e.Write("words.yaml", "words: ['"+strings.Join(words, "', '")+"']")
				told := e.Run(append([]string{"upgrade", "--install", "api", "./app", "-f", "words.yaml", "-o", "json"}, c.flags...)...).Release("api")
				// What Kubernetes and the pods have said comes from outside.
				own := regexp.MustCompile(`(?s)failed: .*?; pod \S+|pod api-\S+|container \S+|last log lines:.*|` + e.Namespace + `\b`)
				return own.ReplaceAllString(told.Message+strings.Join(told.Warnings, "\n"), "failed")
			}
			plain := play()
			require.Contains(t, plain, c.want)
			require.Equal(t, plain, play(regexp.MustCompile(`[A-Za-z][\w-]+`).FindAllString(plain+" false true", -1)...))
		})
	}
}
