package pack_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/chart/loader"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

func stackOf(charts ...api.Chart) *api.Stack {
	stack := &api.Stack{}
	for i, chart := range charts {
		stack.Releases = append(stack.Releases, api.Release{Name: fmt.Sprint("r", i), Namespace: "ns", Chart: chart})
	}
	return stack
}

func chartDir(t *testing.T, extra map[string]string) string {
	t.Helper()
	return testrepo.Write(t, testrepo.Write(t, t.TempDir(), testrepo.Files("app", "1.0.0")), extra)
}

func TestADirectoryPacksToTheFilesThatHelmLoads(t *testing.T) {
	dir := chartDir(t, map[string]string{
		".helmignore": "\uFEFF*.bak\r\nscratch/\r\n", "a.bak": "x", "scratch/b": "x", "templates/.swp": "x",
		"values.yaml": "\uFEFFa: 1\n", "files/größe 1.txt": "x", "files.txt": "x",
	})
	outside := testrepo.Write(t, t.TempDir(), map[string]string{"shared/c.txt": "linked"})
	require.NoError(t, os.Symlink(filepath.Join(outside, "shared"), filepath.Join(dir, "folder")))
	require.NoError(t, os.Symlink(filepath.Join(outside, "shared/c.txt"), filepath.Join(dir, "link.txt")))

	archive, err := pack.PackDirectory(dir)
	require.NoError(t, err)
	got, err := pack.Open(archive)
	require.NoError(t, err)
	want, err := loader.LoadDir(dir)
	require.NoError(t, err)
	require.Equal(t, want.Raw, got.Chart.Raw)
}

func TestTheSameFilesPackToTheSameSharedBytes(t *testing.T) {
	first, second := chartDir(t, nil), chartDir(t, nil)
	require.NoError(t, os.Chtimes(filepath.Join(second, "Chart.yaml"), time.Time{}, time.Unix(1e9, 0)))
	require.NoError(t, os.Chmod(filepath.Join(second, "Chart.yaml"), 0o700))
	stack := stackOf(api.Chart{Path: first}, api.Chart{Path: first + "/"}, api.Chart{Path: second})
	require.NoError(t, pack.Prepare(t.Context(), stack))

	archive := stack.Releases[0].Chart.Archive
	require.Same(t, &archive[0], &stack.Releases[1].Chart.Archive[0])
	require.Equal(t, api.Chart{Archive: archive}, stack.Releases[2].Chart)
	require.NoError(t, pack.Prepare(t.Context(), stack), "a prepared stack can be prepared again")
}

func TestFileDependenciesArePackedInWithoutWriting(t *testing.T) {
	root := testrepo.Write(t, t.TempDir(), map[string]string{
		"app/Chart.yaml": `{apiVersion: v2, name: app, version: 1.0.0, dependencies: [
 {name: lib, version: 2.x, repository: "file://../lib", alias: one}, {name: lib, version: 2.x, repository: "file://../lib", alias: two}]}`,
		"lib/Chart.yaml": `{apiVersion: v2, name: lib, version: 2.1.0, dependencies: [{name: db, version: 3.x, repository: "@corp"}]}`,
	})
	archive, err := pack.PackDirectory(filepath.Join(root, "app"))
	require.NoError(t, err)
	contents, err := pack.Open(archive)
	require.NoError(t, err)
	require.Len(t, contents.Chart.Dependencies(), 1)
	missing, err := contents.Missing(false)
	require.NoError(t, err)
	require.Equal(t, []pack.Dependency{
		{Name: "db", Folder: "charts/lib-2.1.0.packed/charts/", Chart: api.Chart{Ref: "corp/db", Version: "3.x"}},
	}, missing)
	require.NoDirExists(t, filepath.Join(root, "app/charts"))
}

