package fetch

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
)

const maxIndexBytes = 100 << 20

// index is the little of an index.yaml that is needed, by chart name.
type index map[string][]indexEntry

type indexEntry struct {
	Version string   `json:"version" yaml:"version"`
	URLs    []string `json:"urls" yaml:"urls"`
	Digest  string   `json:"digest" yaml:"digest"`
}

func (f *Fetcher) fromIndex(ctx context.Context, c *client, source pack.Source, request Request) (*offer, error) {
	key := c.key + source.URL.String()
	var entry indexEntry
	err := f.indexes.search(ctx, key, request.NotBefore,
		func(ctx context.Context) (index, int, error) { return downloadIndex(ctx, c, source.URL) },
		func(listed index) (err error) {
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

// fromIndexedRegistry follows an index that points into a registry, which has
// credentials of its own unless the repository passes its own on.
func (f *Fetcher) fromIndexedRegistry(ctx context.Context, c *client, target *url.URL, version string, request Request) (*offer, error) {
	request.Chart.Ref, request.Chart.Repo, request.Chart.Version = target.String(), "", version
	if c.access.PassCredentials {
		return f.fromRegistry(ctx, c, target, request)
	}
	return f.resolve(ctx, request)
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

func downloadIndex(ctx context.Context, c *client, repository *url.URL) (index, int, error) {
	target := repository.JoinPath("index.yaml")
	data, err := c.get(ctx, target, maxIndexBytes, compressed)
	if err != nil {
		return nil, 0, err
	}
	var file struct {
		APIVersion string `json:"apiVersion" yaml:"apiVersion"`
		Entries    index  `json:"entries" yaml:"entries"`
	}
	if json.Unmarshal(data, &file) != nil {
		err = yaml.Unmarshal(data, &file)
	}
	if err != nil || file.APIVersion == "" {
		return nil, 0, fault.Permanentf("%s is not the index of a chart repository: check the repository's URL", display(target))
	}
	size := 0
	for _, entries := range file.Entries {
		size += 256 * len(entries)
	}
	return file.Entries, size, nil
}

func (i index) find(name, wanted, where string) (indexEntry, error) {
	entries := slices.DeleteFunc(slices.Clone(i[name]), func(entry indexEntry) bool { return len(entry.URLs) == 0 })
	if len(entries) == 0 {
		hint := ""
		if near := nearestNames(slices.Collect(maps.Keys(i)), name); len(near) > 0 {
			hint = fmt.Sprintf("; the nearest are %q", near)
		}
		return indexEntry{}, missingf("%s has no chart %q%s", where, name, hint)
	}
	versions := make([]string, len(entries))
	for n, entry := range entries {
		versions[n] = entry.Version
	}
	version, err := choose(versions, wanted, where)
	if err != nil {
		return indexEntry{}, err
	}
	return entries[slices.Index(versions, version)], nil
}
