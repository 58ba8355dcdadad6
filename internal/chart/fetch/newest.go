package fetch

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"

	"github.com/Masterminds/semver/v3"

	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/redact"
)

// Newest is what a chart's source has. A field is empty if there is no such version, and both are for an archive's URL.
type Newest struct {
	// InRange is what the chart's version resolves to, and Newest the highest of all. That is stable unless InRange is not, or none is.
	InRange, Newest string
}

// listingAge is how old a list of versions may be where no run says.
const listingAge = 10 * time.Second

// Newest looks a remote chart's versions up, and downloads none.
func (f *Fetcher) Newest(ctx context.Context, request Request) (Newest, error) {
	if request.NotBefore.IsZero() {
		request.NotBefore = time.Now().Add(-listingAge)
	}
	versions, tag, err := f.available(ctx, request)
	if err != nil {
		return Newest{}, redact.Errorf("chart %s: %w", pack.Describe(request.Chart), err)
	}
	found := Newest{InRange: tag}
	if tag == "" {
		found.InRange, _ = choose(versions, request.Chart.Version, "") // None leaves it empty.
	}
	stable, _ := choose(versions, "", "")
	candidates := []string{stable, found.InRange}
	if stable == "" || slices.ContainsFunc(ascending(candidates), func(v *semver.Version) bool { return v.Prerelease() != "" }) {
		candidates = versions
	}
	if sorted := ascending(candidates); len(sorted) > 0 {
		found.Newest = sorted[len(sorted)-1].Original()
	}
	return found, nil
}

// available also returns the tag that the chart resolves to, if a registry has it.
func (f *Fetcher) available(ctx context.Context, request Request) (versions []string, tag string, _ error) {
	source, err := new(pack.UserConfig).Locate(ctx, request.Chart, request.Repositories)
	if err != nil {
		return nil, "", permanent(err)
	}
	c, err := f.connect(ctx, source, request)
	switch {
	case err != nil:
		return nil, "", err
	case source.URL.Scheme == "oci":
		a, err := newArtifact(c, source.URL)
		if err != nil {
			return nil, "", err
		}
		err = f.tags.search(ctx, a.key, request.NotBefore, a.versions, func(listed []string) error { versions = listed; return nil })
		tag = strings.ReplaceAll(a.Reference.Reference, "_", "+")
		if tag == "" {
			tag, _ = request.chooseAmong(ctx, versions, "") // None leaves it empty.
		}
		if !slices.Contains(versions, tag) {
			tag = ""
		}
		return forRanges(versions), tag, err
	case source.Name == "":
		return nil, "", nil
	}
	err = f.inIndex(ctx, c, source.URL, request.NotBefore, func(listed index) error {
		for _, entry := range listed[source.Name] {
			versions = append(versions, entry.Version)
		}
		_, err := listed.find(source.Name, ">=0.0.0-0", "repository "+display(source.URL))
		return err
	})
	return versions, "", err
}

// Catalog returns the versions of each chart in an HTTP repository.
func (f *Fetcher) Catalog(ctx context.Context, repository api.Repository, notBefore time.Time) (map[string][]string, error) {
	request := Request{Chart: api.Chart{Ref: "any", Repo: repository.URL}, Repositories: []api.Repository{repository}}
	source, err := new(pack.UserConfig).Locate(ctx, request.Chart, request.Repositories)
	if err != nil {
		return nil, permanent(err)
	}
	c, err := f.connect(ctx, source, request)
	if err != nil {
		return nil, err
	}
	versions := map[string][]string{}
	return versions, f.inIndex(ctx, c, source.URL, notBefore, func(listed index) error {
		for name, entries := range listed {
			for _, entry := range entries {
				versions[name] = append(versions[name], entry.Version)
			}
		}
		return nil
	})
}
