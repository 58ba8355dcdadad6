package fetch

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

const (
	maxIndexBytes = 100 << 20
	// smallIndexBytes is the size up to which any number of indexes are read side by side.
	smallIndexBytes = 4 << 20
	pieceBytes      = 1 << 20
)

type index pack.Index

func (f *Fetcher) fromIndex(ctx context.Context, c *client, source pack.Source, request Request) (*offer, error) {
	key := c.key + source.URL.String()
	var entry pack.IndexEntry
	err := f.inIndex(ctx, c, source.URL, request.NotBefore, func(listed index) (err error) {
		entry, err = listed.find(source.Name, request.Chart.Version, "repository "+display(source.URL))
		return err
	})
	if err != nil {
		return nil, err
	}
	target, err := url.Parse(entry.URLs[0])
	if err != nil {
		return nil, fault.Permanentf("the index of %s has no valid URL for version %s", display(source.URL), entry.Version)
	}
	if !target.IsAbs() {
		base := *source.URL
		base.Path, base.RawPath = strings.TrimSuffix(base.Path, "/")+"/", strings.TrimSuffix(base.EscapedPath(), "/")+"/"
		if target = base.ResolveReference(target); base.RawQuery != "" && pack.SameOrigin(&base, target) {
			target.RawQuery = base.RawQuery
		}
	}
	var offered *offer
	switch target.Scheme {
	case "oci":
		if offered, err = f.fromIndexedRegistry(ctx, c, target, entry.Version, request); err != nil {
			return nil, err
		}
	case "http", "https":
		offered = fromURL(c, target)
		if digest := "sha256:" + strings.ToLower(strings.TrimPrefix(entry.Digest, "sha256:")); digestPattern.MatchString(digest) {
			offered.digest = digest
		}
		offered.withdraw = func() { f.indexes.kept.Delete(key) }
	default:
		return nil, fault.Permanentf("the index of %s names a %s: URL, which is not supported", display(source.URL), target.Scheme)
	}
	offered.version = entry.Version
	return offered, nil
}

func (f *Fetcher) inIndex(ctx context.Context, c *client, repository *url.URL, notBefore time.Time, find func(index) error) error {
	download := func(ctx context.Context) (index, int, error) { return f.downloadIndex(ctx, c, repository) }
	return f.indexes.search(ctx, c.key+repository.String(), notBefore, download, find)
}

// fromIndexedRegistry follows an index that points into a registry, which has
// credentials of its own unless the repository passes its own on.
func (f *Fetcher) fromIndexedRegistry(ctx context.Context, c *client, target *url.URL, version string, request Request) (*offer, error) {
	request.Chart.Ref, request.Chart.Repo, request.Chart.Version = target.String(), "", version
	if c.access.PassCredentials {
		return f.fromRegistry(ctx, c, target, request)
	}
	source, err := new(pack.UserConfig).Locate(ctx, request.Chart, request.Repositories)
	if err != nil {
		return nil, permanent(err)
	}
	return f.resolve(ctx, source, request)
}

func fromURL(c *client, target *url.URL) *offer {
	signature := *target
	signature.Path, signature.RawPath = target.Path+provenanceSuffix, target.EscapedPath()+provenanceSuffix
	return &offer{
		key:      c.key + target.String(),
		fileName: path.Base(target.Path),
		archive: func(ctx context.Context) ([]byte, error) {
			return c.get(ctx, target, pack.MaxArchiveBytes, asStored)
		},
		provenance: func(ctx context.Context) ([]byte, error) {
			return c.get(ctx, &signature, pack.MaxProvenanceBytes, asStored)
		},
	}
}

func (f *Fetcher) downloadIndex(ctx context.Context, c *client, repository *url.URL) (index, int, error) {
	target := repository.JoinPath("index.yaml")
	where := display(target)
	body, err := c.open(ctx, target, maxIndexBytes, compressed)
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = body.Close() }()
	var pieces [][]byte
	for size := 0; size == len(pieces)*pieceBytes; {
		if size == smallIndexBytes {
			select {
			case f.large <- struct{}{}:
				defer func() { <-f.large }()
			case <-ctx.Done():
				return nil, 0, ctx.Err()
			}
		}
		piece, err := io.ReadAll(io.LimitReader(body, pieceBytes))
		if err != nil {
			return nil, 0, outage(where, err)
		}
		if pieces, size = append(pieces, piece), size+len(piece); size > maxIndexBytes {
			return nil, 0, tooLarge(where, maxIndexBytes)
		}
	}
	listed, err := f.parser.Index(ctx, pieces)
	if err != nil {
		return nil, 0, redact.Errorf("%s: %w", where, unreadable(err))
	}
	return index(listed), listed.Size(), nil
}

func (i index) find(name, wanted, where string) (pack.IndexEntry, error) {
	entries := slices.DeleteFunc(slices.Clone(i[name]), func(entry pack.IndexEntry) bool { return len(entry.URLs) == 0 })
	if len(entries) == 0 {
		hint := ""
		if near := nearestNames(slices.Collect(maps.Keys(i)), name); len(near) > 0 {
			hint = fmt.Sprintf("; the nearest are %q", near)
		}
		return pack.IndexEntry{}, missingf("%s has no chart %q%s", where, name, hint)
	}
	versions := make([]string, len(entries))
	for n, entry := range entries {
		versions[n] = entry.Version
	}
	version, err := choose(versions, wanted, where)
	if err != nil {
		return pack.IndexEntry{}, err
	}
	return entries[slices.Index(versions, version)], nil
}
