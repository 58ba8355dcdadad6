package control

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

type chartSource struct{ ref, repo, version string }

func sourceOf(release api.Release) (source chartSource, unpinned bool) {
	c := release.Chart
	deployed := release.State == "" || release.State == api.StatePresent
	return chartSource{c.Ref, c.Repo, c.Version}, deployed && c.Ref != "" && c.Digest == ""
}

// Pin resolves each remote chart once, on the first cluster that answers, and
// gives every stack that version and digest.
func (c *Client) Pin(ctx context.Context, stacks []*Stack) error {
	var questions []api.Release
	asked := map[chartSource]int{}
	var repositories []api.Repository
	for _, stack := range stacks {
		repositories = append(repositories, stack.Repositories...)
		for _, release := range stack.Releases {
			source, unpinned := sourceOf(release)
			if _, known := asked[source]; unpinned && !known {
				asked[source] = len(questions)
				questions = append(questions, api.Release{Name: fmt.Sprint("chart-", len(questions)), Namespace: release.Namespace, Chart: release.Chart})
			}
		}
	}
	if len(questions) == 0 {
		return nil
	}
	c.reach(ctx, stacks)
	var answers []protocol.Finding
	var err error
	for _, stack := range stacks {
		answers, err = c.Inspect(ctx, &Stack{Target: stack.Target, outage: stack.outage, Stack: api.Stack{Repositories: repositories, Releases: questions}}, protocol.QuestionResolve)
		for _, answer := range answers {
			if answer.Unreachable {
				err = Unreachablef("%s", answer.Error)
			} else if answer.Failed() {
				return errors.New(answer.Error)
			}
		}
		if len(answers) == 0 && errors.Is(err, ErrUnreachable) {
			stack.outage = err
		}
		if !errors.Is(err, ErrUnreachable) {
			break
		}
	}
	if err != nil {
		return err
	}
	for _, stack := range stacks {
		stack.Releases = slices.Clone(stack.Releases)
		for i, release := range stack.Releases {
			if source, unpinned := sourceOf(release); unpinned {
				answer, chart := answers[asked[source]], &stack.Releases[i].Chart
				chart.Version, chart.Digest = answer.ChartVersion, answer.ChartDigest
			}
		}
	}
	return nil
}
