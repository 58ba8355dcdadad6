package fetch_test

import (
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

func umbrella(repository string) map[string]string {
	return map[string]string{"Chart.yaml": fmt.Sprintf(`{apiVersion: v2, name: shop, version: 1.0.0, dependencies: [
 {name: app, version: 1.x, repository: %[1]q}, {name: app, alias: twin, version: 1.x, repository: %[1]q}]}`, repository)}
}

func subchartVersion(t *testing.T, fetched *fetch.Fetched) string {
	t.Helper()
	contents, err := pack.Open(fetched.Archive)
	require.NoError(t, err)
	require.Len(t, contents.Chart.Dependencies(), 1)
	return contents.Chart.Dependencies()[0].Metadata.Version
}

func TestAnUnlockedRangeResolvesOncePerRun(t *testing.T) {
	eachKind(t, func(t *testing.T, start starter) {
		repo, f := start(t, testrepo.Options{Token: "secret"}), fetcher()
		publish(repo, "1.0.0")
		source := testrepo.Pack(t, umbrella("@corp"))
		request := app(repo, "")
		request.Chart = api.Chart{Archive: source.Archive}
		first := mustFetch(t, f, request)
		require.Equal(t, source.Digest, first.Digest)

		publish(repo, "1.1.0")
		next := request
		next.NotBefore = time.Now()
		second := mustFetch(t, f, next)
		require.Equal(t, "1.1.0", subchartVersion(t, second))
		require.Equal(t, first.Digest, second.Digest)
		require.NotEqual(t, first.ContentDigest, second.ContentDigest)

		repo.Down()
		require.Equal(t, first, mustFetch(t, f, request))
		require.Equal(t, "1.0.0", subchartVersion(t, first))
	})
}

func TestPinnedDependenciesAreFetchedAsTheyWereOrNotAtAll(t *testing.T) {
	eachKind(t, func(t *testing.T, start starter) {
		repo := start(t, testrepo.Options{})
		publish(repo, "1.0.0")
		request := app(repo, "")
		request.Chart = api.Chart{Archive: testrepo.Pack(t, umbrella("@corp")).Archive}
		first := mustFetch(t, fetcher(), request)
		pinned := request
		pinned.Chart.Dependencies = first.Dependencies

		publish(repo, "1.1.0")
		f := fetcher()
		require.Equal(t, "1.1.0", subchartVersion(t, mustFetch(t, f, request)))
		require.Equal(t, first, mustFetch(t, f, pinned))

		again := testrepo.Files("app", "1.0.0")
		again["values.yaml"] = "pushed: again"
		repo.Publish(again)
		_, err := fetcher().Fetch(t.Context(), pinned)
		require.ErrorContains(t, err, "not the pinned "+first.Dependencies[0].Digest)

		pinned.Chart.Dependencies = first.Dependencies[:1]
		_, err = fetcher().Fetch(t.Context(), pinned)
		require.ErrorContains(t, err, "other dependencies than those that are pinned")
	})
}

func TestALockThatHelmWroteIsObeyedUnlessUpdating(t *testing.T) {
	eachKind(t, func(t *testing.T, start starter) {
		repo := start(t, testrepo.Options{})
		publish(repo, "1.0.0")
		dir := testrepo.Write(t, t.TempDir(), umbrella(repo.URL))
		out, err := exec.Command(testtool.Path(t, "helm3"), "dependency", "update", "--plain-http", dir).CombinedOutput()
		require.NoError(t, err, "%s", out)
		testrepo.Write(t, dir, map[string]string{".helmignore": "*.tgz"})
		publish(repo, "1.1.0")

		request := app(repo, "")
		request.Chart = api.Chart{}
		request.Chart.Archive, err = pack.PackDirectory(dir)
		require.NoError(t, err)
		f := fetcher()
		require.Equal(t, "1.0.0", subchartVersion(t, mustFetch(t, f, request)))
		request.Chart.UpdateDependencies = true
		require.Equal(t, "1.1.0", subchartVersion(t, mustFetch(t, f, request)))
	})
}

func TestContentDigestIgnoresHowFilesWerePacked(t *testing.T) {
	a, b := &pack.File{Name: "Chart.yaml", Data: []byte("{name: a, version: 1.0.0}")}, &pack.File{Name: "b"}
	packed := func(folder string, files ...*pack.File) *fetch.Fetched {
		archive, err := pack.Pack(folder, files)
		require.NoError(t, err)
		return mustFetch(t, fetcher(), fetch.Request{Chart: api.Chart{Archive: archive}})
	}
	require.Equal(t, packed("x", a, b).ContentDigest, packed("y", b, a).ContentDigest)
	require.NotEqual(t, packed("x", a, b).ContentDigest, packed("x", a, &pack.File{Name: "c"}).ContentDigest)
}
