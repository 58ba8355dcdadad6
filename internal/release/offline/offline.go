// Package offline does what can be done for a release with no cluster and no Temporal:
// it checks and renders its chart, and looks its versions up.
package offline

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/chart/render"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// retryFor is how long a repository's outage is waited out.
	retryFor = 15 * time.Second
	// atOnce bounds the releases at work. Most of them wait for a download.
	atOnce = 16
)

// Options say what templates are told, and what is shown.
type Options struct {
	Capabilities render.Capabilities
	ShowSecrets  bool
}

// Engine works on this machine. It must be closed.
type Engine struct {
	Options
	pool    *render.Pool
	charts  *fetch.Fetcher
	started time.Time
	// mentions has, by chart, a function that finds some words in it.
	mentions sync.Map
}

// New returns an engine that caches charts in the user's cache directory, if there is one.
func New(options Options) *Engine {
	pool := render.NewPool(runtime.GOMAXPROCS(0))
	return &Engine{Options: options, pool: pool, charts: fetch.NewFetcher(fetch.Options{Parser: pool, CacheDir: fetch.UserCache()}), started: time.Now()}
}

// Warm starts a child process, which takes as long as reading a stack does.
func (e *Engine) Warm() { e.pool.Warm() }

// Close ends its child processes.
func (e *Engine) Close() { e.pool.Close() }

var errNeedsCluster = redact.Errorf("its credentials lie in a Secret, which only a cluster has")

func (e *Engine) request(stack api.Stack, release api.Release) fetch.Request {
	return fetch.Request{Chart: release.Chart, Repositories: stack.Repositories, NotBefore: e.started, ReadSecret: func(_ context.Context, ref string) (map[string][]byte, error) {
		return nil, fault.Permanentf("%w: %s", errNeedsCluster, ref)
	}}
}

func persist[T any](ctx context.Context, do func() (T, error)) (T, error) {
	for end, pause := time.Now().Add(retryFor), 250*time.Millisecond; ; pause *= 2 {
		result, err := do()
		if err == nil || fault.Classify(err).Class != fault.ClassTransient || time.Until(end) < pause || kube.Sleep(ctx, pause) != nil {
			return result, err
		}
	}
}

// each works on the releases side by side.
func each[T any](releases []api.Release, do func(api.Release) T) []T {
	results := make([]T, len(releases))
	var running errgroup.Group
	running.SetLimit(atOnce)
	for i, release := range releases {
		running.Go(func() error { results[i] = do(release); return nil })
	}
	_ = running.Wait() // The results tell.
	return results
}

// Versions answers protocol.QuestionVersions for each release, but for what is deployed.
func (e *Engine) Versions(ctx context.Context, stack api.Stack) []protocol.Finding {
	return each(stack.Releases, func(release api.Release) protocol.Finding {
		finding := protocol.Finding{Name: release.Name, Namespace: release.Namespace, Cluster: stack.Cluster}
		newest, err := persist(ctx, func() (fetch.Newest, error) { return e.charts.Newest(ctx, e.request(stack, release)) })
		if finding.Versions = new(protocol.Versions(newest)); err != nil {
			finding.Error, finding.Unreachable = err.Error(), fault.Classify(err).OfTheRoad()
		}
		return finding
	})
}

// largeArchive is the size from which a chart may well be too large for a record once it is rendered.
const largeArchive = 64 << 10

// Parse returns, for each release with a packed chart, why its templates do not parse, or why no record can hold it.
func (e *Engine) Parse(ctx context.Context, releases []api.Release) []error {
	return each(releases, func(release api.Release) error {
		given := slices.DeleteFunc(slices.Clone(release.Values), func(layer api.Values) bool { return layer.From != nil })
		request := draft.Request(release, release.Chart.Archive, given)
		stored, err := e.pool.Parse(ctx, request)
		if err != nil || len(request.Archive) < largeArchive {
			return err
		}
		request.Revision, request.Install, request.Capabilities = 1, true, e.Capabilities
		if rendered, err := e.pool.Render(ctx, request); err == nil { // It may need what only a cluster has.
			stored = rendered.Release
		}
		body, err := record.ParseBody(stored)
		if err != nil {
			return err
		}
		return record.Fits(body)
	})
}
