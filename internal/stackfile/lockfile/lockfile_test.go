package lockfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/stackfile"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

func stacks(charts ...api.Chart) (all []*api.Stack) {
	for _, chart := range charts {
		all = append(all, &api.Stack{Releases: []api.Release{{Name: "db", Namespace: "shop", Chart: chart}}})
	}
	return all
}

func chartsOf(environment string, written stackfile.Source, all []*api.Stack) Charts {
	resolved := &stackfile.Resolved{Environment: environment, Given: map[string]string{"tag": "1.10"}}
	for _, stack := range all {
		resolved.Clusters = append(resolved.Clusters, stackfile.Cluster{Stack: *stack, Sources: map[string]stackfile.Source{"shop/db": written}})
	}
	return NewCharts(".", resolved)
}

func plain(all []*api.Stack) Charts { return chartsOf("", stackfile.Source{}, all) }

func enforceOn(charts Charts, path string, all []*api.Stack) error {
	lock, err := Read(path)
	if err != nil {
		return err
	}
	return charts.Enforce(lock, all)
}

func enforce(path string, all []*api.Stack) error { return enforceOn(plain(all), path, all) }

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("want an error with %q, got %v", text, err)
	}
}

func TestALockPinsARangeWithoutItsCredentials(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	asked := api.Chart{Ref: "db", Repo: "https://me:hunter2@charts.example.com", Version: "1.x"}
	all := stacks(asked)
	charts := plain(all)
	all[0].Releases[0].Chart.Version, all[0].Releases[0].Chart.Digest = "1.10", "sha256:abc"
	if err := charts.Write(path, all); err != nil {
		t.Fatal(err)
	}
	written, err := os.ReadFile(path)
	if err != nil || strings.Contains(string(written), "hunter2") {
		t.Fatalf("%v:\n%s", err, written)
	}
	if err := os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(written), "\n", "\r\n")), 0o644); err != nil {
		t.Fatal(err)
	}
	all = stacks(asked, asked)
	if err := enforce(path, all); err != nil {
		t.Fatal(err)
	}
	if got := all[1].Releases[0].Chart; got.Version != "1.10" || got.Digest != "sha256:abc" {
		t.Errorf("got %s %s", got.Version, got.Digest)
	}
	asked.Version = "2.x"
	wantError(t, enforce(path, stacks(asked)), "does not pin the chart of shop/db (db 2.x)")
}

func TestEachClustersOwnManifestsAreChecked(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	inline := func(version string) api.Chart {
		return api.Chart{Archive: testrepo.Pack(t, testrepo.Files("db", version)).Archive}
	}
	all := stacks(inline("1.0.0"), inline("2.0.0"))
	if err := plain(all).Write(path, all); err != nil {
		t.Fatal(err)
	}
	if err := enforce(path, all); err != nil {
		t.Error(err)
	}
	wantError(t, enforce(path, stacks(inline("1.0.0"), inline("3.0.0"))), "has changed since")
}

func TestAFileThatIsNoLockIsNeitherReadNorOverwritten(t *testing.T) {
	path, all := filepath.Join(t.TempDir(), "helmflow.yaml"), stacks(api.Chart{Ref: "corp/db"})
	wantError(t, enforce(path, all), "--write-lock writes one")
	for content, want := range map[string]string{
		"apiVersion: helmflow/v1\nname: shop\n": "not a lock file",
		"apiVersion: helmflow/v9\n":             "helmflow/v9",
		strings.Repeat("#", maxSize+1):          "limit of 8 MiB",
	} {
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
		wantError(t, enforce(path, all), want)
		wantError(t, plain(all).Write(path, all), "is left alone")
		if now, err := os.ReadFile(path); err != nil || string(now) != content {
			t.Errorf("the file was changed: %v", err)
		}
	}
}

