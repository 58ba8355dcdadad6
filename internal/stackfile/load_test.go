package stackfile

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/testing/testtool"
	"github.com/helmflow/helmflow/internal/values"
)

const header = "apiVersion: helmflow/v1\nname: shop\n"

type files map[string]string

// enter writes the files and a chart at ./app to a new directory, and makes that the working one.
func (f files) enter(t testing.TB) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "my [stack] ü")
	f["app/Chart.yaml"] = "apiVersion: v2\nname: app\nversion: 1.0.0\n"
	for name, content := range f {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir(dir)
}

func mustLoad(t testing.TB, options Options) *Resolved {
	t.Helper()
	resolved, err := Load(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	return resolved
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func merged(t *testing.T, r api.Release) string {
	t.Helper()
	result, err := values.Merge(api.Helm3, r.Values)
	if err != nil {
		t.Fatal(err)
	}
	text, _ := json.Marshal(result)
	return string(text)
}

func TestLaterSettingsWinAndValuesAppend(t *testing.T) {
	files{"helmflow.yaml": header + `
include: [more/*.yaml]
defaults: {namespace: shop, timeout: 1m, staleAfter: 60, test: true, labels: {a: d, b: d}, values: [{a: 0, b: 0, c: 0, d: 0, e: 0, f: 0}], drift: {mode: warn}}
releases:
  - {name: api, chart: ./app, needs: [db], test: false, labels: {b: r}, values: [{c: 2, d: 2, e: 2, f: 2}], drift: {ignore: [{paths: [/spec]}]}}
environments:
  prod:
    defaults: {timeout: 2m, values: [{b: 1, c: 1, d: 1, e: 1, f: 1}]}
    releases: {api: {maxHistory: 0, values: [{d: 3, e: 3, f: 3}]}}
    approval: {waves: [2], timeout: 1h}
    clusters:
      - {name: us, wave: 2, releases: {shop/api: {needs: [], values: [{e: 4, f: 4}]}}}
      - {name: eu, kubeContext: prod-eu}
`, "more/db.yaml": "defaults: {namespace: data}\nreleases: [{name: db, chart: ../app, values: [v.yml]}]", "more/v.yml": "g: 1"}.enter(t)
	resolved := mustLoad(t, Options{Path: absolute("helmflow.yaml"), Environment: "prod", Overrides: Overrides{Set: []string{"api:f=5"}}})
	eu, us := resolved.Clusters[0], resolved.Clusters[1]
	equal(t, "contexts", []string{eu.KubeContext, us.KubeContext}, []string{"prod-eu", "us"})
	equal(t, "us values", merged(t, us.Stack.Releases[0]), `{"a":0,"b":1,"c":2,"d":3,"e":4,"f":5}`)
	equal(t, "eu values", merged(t, eu.Stack.Releases[0]), `{"a":0,"b":1,"c":2,"d":3,"e":3,"f":5}`)
	equal(t, "included values", merged(t, eu.Stack.Releases[1]), `{"b":1,"c":1,"d":1,"e":1,"f":1,"g":1}`)
	equal(t, "us needs", us.Stack.Releases[0].Needs, nil)
	got := eu.Stack.Releases[0]
	got.Values = nil
	equal(t, "release", got, api.Release{
		Name: "api", Namespace: "shop", Chart: api.Chart{Path: absolute("app")}, Needs: []string{"data/db"}, Labels: map[string]string{"a": "d", "b": "r"},
		Drift:      api.Drift{Mode: api.DriftWarn, Ignore: []api.DriftIgnore{{Paths: []string{"/spec"}}}},
		Policy:     api.Policy{Timeout: api.Duration(2 * time.Minute), StaleAfter: api.Duration(time.Minute), MaxHistory: new(0)},
		Provenance: api.Provenance{Overridden: true},
	})
	equal(t, "rollout", resolved.Rollout(), api.Rollout{ApprovalTimeout: api.Duration(time.Hour), Waves: []api.Wave{
		{Number: 1, Stacks: []api.Stack{eu.Stack}}, {Number: 2, NeedsApproval: true, Stacks: []api.Stack{us.Stack}}}})
}

func TestEveryPolicyFieldReachesTheRelease(t *testing.T) {
	policy := `{"timeout":"1s","transientTimeout":"2s","staleAfter":"3s","pauseTimeout":"4s","wait":false,"waitForJobs":true,"test":true,` +
		`"onUpgradeFailure":"rollback","onInstallFailure":"pause","onImmutableChange":"recreate","retries":5,"crds":"skip","maxHistory":6,"createNamespace":true,` +
		`"takeOwnership":true,"forceReplace":true,"cleanupOnFail":true,"disableHooks":true,"skipSchemaValidation":true,` +
		`"helmVersion":4,"serverSideApply":"auto","forceConflicts":true,"postRenderHooks":false}`
	files{"helmflow.yaml": header + "defaults: " + policy + "\nreleases: [{name: a, chart: ./app}]"}.enter(t)
	got, _ := json.Marshal(mustLoad(t, Options{}).Clusters[0].Stack.Releases[0].Policy)
	equal(t, "policy", string(got), policy)
	equal(t, "fields", strings.Count(policy, ":"), reflect.TypeFor[api.Policy]().NumField())
}

func TestChartsAreFoundInEveryForm(t *testing.T) {
	files{"x.tgz": "", "keys.gpg": "keys", "helmflow.yaml": header + `
x-pinned: &pinned {version: 1.10}
repositories: [{name: corp, url: "oci://example.com/c", auth: {tokenEnv: TOKEN, plainHttp: yes}}, {name: idle, url: "https://example.com", auth: {tokenEnv: UNSET}}]
defaults: {repo: "https://example.org"}
releases:
  - {name: a, chart: corp/a, <<: *pinned, verify: true, keyring: keys.gpg}
  - {name: b, chart: helm/b}
  - {name: c, chart: c}
  - {name: d, chart: "oci://example.net/d"}
  - {name: e, chartContent: "H4sI AAAA"}
  - {name: f, state: absent}
  - {name: g, chart: x.tgz, labels: {local: "1"}}
`}.enter(t)
	t.Setenv("TOKEN", "t")
	options := Options{Selectors: []string{"!local"}, KnownRepository: func(name string) bool { return name == "helm" }}
	stack := mustLoad(t, options).Clusters[0].Stack
	equal(t, "charts", convert(stack.Releases, func(r api.Release) api.Chart { return r.Chart }), []api.Chart{
		{Ref: "corp/a", Version: "1.10", Verify: true, Keyring: []byte("keys")}, {Ref: "helm/b"}, {Ref: "c", Repo: "https://example.org"},
		{Ref: "oci://example.net/d"}, {Archive: []byte{0x1f, 0x8b, 8, 0, 0, 0}}, {}})
	equal(t, "access", stack.Repositories[0].Access, api.Access{Token: "t", PlainHTTP: true})
	options.Selectors, options.Offline = nil, true
	equal(t, "archive", mustLoad(t, options).Clusters[0].Stack.Releases[6].Chart, api.Chart{Path: absolute("x.tgz")})
}

func TestValuesMergeInTheDocumentedOrder(t *testing.T) {
	files{"f.txt": "text\r\n", "flag.yaml": "{}", "helmflow.yaml": header + `releases:
  - name: a
    chart: ./app
    requiredValues: [anything]
    valuesFrom: [{file: f.txt, targetPath: f}, {secret: late, afterValues: true}, {configMap: other/early}, {env: UNSET, optional: true}, {env: SET, targetPath: e}]
    setString: [s=1]
    set: [s=1]
    values: [{on: yes, n: 0777, empty: }]
`}.enter(t)
	t.Setenv("SET", "x")
	layers := mustLoad(t, Options{Overrides: Overrides{Set: []string{"a:k=v"}, Values: []string{"default/a:flag.yaml"}}}).Clusters[0].Stack.Releases[0].Values
	equal(t, "order", convert(layers, func(v api.Values) string { return fmt.Sprint(v.Name, " ", v.Sensitive) }), []string{
		"ConfigMap other/early false", "values at helmflow.yaml:10 false", "Secret late true", "set at helmflow.yaml:9 false",
		"set-string at helmflow.yaml:8 false", "f.txt false", "$SET true", "flag.yaml false", "--set #1 false"})
	equal(t, "values", merged(t, api.Release{Values: layers}), `{"e":"x","empty":null,"f":"text\r\n","false":511,"k":"v","s":"1","true":true}`)
}

func TestSelectionKeepsTheOrderThroughOtherReleases(t *testing.T) {
	files{"helmflow.yaml": header + `defaults: {chart: ./app, needs: [crds]}
releases:
  - {name: crds}
  - {name: db, labels: {tier: data}}
  - {name: api, needs: [db], requiredValues: [tag], valuesFrom: [{env: UNSET, targetPath: x}]}
  - {name: web, needs: [api]}
`}.enter(t)
	graph := func(options Options) []string {
		cluster := mustLoad(t, options).Clusters[0]
		equal(t, "declared", len(cluster.Declared), 4)
		return convert(cluster.Stack.Releases, func(r api.Release) string { return fmt.Sprint(r.Name, r.Needs) })
	}
	equal(t, "selected", graph(Options{DefaultNamespace: "n", Selectors: []string{"name=web", "tier in (data),namespace=n"}}), []string{"db[]", "web[n/db]"})
	equal(t, "with needs", graph(Options{Selectors: []string{"name=api"}, IncludeNeeds: true, StructureOnly: true}),
		[]string{"crds[]", "db[default/crds]", "api[default/db]"})
}

func TestASharedSOPSFileIsDecryptedOnceAndNeverShown(t *testing.T) {
	sops := testtool.Path(t, "sops")
	key, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	files{
		"secret.yaml": "db: {dsn: hunter2, port: 5432}", "object.yaml": "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: hunter2}}",
		"bin/sops": "#!/bin/sh\necho run >> runs\nexec '" + sops + "' \"$@\"\n", "runs": "",
		"helmflow.yaml": header + `
repositories: [{name: corp, url: "https://example.com", auth: {usernameEnv: SECRET, passwordEnv: SECRET}}]
defaults: {chart: ./app, values: [secret.yaml], requiredValues: [db.dsn]}
releases:
  - {name: a, values: [{db: {port: 1}, adminPassword: hunter2, url: "pg://me:hunter2@db"}], valuesFrom: [{env: SECRET, targetPath: e}]}
  - {name: b, chart: "https://example.com/b.tgz?sig=hunter2", patches: [{patch: "{kind: Secret, metadata: {name: s}, stringData: {k: hunter2}}"}]}
  - {name: c, manifests: [object.yaml]}
`}.enter(t)
	for _, name := range []string{"secret.yaml", "object.yaml"} {
		if out, err := exec.CommandContext(t.Context(), sops, "--encrypt", "--in-place", "--age", key.Recipient().String(), name).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	if err := os.Chmod("bin/sops", 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", absolute("bin"))
	offline := mustLoad(t, Options{Offline: true})
	t.Setenv("SOPS_AGE_KEY", key.String())
	t.Setenv("SECRET", "hunter2")
	live := mustLoad(t, Options{})
	runs, _ := os.ReadFile("runs")
	equal(t, "runs of sops, one for each file", string(runs), "run\nrun\n")
	equal(t, "values", merged(t, live.Clusters[0].Stack.Releases[1]), `{"db":{"dsn":"hunter2","port":5432}}`)
	for _, resolved := range []*Resolved{offline, live} {
		masked := resolved.Masked()
		if text, _ := json.Marshal(masked); strings.Contains(string(text), "hunter2") || strings.Contains(string(text), `"data"`) || strings.Contains(string(text), "H4sI") {
			t.Errorf("a secret shows in %s", text)
		}
		equal(t, "masked", masked.Clusters[0].Releases[0].Values, map[string]any{
			"db": map[string]any{"dsn": mask, "port": 1.0}, "adminPassword": mask, "url": "pg://" + mask + "@db", "e": mask})
	}
	equal(t, "password after masking", live.Clusters[0].Stack.Repositories[0].Password, "hunter2")
}

func chain(releases int) files {
	var stack, shared strings.Builder
	for i := range 2000 {
		fmt.Fprintf(&shared, "key%d: {a: 1, b: [some, shared, values]}\n", i)
	}
	stack.WriteString(header + "defaults: {chart: ./app, values: [shared.yaml], set: [tag=1], requiredValues: [tag]}\nreleases:\n  - name: r0\n")
	for i := 1; i < releases; i++ {
		fmt.Fprintf(&stack, "  - name: r%d\n    needs: [r%d]\n    values: [{replicas: %[1]d}]\n", i, i-1)
	}
	return files{"helmflow.yaml": stack.String(), "shared.yaml": shared.String()}
}

func TestAChainOfTenThousandReleasesLoads(t *testing.T) {
	chain(10_000).enter(t)
	releases := mustLoad(t, Options{Selectors: []string{"name in (r0,r9999)"}}).Clusters[0].Stack.Releases
	if len(releases) != 2 || !slices.Equal(releases[1].Needs, []string{"default/r0"}) || &releases[0].Values[0].Data[0] != &releases[1].Values[0].Data[0] {
		t.Errorf("got %d releases, the last needing %v; they must share one copy of the file", len(releases), releases[len(releases)-1].Needs)
	}
}

func BenchmarkLoadFiveThousandReleases(b *testing.B) {
	chain(5000).enter(b)
	for b.Loop() {
		mustLoad(b, Options{})
	}
}
