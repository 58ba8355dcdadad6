package importer

import (
	"bytes"
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/internal/stackfile"
)

func TestAStackGoesToTheKubeContextThatHelmfileWouldUse(t *testing.T) {
	const two = "{staging: {kubeContext: stg}, production: {kubeContext: prod}}"
	for name, c := range map[string]struct{ environments, release, builtFor, flag, want, refusal string }{
		"the named environment's":                  {environments: two, builtFor: "production", flag: "production", want: "prod"},
		"the release's own wins":                   {environments: two, release: "kubeContext: own", builtFor: "production", want: "own"},
		"the only environment needs no name":       {environments: "{default: {kubeContext: dev}}", want: "dev"},
		"environments without one need no name":    {environments: "{production: {}}", builtFor: "production"},
		"an environment without one has none":      {environments: two, flag: "default"},
		"one of several is never guessed":          {environments: two, builtFor: "production", refusal: "environments.production.kubeContext: the kube context depends on the environment"},
		"nor is it told from the implicit default": {environments: "{production: {kubeContext: prod}}", refusal: "--helmfile-environment with one of default, production"},
		"an unknown environment is refused":        {environments: two, flag: "prod", refusal: `there is no environment "prod"`},
	} {
		t.Run(name, func(t *testing.T) {
			enter(t, echoChart(map[string]string{"helmfile.yaml": "environments: " + c.environments + "\n---\nreleases: [{name: a, chart: ./charts/echo, " + c.release + "}]"}))
			built := helmfile(t, "-e", cmp.Or(c.builtFor, "default"), "build", "--embed-values")
			result, err := Import(t.Context(), Options{Tool: Helmfile, Paths: []string{"-"}, Stdin: strings.NewReader(built), HelmfileEnvironment: c.flag})
			if c.refusal != "" {
				require.ErrorContains(t, err, c.refusal)
				return
			}
			require.NoError(t, err)
			expectLosses(t, result)
			options := stackfile.Options{Path: "-", Stdin: bytes.NewReader(result.YAML)}
			if c.want != "" {
				options.Environment = cmp.Or(c.flag, "default")
			}
			require.Equal(t, c.want, must(stackfile.Load(t.Context(), options))(t).Clusters[0].KubeContext)
		})
	}
}
