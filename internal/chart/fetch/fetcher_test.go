package fetch_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

type starter func(testing.TB, testrepo.Options) *testrepo.Repo

// eachKind holds repositories and registries to one contract.
func eachKind(t *testing.T, test func(t *testing.T, start starter)) {
	t.Helper()
	testrepo.Home(t)
	t.Run("http", func(t *testing.T) { test(t, testrepo.HTTP) })
	t.Run("oci", func(t *testing.T) { test(t, testrepo.OCI) })
}

func app(repo *testrepo.Repo, version string) fetch.Request {
	return fetch.Request{
		Chart:        api.Chart{Ref: "corp/app", Version: version},
		Repositories: []api.Repository{repo.Repository("corp")},
		NotBefore:    time.Now(),
	}
}

func publish(repo *testrepo.Repo, versions ...string) (last *testrepo.Chart) {
	for _, version := range versions {
		last = repo.Publish(testrepo.Files("app", version))
	}
	return last
}

func fetcher() *fetch.Fetcher { return fetch.NewFetcher(fetch.Options{Parser: pack.Here{}}) }

func mustFetch(t *testing.T, f *fetch.Fetcher, request fetch.Request) *fetch.Fetched {
	t.Helper()
	fetched, err := f.Fetch(t.Context(), request)
	require.NoError(t, err)
	return fetched
}

func refused(t *testing.T, f *fetch.Fetcher, request fetch.Request, class fault.Class, text string) error {
	t.Helper()
	_, err := f.Fetch(t.Context(), request)
	require.ErrorContains(t, err, text)
	require.Equal(t, class, fault.Classify(err).Class, "%v", err)
	return err
}

func TestVersionsResolveAsInHelm(t *testing.T) {
	eachKind(t, func(t *testing.T, start starter) {
		repo, f := start(t, testrepo.Options{}), fetcher()
		publish(repo, "1.10.0", "1.2.0", "1.2.1+build.7", "2.0.0", "3.0.0-rc.1")
		for wanted, want := range map[string]string{
			"": "2.0.0", "1.x": "1.10.0", "1.2.x": "1.2.1+build.7", "1.2.0": "1.2.0", "1.2.1+build.7": "1.2.1+build.7", ">0.0.0-0": "3.0.0-rc.1",
		} {
			fetched := mustFetch(t, f, app(repo, wanted))
			require.Equal(t, want, fetched.Version, wanted)
			require.Equal(t, testrepo.Pack(t, testrepo.Files("app", want)).Digest, fetched.Digest)
		}
		_ = refused(t, f, app(repo, "newest"), fault.ClassPermanent, "neither a version nor a range")
	})
}

