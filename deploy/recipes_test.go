package deploy_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/testing/testtool"
)

func decode[T any](t *testing.T, file string) (content T) {
	t.Helper()
	text, err := os.ReadFile(file)
	if err == nil {
		err = yaml.Unmarshal(text, &content)
	}
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func TestTheGitHubRecipePassesActionlint(t *testing.T) {
	if out, err := exec.Command(testtool.Path(t, "actionlint"), "ci/github-actions.yaml").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func TestTheGitHubRecipeLetsACancellationReachTheCommand(t *testing.T) {
	var calls []string
	for _, job := range decode[struct {
		Jobs map[string]struct{ Steps []struct{ Run string } }
	}](t, "ci/github-actions.yaml").Jobs {
		for _, step := range job.Steps {
			calls = append(calls, regexp.MustCompile(`(?m)^(exec )?helmflow deploy -e \w+( --from \w+)?`).FindAllString(step.Run, -1)...)
		}
	}
	sameSet(t, calls, "exec helmflow deploy -e staging", "exec helmflow deploy -e production --from staging")
}

func TestTheGitHubRecipeGivesAPullRequestNoSecret(t *testing.T) {
	recipe := decode[map[string]any](t, "ci/github-actions.yaml")
	jobs := recipe["jobs"].(map[string]any)
	require.Equal(t, "github.event_name == 'push'", jobs["staging"].(map[string]any)["if"])
	require.Equal(t, "staging", jobs["production"].(map[string]any)["needs"])
	delete(jobs, "staging")
	delete(jobs, "production")
	require.NotRegexp(t, `secrets\.|TEMPORAL_|:write|environment:`, fmt.Sprint(recipe))
}

func TestOnlyTheJobsThatDeployGetAToken(t *testing.T) {
	var github, gitlab []string
	for name, job := range decode[struct {
		Jobs map[string]struct{ Permissions map[string]string }
	}](t, "ci/github-actions.yaml").Jobs {
		if job.Permissions != nil {
			require.Equal(t, map[string]string{"contents": "read", "id-token": "write"}, job.Permissions)
			github = append(github, name)
		}
	}
	for name, job := range decode[map[string]map[string]any](t, "ci/gitlab-ci.yaml") {
		if job["id_tokens"] != nil {
			gitlab = append(gitlab, name)
		}
	}
	sameSet(t, github, "staging", "production")
	sameSet(t, gitlab, "staging", "production")
}

func TestTheGitLabRecipePromotesAfterStagingAndKeepsBothReports(t *testing.T) {
	jobs := decode[map[string]struct {
		Extends       any
		Script, Needs []string
		Artifacts     struct{ Reports struct{ JUnit string } }
	}](t, "ci/gitlab-ci.yaml")
	for _, name := range []string{"staging", "production"} {
		require.Equal(t, ".deploy", jobs[name].Extends)
		require.Regexp(t, "^helmflow deploy -e "+name+" .* --junit "+jobs[".deploy"].Artifacts.Reports.JUnit+"$", strings.Join(jobs[name].Script, "\n"))
	}
	require.Equal(t, []string{"staging"}, jobs["production"].Needs)
	require.Contains(t, jobs["production"].Script[0], "--from staging")
}

func TestComposePublishesOnlyOnLoopback(t *testing.T) {
	var published []string
	for _, service := range decode[struct {
		Services map[string]struct{ Ports []string }
	}](t, "compose.yaml").Services {
		published = append(published, service.Ports...)
	}
	sameSet(t, published, "127.0.0.1:7233:7233", "127.0.0.1:8233:8080")
}
