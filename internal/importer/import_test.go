package importer

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
	helmyaml "sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/stackfile"
	"github.com/helmflow/helmflow/internal/values"
)

type fataler interface{ Fatal(args ...any) }

func must[T any](value T, err error) func(fataler) T {
	return func(t fataler) T {
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// load reads the result as deploy -f - does.
func load(t *testing.T, result Result, environment string) (api.Stack, error) {
	resolved, err := stackfile.Load(t.Context(), stackfile.Options{Path: "-", Stdin: bytes.NewReader(result.YAML), Environment: environment})
	if err != nil {
		return api.Stack{}, fmt.Errorf("%w in\n%s", err, result.YAML)
	}
	return resolved.Clusters[0].Stack, nil
}

func fromText(t *testing.T, tool, text string) (Result, error) {
	return Import(t.Context(), Options{Tool: tool, Paths: []string{"-"}, Stdin: strings.NewReader(text)})
}

func enter(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, content := range files {
		must(0, os.MkdirAll(filepath.Dir(name), 0o700))(t)
		must(0, os.WriteFile(name, []byte(content), 0o600))(t)
	}
}

func expectLosses(t *testing.T, result Result, want ...string) {
	t.Helper()
	matches := func(loss Loss, want string) bool {
		start, part, _ := strings.Cut(want, "...")
		return strings.HasPrefix(loss.String(), start) && strings.Contains(loss.Reason, part)
	}
	if !slices.EqualFunc(result.Losses, want, matches) {
		t.Errorf("got losses %q\nwant %q", result.Losses, want)
	}
}

func TestFluxAndK3sBecomeTheExpectedStacks(t *testing.T) {
	for _, tool := range []string{Flux, K3s} {
		result := must(Import(t.Context(), Options{Tool: tool, Paths: []string{"testdata/" + tool + ".yaml"}, Name: "shop"}))(t)
		if want := must(os.ReadFile("testdata/" + tool + ".stack.yaml"))(t); !bytes.Equal(result.YAML, want) {
			t.Errorf("%s: got\n%s", tool, result.YAML)
		}
		expectLosses(t, result)
		must(load(t, result, ""))(t)
	}
}

const fluxRepository = `{apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository, metadata: {name: corp, namespace: default}, spec: {url: "https://example.com"}}`

func helmRelease(name, spec string) string {
	return "\n---\napiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {name: " + name + ", namespace: default}\nspec:\n" +
		"  <<: {chart: {spec: {chart: app, sourceRef: {kind: HelmRepository, name: corp}}}}\n  " + spec + "\n"
}

func TestWhatFluxDoesAndHelmflowCannotIsALoss(t *testing.T) {
	for spec, want := range map[string]string{
		"serviceAccountName: tenant":                                                "stdin:8: spec.serviceAccountName: ...impersonates nobody",
		"upgrade: {futureField: true}":                                              "stdin:8: spec.upgrade.futureField: ...no such setting",
		"install: {disableHooks: true}":                                             "stdin:8: spec.install.disableHooks: ...one setting",
		"install: {remediation: {retries: 3}}":                                      "stdin:8: spec.install.remediation.retries: ...one setting",
		"install: {crds: CreateReplace}":                                            "stdin:8: spec.install.crds: ...crds: create",
		"test: {enable: true, ignoreFailures: true}":                                "stdin:8: spec.test.ignoreFailures: ...fails the release",
		"dependsOn: [{name: gone}]":                                                 "stdin:8: spec.dependsOn[0]: ...default/gone is not among",
		"dependsOn: [{name: a}]":                                                    "stdin:3: HelmRelease: ...a cycle",
		"kubeConfig: {secretRef: {name: far}}":                                      "stdin:8: spec.kubeConfig: ...state: ignored",
		"chart: {spec: {chart: x, sourceRef: {kind: HelmRepository, name: gone}}}":  "stdin:8: spec.chart.spec.sourceRef: ...is not in the input, so pass its file too; release a is written with state: ignored",
		"chart: {spec: {chart: x, sourceRef: {kind: GitRepository}}}":               "stdin:8: spec.chart.spec.sourceRef: ...state: ignored",
		"releaseName: ${NAME}":                                                      "stdin:3: HelmRelease: ...the release is left out",
		"healthCheckExprs: [{kind: A, current: nonsense()}]":                        "stdin:3: HelmRelease: ...without health",
		"upgrade: {remediation: {strategy: uninstall, remediateLastFailure: true}}": "stdin:8: spec.upgrade.remediation.strategy: ...never uninstalls",
	} {
		t.Run(spec, func(t *testing.T) {
			result := must(fromText(t, Flux, fluxRepository+helmRelease("a", spec)+helmRelease("b", "")))(t)
			expectLosses(t, result, want)
			stack := must(load(t, result, ""))(t)
			if held := stack.Releases[0].State == api.StateIgnored; held != strings.Contains(want, "state: ignored") {
				t.Errorf("the state is %q", stack.Releases[0].State)
			}
		})
	}
}

func TestALongFluxNameIsShortenedAsFluxDoes(t *testing.T) {
	got := fluxReleaseName("", "a-rather-long-target-namespace", "and-an-even-longer-release-name")
	if want := "a-rather-long-target-namespace-and-an-ev-4968787f08de"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAnOverlayIsBuiltAndItsLossesNameThePatch(t *testing.T) {
	enter(t, map[string]string{
		"base/kustomization.yaml": "namespace: shop\nresources: [all.yaml]\n",
		"base/all.yaml": "# The base\n" + fluxRepository + "\n---\n" + `{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: a},
  spec: {chart: {spec: {chart: app, sourceRef: {kind: HelmRepository, name: corp}}}, values: {a: base, b: base}}}`,
		"prod/kustomization.yaml": "resources: [../base]\npatches: [{path: patch.yaml, target: {kind: HelmRelease}}]\n",
		"prod/patch.yaml": "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {name: a}\nspec:\n" +
			"  serviceAccountName: tenant\n  chart: {spec: {version: 2.x}}\n  values: {b: prod}\n",
	})
	result := must(Import(t.Context(), Options{Tool: Flux, Paths: []string{"prod"}}))(t)
	expectLosses(t, result, "prod/patch.yaml:5: spec.serviceAccountName")
	r := must(load(t, result, ""))(t).Releases[0]
	if got := must(values.Merge(api.Helm3, r.Values))(t); r.ID() != "shop/a" || r.Chart.Version != "2.x" || !reflect.DeepEqual(got, map[string]any{"a": "base", "b": "prod"}) {
		t.Errorf("got %s at %s with %v", r.ID(), r.Chart.Version, got)
	}
	if _, err := Import(t.Context(), Options{Tool: Flux, Paths: []string{"."}}); err == nil || !strings.Contains(err.Error(), "one cluster at a time") {
		t.Errorf("a base and its overlay together give %v", err)
	}
}

func TestReinstallIsNamedWithItsReason(t *testing.T) {
	const chart = "apiVersion: helm.cattle.io/v1\nkind: HelmChart\nmetadata: {name: a}\nspec:\n  chart: oci://example.com/a\n"
	byDefault := must(fromText(t, K3s, chart))(t)
	if expectLosses(t, byDefault); !strings.Contains(byDefault.Warnings[0], noReinstall) {
		t.Errorf("warnings %q", byDefault.Warnings)
	}
	expectLosses(t, must(fromText(t, K3s, chart+"  failurePolicy: reinstall\n"))(t), "stdin:6: spec.failurePolicy: ...delete its volumes")
}

func TestBadInputIsRefusedWithItsPlace(t *testing.T) {
	for _, c := range [][3]string{
		{"argo", "", "choose helm, flux, helmfile or k3s"},
		{Flux, "", "the input has no HelmRelease"},
		{Flux, "a: 1\nb: c: d", "stdin:2: not valid YAML"},
		{Flux, fluxRepository + helmRelease("a", "dependsOn: b"), "stdin:8: spec.dependsOn: expected a list"},
		{Flux, fluxRepository + helmRelease("a", "timeout: soon"), "stdin:8: spec.timeout:"},
		{K3s, "{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: a}, spec: {chart: a, valuesContent: 'a: b: c'}}", "spec.valuesContent: in this text, line 1"},
		{K3s, "{apiVersion: helm.cattle.io/v1, kind: Helmchart, metadata: {name: a}}", "stdin:1: Helmchart: default/a is left out"},
		{Flux, "{apiVersion: helm.fluxcd.io/v1, kind: HelmRelease, metadata: {name: a}}", "stdin:1: HelmRelease: default/a is left out"},
		{Helmfile, "releases: [{name: a}]", "run helmfile build --embed-values"},
	} {
		if _, err := fromText(t, c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("got %v, want %q", err, c[2])
		}
	}
}

func TestAnyValuesSurviveTheImport(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"", " ", "\n", "\t", "a", "yes", "1.10", "#", ": ", "- ", "---", "'", `"`, "\\", "{{", "é", "releases:", "  - name: "})
	strs := rapid.Map(rapid.SliceOfN(pieces, 0, 5), func(parts []string) string { return strings.Join(parts, "") })
	documents := rapid.Custom(func(rt *rapid.T) []byte {
		entries := rapid.MapOfN(strs, rapid.SliceOfN(strs, 0, 2), 0, 3).Draw(rt, "map")
		return must(helmyaml.Marshal(map[string]any{"map": entries, "z": strs.Draw(rt, "last")}))(rt)
	}).Filter(func(content []byte) bool { // Helm's encoder cannot read all that it writes.
		_, err := values.Merge(api.Helm3, []api.Values{{Data: content}})
		return err == nil
	})
	rapid.Check(t, func(rt *rapid.T) {
		content := documents.Draw(rt, "values")
		want := must(values.Merge(api.Helm3, []api.Values{{Data: content}}))(rt)
		chart := "---\n{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: %s}, spec: {chart: 'oci://example.com/a', valuesContent: %q}}\n"
		result := must(fromText(t, K3s, fmt.Sprintf(chart+chart, "a", content, "b", content)))(rt)
		for _, r := range must(load(t, result, ""))(rt).Releases {
			if got := must(values.Merge(api.Helm3, r.Values))(rt); !reflect.DeepEqual(got, want) {
				rt.Fatalf("got %q, want %q", got, want)
			}
		}
	})
}
