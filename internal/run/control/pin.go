package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/Masterminds/semver/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// chartSource stands for a chart in all the releases that ask for it alike.
type chartSource struct{ ref, repo, version, digest, archive, dependencies string }

func sourceOf(c api.Chart) chartSource {
	dependencies := fmt.Sprint(c.UpdateDependencies, c.Dependencies)
	return chartSource{c.Ref, c.Repo, c.Version, c.Digest, pack.Digest(c.Archive), dependencies}
}

func pinsDependencies(c api.Chart) bool {
	return len(c.Dependencies) > 0 && c.Dependencies[0].Digest != ""
}

func unpinned(c api.Chart) bool {
	return c.Ref != "" && c.Digest == "" || len(c.Dependencies) > 0 && !pinsDependencies(c)
}

// Pin resolves each remote chart and dependency once, on the first cluster that answers, and
// gives every stack that version and digest. A tag that some cluster has deployed stays a candidate.
func (c *Client) Pin(ctx context.Context, stacks []*Stack) error {
	undecided := map[*api.Release]protocol.Finding{}
	err := c.resolve(ctx, stacks, unpinned, func(release *api.Release, answer protocol.Finding) error {
		if len(answer.PassedOver) == 0 {
			return pin(release, answer)
		}
		undecided[release] = answer
		return nil
	})
	if err != nil || len(undecided) == 0 {
		return err
	}
	kept, err := c.keptTags(ctx, stacks, undecided)
	if err != nil {
		return err
	}
	for release, answer := range undecided {
		if tags := kept[usageOf(*release)]; len(tags) > 0 {
			release.Chart.Version = slices.MaxFunc(tags, (*semver.Version).Compare).Original()
		} else if err := pin(release, answer); err != nil {
			return err
		}
	}
	return c.resolve(ctx, stacks, unpinned, pin)
}

func pin(release *api.Release, answer protocol.Finding) error {
	if answer.Failed() {
		return errors.New(answer.Error)
	}
	chart := &release.Chart
	chart.Dependencies = answer.Dependencies
	if chart.Ref != "" {
		chart.Version, chart.Digest = answer.ChartVersion, answer.ChartDigest
	}
	return nil
}

// chartUsage stands for a release on all the clusters where it asks for its chart alike.
type chartUsage struct {
	release string
	chartSource
}

func usageOf(r api.Release) chartUsage { return chartUsage{r.ID(), sourceOf(r.Chart)} }

// keptTags returns those of the tags that answers have passed over which are deployed, on the clusters that are in reach.
func (c *Client) keptTags(
	ctx context.Context, stacks []*Stack, answers map[*api.Release]protocol.Finding,
) (map[chartUsage][]*semver.Version, error) {
	var mu sync.Mutex
	kept := map[chartUsage][]*semver.Version{}
	return kept, errors.Join(sideBySide(stacks, func(stack *Stack) error {
		findings, err := c.Inspect(ctx, stack.Names(), protocol.QuestionList)
		if errors.Is(err, ErrUnreachable) {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		for i, finding := range findings {
			release, listing := &stack.Releases[i], cmp.Or(finding.Listing, &protocol.Listing{})
			if tag, err := semver.NewVersion(answers[release].PassedOver[cmp.Or(listing.Made.Version, listing.Version)]); err == nil {
				kept[usageOf(*release)] = append(kept[usageOf(*release)], tag)
			}
		}
		return err
	})...)
}

// CheckDependencies calls lost for each release whose pinned dependencies cannot be had, and which it may change.
// It finds nothing if no cluster answers: the run's workers check the pins too.
func (c *Client) CheckDependencies(ctx context.Context, stacks []*Stack, lost func(*api.Release, string)) error {
	err := c.resolve(ctx, stacks, pinsDependencies, func(release *api.Release, answer protocol.Finding) error {
		if answer.Failed() && !answer.Unreachable {
			lost(release, answer.Error)
		}
		return nil
	})
	if errors.Is(err, ErrUnreachable) {
		return nil
	}
	return err
}

// resolve fetches each of the wanted charts once, and hands the answer to take with each release that has that chart.
func (c *Client) resolve(
	ctx context.Context, stacks []*Stack, wanted func(api.Chart) bool, take func(*api.Release, protocol.Finding) error,
) error {
	asks := func(r api.Release) bool { return r.State.Present() && wanted(r.Chart) }
	var questions api.Stack
	asked := map[chartSource]int{}
	for _, stack := range stacks {
		questions.Repositories = append(questions.Repositories, stack.Repositories...)
		for _, release := range stack.Releases {
			if !asks(release) {
				continue
			}
			source := sourceOf(release.Chart)
			_, known := asked[source]
			if !known {
				asked[source] = len(questions.Releases)
				name := fmt.Sprint("chart-", len(questions.Releases))
				question := api.Release{Name: name, Namespace: release.Namespace, Chart: release.Chart}
				questions.Releases = append(questions.Releases, question)
			}
		}
	}
	if len(asked) == 0 {
		return nil
	}
	answers, err := c.askFirst(ctx, stacks, questions)
	if err != nil {
		return err
	}
	for _, stack := range stacks {
		stack.Releases = slices.Clone(stack.Releases)
		for i, release := range stack.Releases {
			if !asks(release) {
				continue
			}
			if err := take(&stack.Releases[i], answers[asked[sourceOf(release.Chart)]]); err != nil {
				return err
			}
		}
	}
	return nil
}

// askFirst has the first cluster that answers resolve the charts of questions.
func (c *Client) askFirst(
	ctx context.Context, stacks []*Stack, questions api.Stack,
) (answers []protocol.Finding, err error) {
	c.reach(ctx, stacks)
	for _, stack := range stacks {
		asked := &Stack{Target: stack.Target, outage: stack.outage, Stack: questions}
		asked.Name = stack.Name // A policy may go by it.
		answers, err = c.Inspect(ctx, asked, protocol.QuestionResolve)
		for _, answer := range answers {
			if answer.Unreachable {
				err = Unreachablef("%s", answer.Error)
			} else if answer.Failed() {
				return answers, nil
			}
		}
		if len(answers) == 0 && errors.Is(err, ErrUnreachable) {
			stack.outage = err
		}
		if !errors.Is(err, ErrUnreachable) {
			break
		}
	}
	return answers, err
}
