package deploy_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

// inCheckout returns the environment of a user whose folder has the examples, and the program in bin.
func inCheckout(t *testing.T) *harness.Env {
	t.Helper()
	e := harness.New(t).With("HELM_NAMESPACE=", "TMPDIR="+t.TempDir())
	e.Check(os.CopyFS(filepath.Join(e.Dir, "examples"), os.DirFS(filepath.Join(harness.Root(), "examples"))))
	e.Check(os.Mkdir(filepath.Join(e.Dir, "bin"), 0o755))
	e.Check(os.Symlink(e.Binary, filepath.Join(e.Dir, "bin", "helmflow")))
	return e
}

func checkedIn(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Root(), path))
	require.NoError(t, err)
	return string(text)
}

func blocksOf(t *testing.T, page, language string) (blocks []string) {
	t.Helper()
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```$").FindAllStringSubmatch(checkedIn(t, page), -1) {
		blocks = append(blocks, match[1])
	}
	require.NotEmpty(t, blocks)
	return blocks
}

// shownOutput matches the whole of what a page shows. "…" is any text in a line, and on its own any lines.
// The width of a gap between columns does not count.
func shownOutput(shown string) *regexp.Regexp {
	pattern := ""
	for line := range strings.Lines(shown) {
		if line == "…\n" {
			pattern += `(.*\n)*`
		} else {
			pattern += regexp.MustCompile(`  +`).ReplaceAllString(strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*"), "  +")
		}
	}
	return regexp.MustCompile("^" + pattern + "$")
}

func TestTutorialsCommandsPrintWhatItShows(t *testing.T) { follow(t, "docs/tutorial.md") }

func TestRecipesCommandsPrintWhatTheyShow(t *testing.T) { follow(t, "docs/recipes.md") }

// follow runs the commands of a page.
func follow(t *testing.T, page string) {
	t.Parallel()
	e := inCheckout(t)
	var kubeconfigs []string
	for _, context := range []string{"test", "staging", "production"} { // As "make cluster" has them.
		path, err := e.Cluster.KubeconfigWith(e.Cluster.URL(), context, e.User.AuthInfo())
		e.Check(err)
		kubeconfigs = append(kubeconfigs, path)
	}

	// One shell runs them all, as they change its folder and its variables.
	const divider = "-- end of a command --\n"
	steps := strings.Split("\n"+strings.Join(blocksOf(t, page, "console"), ""), "\n$ ")[1:]
	script := ""
	for _, step := range steps {
		command, _, _ := strings.Cut(step, "\n")
		script += fmt.Sprintf("{ %s\n} || exit\nprintf %%s '%s'\n", command, divider)
	}
	for name, tool := range map[string]string{"helm": "helm3", "kubectl": "kubectl"} {
		e.Check(os.Symlink(testtool.Path(t, tool), filepath.Join(e.Dir, "bin", name)))
	}
	result := e.With("KUBECONFIG="+strings.Join(kubeconfigs, ":")).Spawn(nil, "sh", "-c", script).Wait().Exits(0)

	printed := strings.Split(result.Stdout, divider)
	require.Len(t, printed, len(steps)+1)
	for i, step := range steps {
		command, shown, _ := strings.Cut(strings.TrimSuffix(step, "\n")+"\n", "\n")
		if !shownOutput(shown).MatchString(printed[i]) {
			t.Errorf("for %s the page shows\n%s\nbut it prints\n%s", command, shown, printed[i])
		}
	}
}

func TestTutorialQuotesTheExampleAsItIs(t *testing.T) {
	t.Parallel()
	for _, block := range blocksOf(t, "docs/tutorial.md", "yaml") {
		require.Contains(t, checkedIn(t, "examples/platform/helmflow.yaml"), block)
	}
}

func TestTutorialsChangeShowsInTheCheckOfEachCIRecipe(t *testing.T) {
	t.Parallel()
	var github struct {
		Jobs struct {
			Check struct{ Steps []struct{ Run string } }
		}
	}
	var gitlab struct{ Check struct{ Script []string } }
	require.NoError(t, yaml.Unmarshal([]byte(checkedIn(t, "deploy/ci/github-actions.yaml")), &github))
	require.NoError(t, yaml.Unmarshal([]byte(checkedIn(t, "deploy/ci/gitlab-ci.yaml")), &gitlab))
	steps := github.Jobs.Check.Steps

	// Each base comes to where the recipe's git would put it.
	for name, recipe := range map[string]struct{ base, check, report string }{
		"github": {`cp -R . "$RUNNER_TEMP/base"`, steps[len(steps)-1].Run, `"$GITHUB_STEP_SUMMARY"`},
		"gitlab": {`tar -cf ../base.tar . && mv ../base.tar .`, strings.Join(gitlab.Check.Script, "\n"), "rendered.diff"},
	} {
		t.Run(name, func(t *testing.T) {
			e, temp := inCheckout(t), t.TempDir()
			e = e.With("KUBECONFIG="+os.DevNull, "PATH="+e.Dir+"/bin:"+os.Getenv("PATH"), "RUNNER_TEMP="+temp, "GITHUB_STEP_SUMMARY="+temp+"/summary")
			// The recipes expect a repository with the stack at its root.
			e.Check(os.Rename(e.Dir+"/examples/shop", e.Dir+"/examples/platform/shop"))
			e.Dir += "/examples/platform"
			e.Write("helmflow.yaml", strings.ReplaceAll(checkedIn(t, "examples/platform/helmflow.yaml"), "../shop", "./shop"))
			shell := func(script string) harness.Result { return e.Spawn(nil, "sh", "-ec", script).Wait() }
			shell(recipe.base).Exits(0)

			e.Write("values/production/frontend.yaml", "replicas: 4\n")
			shell(recipe.check).Exits(0).NeverSays("does not render")
			shell("cat "+recipe.report).Exits(0).Says("deployment-frontend.yaml", "+  replicas: 4").NeverSays("staging", "database", "does not render")

			e.Write("values/staging/frontend.yaml", "apiURL: $(vars.domian)\n")
			shell(recipe.check).Exits(2).Says("values/staging/frontend.yaml:1")
		})
	}
}
