// Package fetch fetches charts for the worker, from HTTP repositories, URLs and
// OCI registries, and completes them with their dependencies. Its errors carry
// treatments and no credentials.
package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/jellydator/ttlcache/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
)

// MissingGrace is how long a chart or a version may stay missing before that
// is final. A pipeline often deploys a moment before its chart is published.
const MissingGrace = 30 * time.Second

const (
	defaultCacheBytes = 1 << 30
	memoryCacheBytes  = 64 << 20
	maxRemembered     = 8192
	maxTransports     = 32
)

// Options configure a Fetcher.
type Options struct {
	// CacheDir holds archives by digest. Processes may share it. When it is
	// empty or cannot be written, charts are kept in memory only.
	CacheDir string
	// MaxCacheBytes bounds CacheDir. Zero means 1 GiB.
	MaxCacheBytes int64
}

// Request names a chart and the ways to reach it.
type Request struct {
	Chart        api.Chart
	Repositories []api.Repository
	// ReadSecret returns the data of the Secret that an Access names.
	ReadSecret func(ctx context.Context, ref string) (map[string][]byte, error)
	// NotBefore is the start of the run. An index or a tag list read since then
	// is reused, and a dependency's range resolves once for each NotBefore.
	NotBefore time.Time
}

// Fetched is a chart that is ready to render.
type Fetched struct {
	Name string
	// Version, with Digest, fetches the same chart again.
	Version    string
	AppVersion string
	// Digest is that of the archive at the source, which api.Chart.Digest pins.
	Digest string
	// Archive has every dependency. It is shared, and must not be changed.
	Archive []byte
	// ContentDigest changes exactly when the files in Archive do.
	ContentDigest string
	// HasCRDs is whether the chart or any subchart, enabled or not, has crds/.
	HasCRDs bool
}

// Fetcher fetches and caches charts. It is safe for concurrent use.
type Fetcher struct {
	disk diskCache
	// archives is by digest and, for completed charts, by a key of the request.
	archives *ttlcache.Cache[string, *archive]
	// proven remembers which references led to a digest, and which keyrings vouch for one.
	proven     *ttlcache.Cache[string, struct{}]
	pins       *ttlcache.Cache[string, pin]
	transports *ttlcache.Cache[string, *http.Transport]
	indexes    listings[index]
	tags       listings[[]string]
	manifests  listings[layers]
	flights    singleflight.Group
}

// NewFetcher returns a Fetcher. It touches neither the disk nor the network.
func NewFetcher(options Options) *Fetcher {
	return &Fetcher{
		disk:       diskCache{dir: options.CacheDir, limit: cmp.Or(options.MaxCacheBytes, defaultCacheBytes)},
		archives:   bySize(memoryCacheBytes, func(a *archive) int { return cap(a.Archive) }),
		proven:     byCount[struct{}](maxRemembered),
		pins:       byCount[pin](maxRemembered),
		transports: byCount[*http.Transport](maxTransports),
		indexes:    listings[index]{kept: bySize(memoryCacheBytes, listing[index].bytes)},
		tags:       listings[[]string]{kept: bySize(memoryCacheBytes/8, listing[[]string].bytes)},
		manifests:  listings[layers]{kept: bySize(memoryCacheBytes/8, listing[layers].bytes)},
	}
}

func byCount[V any](limit uint64) *ttlcache.Cache[string, V] {
	return ttlcache.New(ttlcache.WithCapacity[string, V](limit))
}

// bySize keeps even an entry that is larger than the limit, until the next comes.
func bySize[V any](limit int, size func(V) int) *ttlcache.Cache[string, V] {
	const overhead = 1 << 10
	return ttlcache.New(ttlcache.WithMaxCost(uint64(limit), func(item ttlcache.CostItem[string, V]) uint64 {
		return uint64(min(size(item.Value)+overhead, limit))
	}))
}

// Fetch returns the chart with its dependencies. With a Digest and an exact
// Version it is served from the cache, if it is there, with no network.
func (f *Fetcher) Fetch(ctx context.Context, request Request) (*Fetched, error) {
	label, get := pack.Describe(request.Chart), f.remote
	if len(request.Chart.Archive) > 0 {
		label, get = "archive", f.local
	} else if request.Chart.Path != "" {
		return nil, fault.Permanentf("chart %s is a path on the starter's disk, and was not packed", request.Chart.Path)
	}
	source, version, err := get(ctx, request)
	if err != nil {
		return nil, fmt.Errorf("chart %s: %w", label, err)
	}
	complete, err := f.complete(ctx, request, source)
	if err != nil {
		return nil, fmt.Errorf("chart %s: %w", source.Name, err)
	}
	fetched := complete.Fetched
	fetched.Version, fetched.Digest = version, source.Digest
	return &fetched, nil
}

func (f *Fetcher) local(ctx context.Context, request Request) (*archive, string, error) {
	if request.Chart.Verify {
		return nil, "", fault.Permanentf("a packed chart has no provenance file: verify it by its path")
	}
	digest := pack.Digest(request.Chart.Archive)
	if err := pack.CheckDigest(digest, request.Chart.Digest); err != nil {
		return nil, "", permanent(err)
	}
	opened, err := f.open(ctx, digest, request.Chart.Archive)
	if err != nil {
		return nil, "", err
	}
	return opened, opened.Version, nil
}

// archive is a checked archive, with what later calls need to know of it.
type archive struct {
	Fetched
	// incomplete is whether it may lack dependencies.
	incomplete bool
}

func (f *Fetcher) open(ctx context.Context, digest string, data []byte) (*archive, error) {
	if known := f.archives.Get(digest); known != nil {
		return known.Value(), nil
	}
	return share(ctx, &f.flights, "open "+digest, func(context.Context) (*archive, error) {
		opened, err := inspect(digest, data)
		if err == nil {
			f.archives.Set(digest, opened, ttlcache.NoTTL)
		}
		return opened, err
	})
}

func inspect(digest string, data []byte) (*archive, error) {
	contents, err := pack.Open(data)
	if err != nil {
		return nil, permanent(err)
	}
	metadata := contents.Chart.Metadata
	missing, err := contents.Missing(true)
	return &archive{
		Fetched: Fetched{
			Name: metadata.Name, Version: metadata.Version, AppVersion: metadata.AppVersion,
			Digest: digest, Archive: data, ContentDigest: contents.Digest,
			HasCRDs: len(contents.Chart.CRDObjects()) > 0,
		},
		incomplete: len(missing) > 0 || err != nil,
	}, nil
}

func permanent(err error) error {
	if err == nil {
		return nil
	}
	return fault.Permanentf("%w", err)
}

// share runs work once for all who ask for key at the same time. One caller's
// cancellation ends only its own wait; work is bounded by its own timeouts.
func share[T any](ctx context.Context, group *singleflight.Group, key string, work func(context.Context) (T, error)) (T, error) {
	var none T
	if err := ctx.Err(); err != nil {
		return none, err
	}
	select {
	case result := <-group.DoChan(key, func() (value any, err error) {
		// DoChan would turn a parser's panic into the end of the worker.
		defer func() {
			if recover() != nil {
				err = permanent(errors.New("what the source holds crashed its parser"))
			}
		}()
		return work(context.WithoutCancel(ctx))
	}):
		value, _ := result.Val.(T)
		return value, result.Err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