func TestABrokenChartIsNamedWithItsCause(t *testing.T) {
	testrepo.Home(t)
	needing := func(dep string) map[string]string {
		return map[string]string{"Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0, dependencies: [" + dep + "]}"}
	}
	staleLock := needing(`{name: db, version: 2.x, repository: "https://charts.invalid"}`)
	staleLock["Chart.lock"] = `dependencies: [{name: db, version: 1.0.0, repository: "https://charts.invalid"}]`
	looped := chartDir(t, nil)
	require.NoError(t, os.Symlink(looped, filepath.Join(looped, "again")))

	for want, path := range map[string]string{
		"Chart.yaml is missing":     t.TempDir(),
		"no such file":              filepath.Join(t.TempDir(), "gone"),
		"not gzipped":               filepath.Join(chartDir(t, nil), "Chart.yaml"),
		"values.yaml":               chartDir(t, map[string]string{"values.yaml": "a: [\n"}),
		"limit of 5 MiB":            chartDir(t, map[string]string{"big": strings.Repeat("x", 5<<20+1)}),
		"not installable":           chartDir(t, map[string]string{"Chart.yaml": "{apiVersion: v2, name: a, version: 1.0.0, type: library}"}),
		"form a cycle":              chartDir(t, needing(`{name: app, version: 1.0.0, repository: "file://."}`)),
		"is not in charts/":         chartDir(t, needing(`{name: db, version: 1.0.0}`)),
		`is named "corp"`:           chartDir(t, needing(`{name: db, version: 1.0.0, repository: "@corp"}`)),
		"Chart.lock does not match": chartDir(t, staleLock),
		"links to a folder":         looped,
	} {
		stack := stackOf(api.Chart{Path: chartDir(t, nil)}, api.Chart{Path: path})
		err := pack.Prepare(t.Context(), stack)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, path)
		require.Empty(t, stack.Releases[0].Chart.Archive, "the stack stays as it was")

		stack.Releases[1].State = api.StateAbsent
		require.NoError(t, pack.Prepare(t.Context(), stack))
	}
}

// rawArchive packs count files of size zeros each, named by the pattern.
func rawArchive(t *testing.T, pattern string, count, size int) []byte {
	t.Helper()
	var archive bytes.Buffer
	zipped, err := gzip.NewWriterLevel(&archive, gzip.BestSpeed)
	require.NoError(t, err)
	out, zeros := tar.NewWriter(zipped), make([]byte, size)
	for i := range count {
		require.NoError(t, out.WriteHeader(&tar.Header{Name: fmt.Sprintf(pattern, i), Size: int64(size)}))
		_, err := out.Write(zeros)
		require.NoError(t, err)
	}
	require.NoError(t, out.Close())
	require.NoError(t, zipped.Close())
	return archive.Bytes()
}

func TestAnArchiveBeyondALimitIsRefused(t *testing.T) {
	holding := func(subcharts ...[]byte) []byte {
		var files []*pack.File
		for i, data := range subcharts {
			files = append(files, &pack.File{Name: fmt.Sprintf("charts/s%d.tgz", i), Data: data})
		}
		archive, err := pack.Pack("app", files)
		require.NoError(t, err)
		return archive
	}
	deep := rawArchive(t, "app/%d", 1, 1)
	for range 11 {
		deep = holding(deep)
	}
	sixty := rawArchive(t, "app/%d", 12, 5<<20)
	for want, archive := range map[string][]byte{
		"limit of 32 MiB":  make([]byte, pack.MaxArchiveBytes+1),
		"limit of 100 MiB": holding(sixty, sixty),
		"limit of 20000":   rawArchive(t, "app/%d", 20_001, 0),
		"nested deeper":    deep,
		"parent directory": rawArchive(t, "app/../../%d", 1, 1),
		"unexpected EOF":   sixty[:100],
	} {
		_, err := pack.Open(archive)
		require.ErrorContains(t, err, want)
	}
}

