package fetch

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

const parallelDependencies = 4

// pin is what a dependency resolved to in one run.
type pin struct{ version, digest string }

// complete adds the dependencies that source lacks.
func (f *Fetcher) complete(ctx context.Context, request Request, source *archive) (*archive, error) {
	lacks := source.Locked
	if request.Chart.UpdateDependencies {
		lacks = source.Newest
	}
	pins := request.Chart.Dependencies
	sameName := func(pin api.Dependency, dep pack.Dependency) bool { return pin.Name == dep.Name }
	switch {
	case lacks.Unknown:
		return nil, fault.Permanentf("%s", lacks.Why)
	case len(pins) > 0 && !slices.EqualFunc(pins, lacks.Dependencies, sameName):
		return nil, fault.Permanentf("it lacks other dependencies than those that are pinned")
	case len(lacks.Dependencies) == 0:
		return source, nil
	}
	key := fmt.Sprintf("complete %s %t %q %s", source.Digest, request.Chart.UpdateDependencies, pins, runKey(request))
	if done := f.archives.Get(key); done != nil {
		return done.Value(), nil
	}
	files, added, err := f.dependencies(ctx, request, lacks.Dependencies)
	if err != nil {
		return nil, err
	}
	data, err := f.parser.Add(ctx, source.Archive, files)
	if err != nil {
		return nil, unreadable(err)
	}
	done, err := f.describe(ctx, source.Digest, data)
	if err != nil {
		return nil, err
	}
	done.added = added
	first, _ := f.archives.GetOrSet(key, done)
	return first.Value(), nil
}

// runKey stands for a run and for what its repositories' names mean.
func runKey(request Request) string {
	var key strings.Builder
	fmt.Fprint(&key, request.NotBefore.UnixNano())
	for _, repo := range request.Repositories {
		fmt.Fprintf(&key, " %q %q", repo.Name, repo.URL)
	}
	return pack.Digest([]byte(key.String()))
}

// dependencies returns the files to add, and what each of the missing has resolved to.
func (f *Fetcher) dependencies(
	ctx context.Context, request Request, missing []pack.Dependency,
) ([]*pack.File, []api.Dependency, error) {
	files, resolved := make([]*pack.File, len(missing)), make([]api.Dependency, len(missing))
	pins := request.Chart.Dependencies
	var size atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDependencies)
	for i, dep := range missing {
		if len(pins) > 0 && pins[i].Digest != "" {
			dep.Chart.Version, dep.Chart.Digest = pins[i].Version, pins[i].Digest
		}
		fetch := func() error {
			found, version, err := f.dependency(ctx, request, dep.Chart)
			switch {
			case err != nil:
				return redact.Errorf("dependency %s: %w", dep.Name, err)
			case found.Name != dep.Name:
				return fault.Permanentf("dependency %s: its repository serves a chart named %s instead", dep.Name, found.Name)
			case size.Add(int64(len(found.Archive))) > pack.MaxArchiveBytes:
				return fault.Permanentf("with its dependencies, %w", pack.ErrArchiveTooLarge)
			}
			files[i] = &pack.File{Name: dep.Folder + found.Name + "-" + found.Version + ".tgz", Data: found.Archive}
			resolved[i] = api.Dependency{Name: dep.Name, Version: version, Digest: found.Digest}
			return nil
		}
		group.Go(func() error { return fault.Catch(fetch) })
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	// Aliases name one chart several times.
	slices.SortStableFunc(files, func(a, b *pack.File) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(files, func(a, b *pack.File) bool { return a.Name == b.Name }), resolved, nil
}

// dependency gives every step of a run the same answer, whatever is published meanwhile.
func (f *Fetcher) dependency(ctx context.Context, request Request, wanted api.Chart) (*archive, string, error) {
	request.Chart, request.Deployed = wanted, nil
	if wanted.Digest != "" {
		return f.remote(ctx, request)
	}
	key := referenceKey(wanted, wanted.Version, runKey(request))
	pinned := f.pins.Get(key)
	if pinned == nil {
		found, version, err := f.remote(ctx, request)
		if err != nil {
			return nil, "", err
		}
		pinned, _ = f.pins.GetOrSet(key, pin{version, found.Digest})
		if pinned.Value().digest == found.Digest {
			return found, version, nil
		}
	}
	request.Chart.Version, request.Chart.Digest = pinned.Value().version, pinned.Value().digest
	return f.remote(ctx, request)
}