func TestEveryFormOfReferenceLeadsToTheChart(t *testing.T) {
	testrepo.Home(t)
	login := testrepo.Options{Username: "ci", Password: "hunter2"}
	web, registry, pointing := testrepo.HTTP(t, login), testrepo.OCI(t, login), testrepo.HTTP(t, testrepo.Options{})
	publish(web, "1.0.0+a")
	published := publish(registry, "1.0.0+a")
	pointing.Intercept(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"apiVersion":"v1","entries":{"app":[null,{"version":"1.0.0+a","urls":["%s/app:1.0.0_a"]}]}}`, registry.URL)
	})
	repos := []api.Repository{web.Repository(""), registry.Repository("")}
	for _, wanted := range []api.Chart{
		{Ref: "app", Repo: web.URL + "/"}, {Ref: web.URL + "/app-1.0.0+a.tgz"}, {Ref: "app", Repo: registry.URL},
		{Ref: registry.URL + "/app"}, {Ref: registry.URL + "/app:1.0.0+a"}, {Ref: registry.URL + "/app@" + published.ManifestDigest},
		{Ref: registry.URL + "/app:1.0.0_a@" + published.ManifestDigest}, {Ref: "app", Repo: pointing.URL},
	} {
		first := mustFetch(t, fetcher(), fetch.Request{Chart: wanted, Repositories: repos})
		require.Equal(t, published.Archive, first.Archive)
		wanted.Version, wanted.Digest = first.Version, first.Digest
		require.Equal(t, first, mustFetch(t, fetcher(), fetch.Request{Chart: wanted, Repositories: repos}), "on another worker")
	}
	wrong := api.Chart{Ref: registry.URL + "/app@" + published.ManifestDigest, Version: "2.0.0"}
	_ = refused(t, fetcher(), fetch.Request{Chart: wrong, Repositories: repos}, fault.ClassPermanent, "leads to version 1.0.0+a")
}

func TestAMissingChartIsAwaitedAndNeverCalledFailed(t *testing.T) {
	eachKind(t, func(t *testing.T, start starter) {
		repo, f := start(t, testrepo.Options{}), fetcher()
		exact, ranged := app(repo, "1.5.0"), app(repo, "~1.5")
		wait := func(text string) {
			for _, request := range []fetch.Request{exact, ranged} {
				err := refused(t, f, request, fault.ClassDoubtful, text)
				require.Equal(t, fault.Treatment{Class: fault.ClassDoubtful, Cause: fault.CauseChartMissing, Grace: fetch.MissingGrace}, fault.Classify(err))
				require.NotContains(t, err.Error(), "fail")
			}
		}
		wait("corp/app")
		publish(repo, "0.1.0", "1.2.0", "1.3.0", "1.4.0", "1.6.0", "1.7.0", "9.0.0")
		wait("the nearest are 1.2.0, 1.3.0, 1.4.0, 1.6.0, 1.7.0")
		publish(repo, "1.5.0")
		require.Equal(t, "1.5.0", mustFetch(t, f, exact).Version)
		require.Equal(t, "1.5.0", mustFetch(t, f, ranged).Version)
	})
}

func TestAnOutageIsTransient(t *testing.T) {
	eachKind(t, func(t *testing.T, start starter) {
		repo, f := start(t, testrepo.Options{}), fetcher()
		publish(repo, "1.0.0")
		for _, version := range []string{"1.0.0", "1.x"} {
			repo.Down()
			require.Equal(t, fault.CauseRepository, fault.Classify(refused(t, f, app(repo, version), fault.ClassTransient, "out of reach")).Cause)
			for _, code := range []int{429, 500, 503} {
				repo.Intercept(func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set("Retry-After", "7")
					w.WriteHeader(code)
				})
				err := refused(t, f, app(repo, version), fault.ClassTransient, fmt.Sprint("answers ", code))
				require.Equal(t, fault.Treatment{Class: fault.ClassTransient, Cause: fault.CauseRepository, RetryAfter: 7 * time.Second}, fault.Classify(err))
			}
			repo.Up()
			mustFetch(t, f, app(repo, version))
		}
	})
}

func TestFiftyReleasesShareOneDownloadAndTheNextRunLooksAgain(t *testing.T) {
	eachKind(t, func(t *testing.T, start starter) {
		repo, f := start(t, testrepo.Options{}), fetcher()
		publish(repo, "1.0.0")
		request := app(repo, "1.x")
		var group errgroup.Group
		for range 50 {
			group.Go(func() error {
				_, err := f.Fetch(t.Context(), request)
				return err
			})
		}
		require.NoError(t, group.Wait())
		require.Equal(t, 1, repo.Requests("index.yaml")+repo.Requests("/tags/"))
		require.Equal(t, 1, repo.Requests(".tgz")+repo.Requests("/blobs/"))
		publish(repo, "1.1.0")
		require.Equal(t, "1.0.0", mustFetch(t, f, request).Version)
		require.Equal(t, "1.1.0", mustFetch(t, f, app(repo, "1.x")).Version)
	})
}

func TestAPinnedChartNeedsNoNetworkAndIsAlwaysTheOnePinned(t *testing.T) {
	eachKind(t, func(t *testing.T, start starter) {
		repo, options := start(t, testrepo.Options{}), fetch.Options{Parser: pack.Here{}, CacheDir: t.TempDir()}
		request := app(repo, "1.0.0")
		request.Chart.Digest = publish(repo, "2.0.0", "1.0.0").Digest
		f := fetch.NewFetcher(options)
		first := mustFetch(t, f, request)
		repo.Down()
		require.Equal(t, first, mustFetch(t, f, request))
		require.Equal(t, first, mustFetch(t, fetch.NewFetcher(options), request), "from the disk")
		repo.Up()

		raised := request
		raised.Chart.Version = "2.0.0"
		_ = refused(t, f, raised, fault.ClassPermanent, "not the pinned")

		cached := strings.Replace(first.Digest, ":", "-", 1) + ".tgz"
		require.FileExists(t, filepath.Join(options.CacheDir, cached))
		testrepo.Write(t, options.CacheDir, map[string]string{cached: string(testrepo.Pack(t, testrepo.Files("app", "6.6.6")).Archive)})
		require.Equal(t, first, mustFetch(t, fetch.NewFetcher(options), request), "past a damaged cache")

		republished := testrepo.Files("app", "1.0.0")
		republished["values.yaml"] = "changed: true"
		repo.Publish(republished)
		_ = refused(t, fetcher(), request, fault.ClassPermanent, "not the pinned")
	})
}

func TestAnIndexWithAWrongDigestIsRefusedUnlessPinned(t *testing.T) {
	testrepo.Home(t)
	repo, packed := testrepo.HTTP(t, testrepo.Options{}), testrepo.Pack(t, testrepo.Files("app", "1.0.0"))
	actual := packed.Digest
	packed.Digest = pack.Digest(nil)
	repo.Add(packed, nil)
	request := app(repo, "1.0.0")
	_ = refused(t, fetcher(), request, fault.ClassPermanent, "the repository lists")
	request.Chart.Digest = actual
	mustFetch(t, fetcher(), request)
}

func TestTheDiskCacheKeepsItsBoundAmongManyWriters(t *testing.T) {
	testrepo.Home(t)
	repo := testrepo.HTTP(t, testrepo.Options{})
	options := fetch.Options{Parser: pack.Here{}, CacheDir: testrepo.Write(t, t.TempDir(), map[string]string{"foreign": ""}), MaxCacheBytes: 1000}
	var group errgroup.Group
	for i := range 40 {
		request := app(repo, publish(repo, fmt.Sprintf("1.%d.0", i%10)).Version)
		group.Go(func() error {
			_, err := fetch.NewFetcher(options).Fetch(t.Context(), request)
			return err
		})
	}
	require.NoError(t, group.Wait())
	entries, err := os.ReadDir(options.CacheDir)
	require.NoError(t, err)
	var total int64
	for _, entry := range entries {
		info, err := entry.Info()
		require.NoError(t, err)
		total += info.Size()
	}
	require.Positive(t, total)
	require.LessOrEqual(t, total, options.MaxCacheBytes)
	require.FileExists(t, filepath.Join(options.CacheDir, "foreign"))
}

func TestCancellationEndsTheWaitForASilentServer(t *testing.T) {
	testrepo.Home(t)
	repo, release := testrepo.HTTP(t, testrepo.Options{}), make(chan struct{})
	defer close(release)
	ctx, cancel := context.WithCancel(t.Context())
	repo.Intercept(func(http.ResponseWriter, *http.Request) { cancel(); <-release })
	_, err := fetcher().Fetch(ctx, app(repo, ""))
	require.ErrorIs(t, err, context.Canceled)
}

func TestVerifyNeedsASignatureFromTheKeyringEvenWhenCached(t *testing.T) {
	eachKind(t, func(t *testing.T, start starter) {
		repo, options := start(t, testrepo.Options{}), fetch.Options{Parser: pack.Here{}, CacheDir: t.TempDir()}
		published := publish(repo, "1.0.0")
		provenance, keyring := testrepo.Sign(t, published)
		_, stranger := testrepo.Sign(t, published)
		f, request := fetch.NewFetcher(options), app(repo, "1.0.0")
		request.Chart.Digest = mustFetch(t, f, request).Digest
		request.Chart.Verify, request.Chart.Keyring = true, keyring
		_, err := f.Fetch(t.Context(), request)
		require.ErrorContains(t, err, "prov")

		repo.Add(published, provenance)
		mustFetch(t, f, request)
		other := request
		other.Chart.Keyring = stranger
		_ = refused(t, f, other, fault.ClassPermanent, "not signed by a key")
		repo.Down()
		mustFetch(t, fetch.NewFetcher(options), request)
	})
}

func BenchmarkFetchAPinnedChart(b *testing.B) {
	testrepo.Home(b)
	repo, f := testrepo.HTTP(b, testrepo.Options{}), fetcher()
	request := app(repo, "1.0.0")
	request.Chart.Digest = publish(repo, "1.0.0").Digest
	_, err := f.Fetch(b.Context(), request)
	for err == nil && b.Loop() {
		_, err = f.Fetch(b.Context(), request)
	}
	require.NoError(b, err)
}

func TestTheNewestVersionIsAPrereleaseOnlyForThoseWhoUseOne(t *testing.T) {
	eachKind(t, func(t *testing.T, start starter) {
		repo := start(t, testrepo.Options{})
		for _, version := range []string{"1.0.0", "1.1.0", "1.2.0-rc.1", "2.0.0-rc.1"} {
			publish(repo, version)
		}
		for asked, want := range map[string]fetch.Newest{"1.0.x": {InRange: "1.0.0", Newest: "1.1.0"}, "1.2.0-rc.1": {InRange: "1.2.0-rc.1", Newest: "2.0.0-rc.1"}, "9.x": {Newest: "1.1.0"}} {
			got, err := fetcher().Newest(t.Context(), app(repo, asked))
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
	})
}