func TestALocalArchiveIsCheckedAgainstItsPinAndProvenance(t *testing.T) {
	home := testrepo.Home(t)
	chart := testrepo.Pack(t, testrepo.Files("app", "1.0.0"))
	provenance, keyring := testrepo.Sign(t, chart)
	_, stranger := testrepo.Sign(t, chart)
	dir := testrepo.Write(t, t.TempDir(), map[string]string{chart.FileName(): string(chart.Archive), chart.FileName() + ".prov": string(provenance)})
	path := filepath.Join(dir, chart.FileName())
	prepare := func(c api.Chart) error { return pack.Prepare(t.Context(), stackOf(c)) }

	require.ErrorContains(t, prepare(api.Chart{Path: path, Verify: true}), "gpg --export")
	testrepo.Write(t, home, map[string]string{"pubring.gpg": string(keyring)})
	require.NoError(t, prepare(api.Chart{Path: path, Verify: true, Digest: chart.Digest}))
	require.ErrorContains(t, prepare(api.Chart{Path: path, Verify: true, Keyring: stranger}), "not signed by a key")
	require.ErrorContains(t, prepare(api.Chart{Path: path, Digest: pack.Digest(nil)}), "not the pinned")
	require.ErrorContains(t, prepare(api.Chart{Path: chartDir(t, nil), Verify: true}), "only an archive")

	testrepo.Write(t, dir, map[string]string{chart.FileName(): string(testrepo.Pack(t, testrepo.Files("app", "6.6.6")).Archive)})
	require.ErrorContains(t, prepare(api.Chart{Path: path, Verify: true}), "does not vouch")

	remote := stackOf(api.Chart{Ref: "https://charts.invalid/app.tgz", Verify: true})
	require.NoError(t, pack.Prepare(t.Context(), remote))
	require.Equal(t, keyring, remote.Releases[0].Chart.Keyring)
}

func TestProvenanceAsHelmWritesItVerifies(t *testing.T) {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "helm.sh/helm/v3").Output()
	require.NoError(t, err)
	dir := filepath.Join(strings.TrimSpace(string(module)), "pkg/provenance/testdata")
	keyring, err := os.ReadFile(filepath.Join(dir, "helm-test-key.pub"))
	require.NoError(t, err)
	require.NoError(t, pack.Prepare(t.Context(), stackOf(api.Chart{Path: filepath.Join(dir, "hashtest-1.2.3.tgz"), Verify: true, Keyring: keyring})))
}

