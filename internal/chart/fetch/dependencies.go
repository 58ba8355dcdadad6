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
)

const (
	parallelDependencies = 4
	maxDependencies      = 200
)

// pin is what a dependency resolved to in one run.
type pin struct{ version, digest string }

// complete adds the dependencies that source lacks.
func (f *Fetcher) complete(ctx context.Context, request Request, source *archive) (*archive, error) {
	if !source.incomplete {
		return source, nil
	}
	key := fmt.Sprintf("complete %s %t %s", source.Digest, request.Chart.UpdateDependencies, runKey(request))
	if done := f.archives.Get(key); done != nil {
		return done.Value(), nil
	}
	contents, err := pack.Open(source.Archive)
	if err != nil {
		return nil, permanent(err)
	}
	missing, err := contents.Missing(request.Chart.UpdateDependencies)
	if err != nil {
		return nil, permanent(err)
	}
	added, err := f.dependencies(ctx, request, missing)
	if err != nil {
		return nil, err
	}
	data, err := pack.Pack(source.Name, append(contents.Files, added...))
	if err != nil {
		return nil, permanent(err)
	}
	done, err := inspect(source.Digest, data)
	if err != nil {
		return nil, err
	}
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

func (f *Fetcher) dependencies(ctx context.Context, request Request, missing []pack.Dependency) ([]*pack.File, error) {
	if len(missing) > maxDependencies {
		return nil, fault.Permanentf("it has more than the limit of %d dependencies to fetch", maxDependencies)
	}
	files := make([]*pack.File, len(missing))
	var size atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDependencies)
	for i, dep := range missing {
		group.Go(func() error {
			found, err := f.dependency(ctx, request, dep.Chart)
			switch {
			case err != nil:
				return fmt.Errorf("dependency %s: %w", dep.Name, err)
			case found.Name != dep.Name:
				return fault.Permanentf("dependency %s: its repository serves a chart named %s instead", dep.Name, found.Name)
			case size.Add(int64(len(found.Archive))) > pack.MaxArchiveBytes:
				return fault.Permanentf("with its dependencies, %w", pack.ErrArchiveTooLarge)
			}
			files[i] = &pack.File{Name: dep.Folder + found.Name + "-" + found.Version + ".tgz", Data: found.Archive}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	// Aliases name one chart several times.
	slices.SortStableFunc(files, func(a, b *pack.File) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(files, func(a, b *pack.File) bool { return a.Name == b.Name }), nil
}

// dependency gives every step of a run the same answer, whatever is published meanwhile.
func (f *Fetcher) dependency(ctx context.Context, request Request, wanted api.Chart) (*archive, error) {
	key := referenceKey(wanted, wanted.Version, runKey(request))
	request.Chart = wanted
	pinned := f.pins.Get(key)
	if pinned == nil {
		found, version, err := f.remote(ctx, request)
		if err != nil {
			return nil, err
		}
		if pinned, _ = f.pins.GetOrSet(key, pin{version, found.Digest}); pinned.Value().digest == found.Digest {
			return found, nil
		}
	}
	request.Chart.Version, request.Chart.Digest = pinned.Value().version, pinned.Value().digest
	found, _, err := f.remote(ctx, request)
	return found, err
}
