package deploy_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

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
			calls = append(calls, regexp.MustCompile(`(?m)^(exec )?helmflow \w+`).FindAllString(step.Run, -1)...)
		}
	}
	sameSet(t, calls, "exec helmflow plan", "exec helmflow deploy")
}

func TestTheGitLabRecipeKeepsTheReportThatItWrites(t *testing.T) {
	deploy := decode[map[string]struct {
		Script    []string
		Artifacts struct{ Reports struct{ JUnit string } }
	}](t, "ci/gitlab-ci.yaml")["deploy"]
	if report := deploy.Artifacts.Reports.JUnit; report == "" || !strings.Contains(strings.Join(deploy.Script, "\n"), "--junit "+report) {
		t.Errorf("%+v", deploy)
	}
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