func TestOnlyNeededCredentialsAreTakenAndTheStacksOwnWin(t *testing.T) {
	home := testrepo.Home(t)
	login := func(user string) string {
		return `{"auth":"` + base64.StdEncoding.EncodeToString([]byte(user+":pw")) + `"}`
	}
	testrepo.Write(t, home, map[string]string{
		"ca.pem": "CA",
		"repositories.yaml": `repositories:
- {name: corp, url: "https://corp.invalid/charts", username: corp, password: pw, caFile: "` + filepath.Join(home, "ca.pem") + `"}
- {name: own, url: "https://shadowed.invalid", username: shadowed, password: pw}
- {name: byurl, url: "https://byurl.invalid/a", username: byurl, password: pw}
- {name: unused, url: "https://unused.invalid", username: unused, password: pw}`,
		"registry.json": `{"auths":{"helm.invalid":` + login("helm") + `,"own.invalid":` + login("shadowed") + `}}`,
		"config.json": `{"auths":{"helm.invalid":` + login("shadowed") + `,"https://index.docker.io/v1/":` + login("hub") +
			`},"credHelpers":{"helper.invalid":"fake"}}`,
		"docker-credential-fake": "#!/bin/sh\necho '{\"Username\":\"helper\",\"Secret\":\"pw\"}'\n",
	})
	require.NoError(t, os.Chmod(filepath.Join(home, "docker-credential-fake"), 0o700))
	t.Setenv("PATH", home)

	stack := stackOf(
		api.Chart{Ref: "corp/a"}, api.Chart{Ref: "corp/b"}, api.Chart{Ref: "own/a"}, api.Chart{Ref: "bare/a"},
		api.Chart{Ref: "a", Repo: "https://byurl.invalid/a/"}, api.Chart{Ref: "https://byurl.invalid/ab/x.tgz"},
		api.Chart{Ref: "oci://docker.io/a/b"}, api.Chart{Ref: "oci://public.invalid/a"},
		api.Chart{Path: chartDir(t, map[string]string{
			"Chart.yaml": `{apiVersion: v2, name: a, version: 1.0.0, dependencies: [{name: db, version: 1.0.0, repository: "oci://helper.invalid/x"}]}`,
		})})
	own := api.Repository{Name: "own", URL: "oci://own.invalid/x", Access: api.Access{Token: "own"}}
	stack.Repositories = []api.Repository{own, {Name: "bare", URL: "oci://helm.invalid/x", Access: api.Access{PlainHTTP: true}}}
	require.NoError(t, pack.Prepare(t.Context(), stack))
	require.Equal(t, []api.Repository{
		own,
		{Name: "bare", URL: "oci://helm.invalid/x", Access: api.Access{PlainHTTP: true, Username: "helm", Password: "pw"}},
		{Name: "corp", URL: "https://corp.invalid/charts", Access: api.Access{Username: "corp", Password: "pw", CA: []byte("CA")}},
		{URL: "https://byurl.invalid/a", Access: api.Access{Username: "byurl", Password: "pw"}},
		{URL: "oci://docker.io", Access: api.Access{Username: "hub", Password: "pw"}},
		{URL: "oci://helper.invalid", Access: api.Access{Username: "helper", Password: "pw"}},
	}, stack.Repositories)
	require.True(t, pack.KnownRepository("unused"))
	require.False(t, pack.KnownRepository("bare"))
}

func TestNestedHelmRepositoriesKeepTheirOwnCredentials(t *testing.T) {
	config := filepath.Join(testrepo.Write(t, testrepo.Home(t), map[string]string{"repositories.yaml": `repositories:
- {name: outer, url: "https://corp.invalid/a", username: outer}
- {name: inner, url: "https://corp.invalid/a/b", username: inner}
- {name: other, url: "https://corp.invalid/c", username: other}`}), "repositories.yaml")
	charts := map[string]api.Chart{"outer": {Ref: "x", Repo: "https://corp.invalid/a"}, "inner": {Ref: "inner/x"}, "other": {Ref: "https://corp.invalid/c/x.tgz"}}
	stack := stackOf(charts["outer"], charts["inner"], charts["other"])
	stack.Repositories = []api.Repository{{URL: "https://corp.invalid", Access: api.Access{CA: []byte("CA")}}}
	require.NoError(t, pack.Prepare(t.Context(), stack))

	require.NoError(t, os.Remove(config)) // The worker has no such file.
	for want, chart := range charts {
		source, err := new(pack.UserConfig).Locate(t.Context(), chart, stack.Repositories)
		require.NoError(t, err)
		require.Equal(t, api.Access{Username: want, CA: []byte("CA")}, source.Repository.Access)
	}
}

func TestRedactLeavesNoUserInfoOrQuery(t *testing.T) {
	for text, want := range map[string]string{
		`Get "https://u:p@ss@h/x.tgz?sig=1": EOF`: `Get "https://h/x.tgz": EOF`,
		"oci://u:p@h/c@sha256:ab":                 "oci://h/c@sha256:ab",
		"https://h/x?mail=a@b&sig=1":              "https://h/x",
	} {
		require.Equal(t, want, pack.Redact(text))
	}
	require.Equal(t, "https://...", pack.Describe(api.Chart{Ref: "https://u:pass word?@h/x.tgz"}))
}

func TestTheStarterLinksNoHelmEngine(t *testing.T) {
	deps, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.NotRegexp(t, `helm/v3/pkg/(engine|action|kube)\n|k8s.io/client-go/rest|go.temporal.io`, string(deps))
}
