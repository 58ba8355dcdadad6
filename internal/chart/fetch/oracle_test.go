package fetch_test

import (
	"context"
	"flag"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/api"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

// pulled returns the digest of what a Helm CLI pulls, or nothing if it fails.
func pulled(t *testing.T, helm string, repo *testrepo.Repo, version string) string {
	t.Helper()
	dir := t.TempDir()
	args := []string{"pull", "app", "--repo", repo.URL}
	if repo.Access.PlainHTTP {
		args = []string{"pull", repo.URL + "/app", "--plain-http"}
	}
	pull := exec.CommandContext(t.Context(), testtool.Path(t, helm), append(args, "--version="+version, "--destination", dir)...)
	pull.Env = append(os.Environ(), "HELM_CACHE_HOME="+t.TempDir())
	if pull.Run() != nil {
		return ""
	}
	files, _ := filepath.Glob(filepath.Join(dir, "*"))
	require.Len(t, files, 1)
	archive, err := os.ReadFile(files[0])
	require.NoError(t, err)
	return pack.Digest(archive)
}

func TestGeneratedVersionsResolveAsBothHelmsPullThem(t *testing.T) {
	version := rapid.StringMatching(`(v|||)[12](\.[012](\.[017](-rc\.[12]||)(\+[ab]||)|\.[01]|)|\.[01]\.0|)`)
	rangeOf := rapid.StringMatching(`(\^|~|>=|<|=|!=)v?[12](\.[012](\.[01](-0)?)?)?|[12]\.(x|[01]\.\*)|\*|>=1\.1 <2|1\.0 - 1\.2|\^1 \|\| \^2-0|`)
	eachKind(t, func(t *testing.T, start starter) {
		found := 0
		for seed := range *cases {
			versions := rapid.SliceOfNDistinct(version, 3, 14, rapid.ID).Example(seed)
			wanted := rapid.OneOf(version, rapid.SampledFrom(versions), rangeOf, rangeOf).Example(seed + 1000)
			repo := start(t, testrepo.Options{})
			publish(repo, versions...)
			got := ""
			if fetched, err := fetcher().Fetch(t.Context(), app(repo, wanted)); err == nil {
				got, found = fetched.Digest, found+1
			}
			// Where Helm sees no tag at all, helmflow takes those with a v.
			strict := func(version string) bool {
				return version[0] != 'v' && strings.Count(strings.Split(version, "-")[0], ".") == 2
			}
			for _, helm := range []string{"helm3", "helm4"} {
				want := pulled(t, helm, repo, wanted)
				if want != "" || !repo.Access.PlainHTTP || slices.ContainsFunc(versions, strict) {
					require.Equal(t, want, got, "%s: %q among %q", helm, wanted, versions)
				}
			}
		}
		require.Greater(t, found, *cases/3)
	})
}

var cases = flag.Int("cases", 25, "how many generated cases are held against the Helm CLIs")

func TestARegistrysShortVersionIsATagAndItsErrorNamesTheRange(t *testing.T) {
	testrepo.Home(t)
	repo := testrepo.OCI(t, testrepo.Options{})
	publish(repo, "1.2.7", "v1.3.0")
	_ = refused(t, fetcher(), app(repo, "1.2"), fault.ClassDoubtful, "takes 1.2 for a tag, and 1.2.x for a range, which has 1.2.7")
	require.Equal(t, "1.2.7", mustFetch(t, fetcher(), app(repo, "^1")).Version)
	repo = testrepo.OCI(t, testrepo.Options{})
	publish(repo, "v1.2.7", "v1.3.0")
	require.Equal(t, "v1.3.0", mustFetch(t, fetcher(), app(repo, "^1")).Version)
}

func TestADeployedTagThatHelmPassesOverStaysACandidate(t *testing.T) {
	testrepo.Home(t)
	repo := testrepo.OCI(t, testrepo.Options{})
	publish(repo, "1.2.0", "1.2.7", "v1.1.0", "v1.3.0", "v1.4.0", "2.0.0", "v2.0.0", "v3.0.0", "0.5", "0.5.0")
	for _, c := range []struct{ wanted, deployed, want string }{
		{"^1", "", "1.2.7"},
		{"^1", "v1.3.0", "v1.3.0"},
		{"^1", "1.3.0", "v1.3.0"},
		{"^1", "v1.1.0", "1.2.7"},
		{"^1", "v1.9.0", "1.2.7"},
		{"~1.2", "v1.3.0", "1.2.7"},
		{"^2", "v2.0.0", "v2.0.0"},
		{"^2", "2.0.0", "2.0.0"},
		{"^3", "v3.0.0", "v3.0.0"},
		{"", "v3.0.0", "v3.0.0"},
		{"1.2", "1.2.7", "1.2.7"},
		{"0.5", "0.5.0", "0.5"},
	} {
		request := app(repo, c.wanted)
		request.Deployed = func(context.Context, map[string]string) (string, error) { return c.deployed, nil }
		require.Equal(t, c.want, mustFetch(t, fetcher(), request).Version, c)
		newest, err := fetcher().Newest(t.Context(), request)
		require.NoError(t, err)
		require.Equal(t, c.want, newest.InRange, c)
	}
}

func TestAChartIsFoundInsideAnImageIndex(t *testing.T) {
	testrepo.Home(t)
	repo := testrepo.OCI(t, testrepo.Options{})
	one, other := publish(repo, "1.0.0"), publish(repo, "2.0.0")
	repo.Index("app", "1.0.0", "1.0.0")
	require.Equal(t, one.Digest, pulled(t, "helm4", repo, "1.0.0"))
	require.Equal(t, one.Digest, mustFetch(t, fetcher(), app(repo, "1.0.0")).Digest)
	repo.Index("app", "3.0.0", one.ManifestDigest, other.ManifestDigest)
	_ = refused(t, fetcher(), app(repo, "3.0.0"), fault.ClassPermanent, "lists 2 charts")
}

// GitHub's API describes a release's asset, unless it is asked for application/octet-stream.
func TestAnArchiveIsAskedForAsOne(t *testing.T) {
	testrepo.Home(t)
	repo, chart := testrepo.HTTP(t, testrepo.Options{}), testrepo.Pack(t, testrepo.Files("app", "1.0.0"))
	repo.Intercept(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.Header.Get("Accept"), "application/octet-stream") {
			_, _ = w.Write(chart.Archive)
		} else {
			_, _ = w.Write([]byte(`{"id": 7, "name": "app-1.0.0.tgz"}`))
		}
	})
	require.Equal(t, chart.Digest, mustFetch(t, fetcher(), fetch.Request{Chart: api.Chart{Ref: repo.URL + "/releases/assets/7"}}).Digest)
}