func TestManifestsThatDifferByDesignDoNotBindAnotherEnvironment(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	inline := func(version string) []*api.Stack {
		return stacks(api.Chart{Archive: testrepo.Pack(t, testrepo.Files("db", version)).Archive})
	}
	of := func(file string) stackfile.Source { return stackfile.Source{Manifests: []string{file}} }
	staged := inline("1.0.0")
	if err := chartsOf("staging", of("staging.yaml"), staged).Write(path, staged); err != nil {
		t.Fatal(err)
	}
	other := inline("2.0.0")
	if err := enforceOn(chartsOf("production", of("production.yaml"), other), path, other); err != nil {
		t.Error(err)
	}
	wantError(t, enforceOn(chartsOf("production", of("staging.yaml"), other), path, other), "has changed since")
	wantError(t, enforceOn(chartsOf("staging", of("production.yaml"), other), path, other), "does not pin")
}

func TestALockCarriesVariablesAndFollowsAChartToAnotherRegistry(t *testing.T) {
	path, written := filepath.Join(t.TempDir(), "lock"), stackfile.Source{Chart: "oci://$(vars.registry)/db"}
	all := stacks(api.Chart{Ref: "oci://staging.example.com/db", Version: "1.x"})
	charts := chartsOf("staging", written, all)
	all[0].Releases[0].Chart.Version, all[0].Releases[0].Chart.Digest = "1.2.0", "sha256:abc"
	if err := charts.Write(path, all); err != nil {
		t.Fatal(err)
	}
	if lock, err := Read(path); err != nil || lock.Vars["tag"] != "1.10" {
		t.Fatalf("got %+v, %v", lock, err)
	}
	all = stacks(api.Chart{Ref: "oci://example.com/db", Version: "1.x"})
	if err := enforceOn(chartsOf("production", written, all), path, all); err != nil || all[0].Releases[0].Chart.Digest != "sha256:abc" {
		t.Errorf("got %+v, %v", all[0].Releases[0].Chart, err)
	}
}

func TestALockPinsALocalChartsDependencies(t *testing.T) {
	path, archive := filepath.Join(t.TempDir(), "lock"), testrepo.Pack(t, testrepo.Files("db", "1.0.0")).Archive
	with := func(dependency api.Dependency) api.Chart {
		return api.Chart{Archive: archive, Dependencies: []api.Dependency{dependency}}
	}
	pin := api.Dependency{Name: "cache", Version: "1.10", Digest: "sha256:abc"}
	written := stacks(with(pin), with(pin))
	require.NoError(t, plain(written).Write(path, written))
	all := stacks(with(api.Dependency{Name: "cache"}))
	require.NoError(t, enforce(path, all))
	require.Equal(t, []api.Dependency{pin}, all[0].Releases[0].Chart.Dependencies)

	written = stacks(with(pin), with(api.Dependency{Name: "cache", Version: "1.10", Digest: "sha256:def"}))
	require.NoError(t, plain(written).Write(path, written))
	wantError(t, enforce(path, all), "more than once")
}

func TestALockIsReadAsAStackFileIs(t *testing.T) {
	t.Chdir(t.TempDir())
	read := func(text string) (*Lock, error) {
		require.NoError(t, os.WriteFile("lock", []byte("apiVersion: helmflow/v1\n"+text), 0o644))
		return Read("lock")
	}
	lock, err := read("vars: {a: 1.10, b: 0123, c: 1e3, d: no, on: 0x1F}\n" +
		"charts: [{chart: db, version: 2.10, digest: x}]")
	require.NoError(t, err)
	require.Equal(t, map[string]string{"a": "1.10", "b": "0123", "c": "1e3", "d": "no", "on": "0x1F"}, lock.Vars)
	require.Equal(t, "2.10", lock.Charts[0].Version)

	for text, want := range map[string]string{
		"charts: []\nvars:\n  tag: 1\n  tag: 2":                 "lock:5: tag: is already set on line 4",
		"charts: []\nvars:\n  tag:":                             "lock:4: tag: expected a single value",
		"charts:\n- chart: db\n  vers: 1":                       `lock:4: unknown field "vers": the fields here`,
		"charts:\n- {chart: db, dependencies: [{name: cache}]}": `lock:3: dependencies: "digest" is missing`,
		"charts: []\n---\nvars: {}":                             "lock:4: a second YAML document",
	} {
		_, err := read(text)
		require.ErrorContains(t, err, want)
	}
}
