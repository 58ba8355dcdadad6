// Package ci knows the variables of CI systems.
package ci

import (
	"cmp"
	"os"
	"strings"

	"github.com/helmflow/helmflow/api"
)

// Origin reads who is deploying, and what, from the variables of GitHub
// Actions, GitLab CI, Jenkins, CircleCI and Buildkite. HELMFLOW_ACTOR,
// HELMFLOW_COMMIT and HELMFLOW_PIPELINE win.
func Origin() api.Origin {
	first := func(names ...string) (value string) {
		for _, name := range names {
			value = cmp.Or(value, os.Getenv(name))
		}
		return strings.ToValidUTF8(value[:min(len(value), 300)], "")
	}
	origin := api.Origin{
		Actor:    first("HELMFLOW_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN", "BUILD_USER_ID", "CIRCLE_USERNAME", "BUILDKITE_BUILD_CREATOR", "USER"),
		Commit:   first("HELMFLOW_COMMIT", "GITHUB_SHA", "CI_COMMIT_SHA", "GIT_COMMIT", "CIRCLE_SHA1", "BUILDKITE_COMMIT"),
		Pipeline: first("HELMFLOW_PIPELINE", "CI_PIPELINE_URL", "BUILD_URL", "CIRCLE_BUILD_URL", "BUILDKITE_BUILD_URL"),
	}
	if run := first("GITHUB_RUN_ID"); origin.Pipeline == "" && run != "" {
		origin.Pipeline = first("GITHUB_SERVER_URL") + "/" + first("GITHUB_REPOSITORY") + "/actions/runs/" + run
	}
	return origin
}
