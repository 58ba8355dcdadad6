// Package fetch fetches charts for the worker, from HTTP repositories, URLs and
// OCI registries, and completes them with their dependencies. Its errors carry
// treatments and no credentials.
package fetch

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/jellydator/ttlcache/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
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
	// Parser is required.
	Parser pack.Parser
	// CacheDir holds archives by digest. Processes may share it. When it is
	// empty or cannot be written, charts are kept in memory only.
	CacheDir string
	// MaxCacheBytes bounds CacheDir. Zero means 1 GiB.
	MaxCacheBytes int64
}

// UserCache returns a CacheDir among the user's caches, if there is a place for those.
func UserCache() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "helmflow", "charts")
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
	// Deployed returns the version that the release has, which stays a candidate on a registry. It is called only
	// where Helm's choice passes over some tags, and is given them by version. It may be nil.
	Deployed func(ctx context.Context, passedOver map[string]string) (string, error)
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
	// FilesDigest does so for the files at the source, before dependencies were added.
	FilesDigest string
	// Dependencies are those that were added. As api.Chart.Dependencies, they fetch the same again.
	Dependencies []api.Dependency
	// HasCRDs is whether the chart or any subchart, enabled or not, has crds/.
	HasCRDs bool
}

// Fetcher fetches and caches charts. It is safe for concurrent use.
type Fetcher struct {
	disk diskCache
	// archives is by digest and, for completed charts, by a key of the request.
	archives *ttlcache.Cache[string, *archive]
	// proven remembers which references led to a digest, and which keyrings vouch for one.
	proven             *ttlcache.Cache[string, struct{}]
	pins               *ttlcache.Cache[string, pin]
	transports         *ttlcache.Cache[string, *http.Transport]
	indexes            listings[index]
	tags               listings[[]string]
	manifests          listings[layers]
	opening, downloads flights[*archive]
	provenances        flights[[]byte]
	// large is held by the one index that is beyond smallIndexBytes.
	large  chan struct{}
	parser pack.Parser
}

// NewFetcher returns a Fetcher. It touches neither the disk nor the network.
func NewFetcher(options Options) *Fetcher {
	return &Fetcher{
		parser:     options.Parser,
		large:      make(chan struct{}, 1),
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
		return nil, redact.Errorf("chart %s: %w", label, err)
	}
	complete, err := f.complete(ctx, request, source)
	if err != nil {
		return nil, redact.Errorf("chart %s: %w", source.Name, err)
	}
	return &Fetched{
		Name: complete.Name, Version: version, AppVersion: complete.AppVersion, Digest: source.Digest,
		Archive: complete.Archive, ContentDigest: complete.ContentDigest, FilesDigest: source.ContentDigest, HasCRDs: complete.HasCRDs,
		Dependencies: complete.added,
	}, nil
}

// Describe returns what is known of a packed chart. It needs no network.
func (f *Fetcher) Describe(ctx context.Context, packed []byte) (pack.Summary, error) {
	opened, err := f.open(ctx, pack.Digest(packed), packed)
	if err != nil {
		return pack.Summary{}, err
	}
	return opened.Summary, nil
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
	if request.Chart.Ref != "" { // It has been fetched ahead, under that version.
		return opened, request.Chart.Version, nil
	}
	return opened, opened.Version, nil
}

// archive is a checked archive, with what later calls need to know of it.
type archive struct {
	pack.Summary
	// Digest is that of the archive at the source.
	Digest  string
	Archive []byte
	// added are the dependencies that it was completed with.
	added []api.Dependency
}

func (f *Fetcher) open(ctx context.Context, digest string, data []byte) (*archive, error) {
	if known := f.archives.Get(digest); known != nil {
		return known.Value(), nil
	}
	return f.opening.share(ctx, digest, func(ctx context.Context) (*archive, error) {
		opened, err := f.describe(ctx, digest, data)
		if err == nil {
			f.archives.Set(digest, opened, ttlcache.NoTTL)
		}
		return opened, err
	})
}

func (f *Fetcher) describe(ctx context.Context, digest string, data []byte) (*archive, error) {
	summary, err := f.parser.Describe(ctx, data)
	if err != nil {
		return nil, unreadable(err)
	}
	return &archive{Summary: summary, Digest: digest, Archive: data}, nil
}

// unreadable blames the source for a parser's error, unless the parser itself has failed.
func unreadable(err error) error {
	if fault.Classify(err).Cause == fault.CauseRenderer || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return permanent(err)
}

func permanent(err error) error {
	if err == nil {
		return nil
	}
	return fault.Permanentf("%w", err)
}
