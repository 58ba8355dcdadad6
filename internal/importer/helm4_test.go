package importer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values"
)

func forHelm(t *testing.T, helm api.HelmVersion, tool, text string) (Result, error) {
	return Import(t.Context(), Options{Tool: tool, Paths: []string{"-"}, Stdin: strings.NewReader(text), HelmVersion: helm})
}

func warningsWith(result Result, part string) (n int) {
	for _, warning := range result.Warnings {
		if strings.Contains(warning, part) {
			n++
		}
	}
	return n
}

// helmChart is a HelmChart, with a HelmChartConfig if there is a spec for one.
func helmChart(spec, config string) string {
	const object = "---\n{apiVersion: helm.cattle.io/v1, kind: %s, metadata: {name: a}, spec: {%s}}\n"
	text := fmt.Sprintf(object, "HelmChart", "chart: 'oci://example.com/a', "+spec)
	if config != "" {
		text += fmt.Sprintf(object, "HelmChartConfig", config)
	}
	return text
}

// helmfileBuild is what helmfile build prints for one release. The helmfile that Go builds predates Helm 4.
func helmfileBuild(defaults, release string) string {
	return "filepath: helmfile.yaml\nrenderedvalues: {}\nhelmDefaults: {" + defaults + "}\nreleases: [{name: a, chart: 'oci://example.com/a', " + release + "}]\n"
}

// applying lists the policies of a loaded release that these tests are about.
func applying(p api.Policy) string {
	var words []string
	add := func(set bool, word string) {
		if set {
			words = append(words, word)
		}
	}
	add(p.ServerSideApply != "", "serverSide="+string(p.ServerSideApply))
	add(p.ForceConflicts, "conflicts")
	add(p.ForceReplace, "replace")
	add(p.PostRenderHooks != nil && *p.PostRenderHooks, "hooks")
	add(p.PostRenderHooks != nil && !*p.PostRenderHooks, "nohooks")
	add(p.OnUpgradeFailure == api.FailureRollback && p.OnInstallFailure == api.FailureUninstall, "rollback")
	return strings.Join(words, " ")
}

type policyCase struct {
	name          string
	helm          api.HelmVersion
	input, want   string
	loss, warning string
}

func expectPolicies(t *testing.T, tool string, cases []policyCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			result := must(forHelm(t, c.helm, tool, c.input))(t)
			policy := must(load(t, result, ""))(t).Releases[0].Policy
			if got := applying(policy); got != c.want || (policy.HelmVersion == api.Helm4) != (c.helm == api.Helm4) {
				t.Errorf("got %q, want %q, in\n%s", got, c.want, result.YAML)
			}
			if c.loss == "" {
				expectLosses(t, result)
			} else {
				expectLosses(t, result, c.loss)
			}
			if c.warning != "" && warningsWith(result, c.warning) != 1 {
				t.Errorf("got warnings %q, want %q", result.Warnings, c.warning)
			}
		})
	}
}

func TestFluxsWayOfApplyingIsCarried(t *testing.T) {
	flux := func(spec string) string { return fluxRepository + helmRelease("a", spec) }
	both := func(install, upgrade string) string {
		return flux("install: {serverSideApply: " + install + "}\n  upgrade: {serverSideApply: " + upgrade + "}")
	}
	expectPolicies(t, Flux, []policyCase{
		{name: "Helm 3 adds nothing", helm: 3, input: flux("")},
		{name: "Helm 4 forces conflicts", helm: 4, input: flux(""), want: "conflicts"},
		{name: "enabled forces conflicts with Helm 3 too", helm: 3, input: flux("upgrade: {serverSideApply: enabled}"), want: "serverSide=true conflicts"},
		{name: "auto is auto", helm: 3, input: flux("upgrade: {serverSideApply: auto}"), want: "serverSide=auto conflicts"},
		{name: "a server-side install leaves upgrades as they were", helm: 3, input: flux("install: {serverSideApply: true}"), want: "serverSide=auto conflicts"},
		{name: "upgrades follow a client-side install", helm: 4, input: both("false", "auto"), want: "serverSide=false"},
		{name: "both on", helm: 4, input: both("true", "enabled"), want: "serverSide=true conflicts"},
		{name: "both off", helm: 4, input: both("false", "disabled"), want: "serverSide=false"},
		{name: "upgrade wins over install", helm: 3, input: both("false", "enabled"), want: "serverSide=true conflicts", loss: "stdin:8: spec.install.serverSideApply: ...one setting"},
		{name: "upgrade wins over Helm 4's install", helm: 4, input: flux("upgrade: {serverSideApply: disabled}"), want: "serverSide=false", loss: "stdin:8: spec.upgrade.serverSideApply: ...one setting"},
		{name: "disabled agrees with Helm 3's install", helm: 3, input: flux("upgrade: {serverSideApply: disabled}"), want: "serverSide=false"},

		{name: "force replaces with Helm 3", helm: 3, input: flux("upgrade: {force: true}"), want: "replace"},
		{name: "force replaces client-side", helm: 4, input: flux("install: {serverSideApply: false}\n  upgrade: {force: true}"), want: "serverSide=false replace"},
		{name: "force is ignored server-side", helm: 4, input: flux("upgrade: {force: true, serverSideApply: enabled}"), want: "serverSide=true conflicts", warning: "spec.upgrade.force: is left out"},
		{name: "force does not make a release client-side", helm: 4, input: flux("upgrade: {force: true}"), want: "conflicts", loss: "stdin:8: spec.upgrade.force: ...if it is client-side"},

		{name: "a rollback on auto loses nothing", helm: 4, input: flux("rollback: {serverSideApply: auto}"), want: "conflicts"},
		{name: "a rollback like the upgrades warns", helm: 4, input: flux("rollback: {serverSideApply: enabled}\n  upgrade: {serverSideApply: enabled}"), want: "serverSide=true conflicts", warning: "for an older one"},
		{name: "a rollback of its own is a loss", helm: 4, input: flux("rollback: {serverSideApply: disabled}"), want: "conflicts", loss: "stdin:8: spec.rollback.serverSideApply: ...that it restores"},

		{name: "nohooks spares hooks", helm: 4, input: flux("postRenderStrategy: nohooks"), want: "conflicts nohooks"},
		{name: "combined reaches hooks", helm: 3, input: flux("postRenderStrategy: combined"), want: "hooks"},
		{name: "separate reaches hooks", helm: 3, input: flux("postRenderStrategy: separate"), want: "hooks"},
		{name: "the legacy wait warns", helm: 4, input: flux("waitStrategy: {name: legacy}"), want: "conflicts", warning: noLegacyWait},
	})
}

func TestHelmfilesWayOfApplyingIsCarried(t *testing.T) {
	expectPolicies(t, Helmfile, []policyCase{
		{name: "Helm 4's defaults are helmflow's", helm: 4, input: helmfileBuild("forceConflicts: false, rollbackOnFailure: false", "")},
		{name: "helmDefaults reach a release", helm: 4, input: helmfileBuild(`serverSide: "true", forceConflicts: true`, ""), want: "serverSide=true conflicts"},
		{name: "a release wins", helm: 3, input: helmfileBuild(`serverSide: "true", forceConflicts: true`, `serverSide: "false", forceConflicts: false`), want: "serverSide=false"},
		{name: "an empty serverSide is unset", helm: 4, input: helmfileBuild("serverSide: auto", `serverSide: ""`), want: "serverSide=auto"},
		{name: "forceConflicts brings auto to Helm 3", helm: 3, input: helmfileBuild("", "forceConflicts: true"), want: "serverSide=auto conflicts"},
		{name: "force replaces", helm: 4, input: helmfileBuild("", "force: true"), want: "replace"},
		{name: "force yields to serverSide", helm: 4, input: helmfileBuild("force: true", `serverSide: "true"`), want: "serverSide=true", loss: "stdin:3: helmDefaults.force: ...without forceReplace"},
		{name: "force yields to forceConflicts", helm: 4, input: helmfileBuild("forceConflicts: true", "force: true"), want: "conflicts", loss: "stdin:4: releases[0].force: ...without forceReplace"},
		{name: "rollbackOnFailure is atomic", helm: 4, input: helmfileBuild("", "rollbackOnFailure: true"), want: "rollback"},
		{name: "the legacy wait warns", helm: 4, input: helmfileBuild("trackMode: helm-legacy", "wait: true"), warning: noLegacyWait},
		{name: "kubedog is a loss", helm: 4, input: helmfileBuild("", "trackMode: kubedog"), loss: "stdin:4: releases[0].trackMode: ...no such setting"},
		{name: "a post-renderer is a loss", helm: 4, input: helmfileBuild("", "postRenderer: plugin"), loss: "stdin:4: releases[0].postRenderer: ...runs no programs"},

		{name: "flags are read", helm: 3, input: helmfileBuild("args: [--server-side=true, --force-conflicts, --rollback-on-failure]", ""), want: "serverSide=true conflicts rollback"},
		{name: "flags are split at spaces", helm: 4, input: helmfileBuild(`syncArgs: [--server-side, "false --force-replace"]`, ""), want: "serverSide=false replace"},
		{name: "flags win over a release", helm: 4, input: helmfileBuild("args: [--force-conflicts=false, --rollback-on-failure=false]", "forceConflicts: true, atomic: true")},
		{name: "args win over syncArgs", helm: 4, input: helmfileBuild("args: [--server-side=auto], syncArgs: [--server-side=false]", ""), want: "serverSide=auto"},
		{name: "a flag to replace yields to serverSide", helm: 3, input: helmfileBuild("args: [--force-replace]", `serverSide: "true"`), want: "serverSide=true", loss: "stdin:3: helmDefaults.args: ...without forceReplace"},
		{name: "the flag for the legacy wait warns", helm: 4, input: helmfileBuild("args: [--wait=legacy]", ""), warning: noLegacyWait},
		{name: "Helm 3's flags count with Helm 4", helm: 4, input: helmfileBuild("args: [--force, --atomic, --wait]", ""), want: "replace rollback"},
		{name: "Helm 3's flags are a loss with Helm 3", helm: 3, input: helmfileBuild("args: [--force, --atomic]", ""), loss: "stdin:3: helmDefaults.args: ...use the release's fields"},
		{name: "other flags are named without their values", helm: 4, input: helmfileBuild("args: [--post-renderer, plugin, --force-conflicts, --set=a=b, --server-side]", ""), want: "conflicts",
			loss: "stdin:3: helmDefaults.args: ...in place of --post-renderer, --set, --server-side"},
	})
}

func TestK3ssWayOfApplyingIsCarried(t *testing.T) {
	expectPolicies(t, K3s, []policyCase{
		{name: "Helm 4's defaults are helmflow's", helm: 4, input: helmChart("", "")},
		{name: "both fields are carried", helm: 3, input: helmChart(`serverSide: "true", forceConflicts: true`, ""), want: "serverSide=true conflicts"},
		{name: "forceConflicts brings auto to Helm 3", helm: 3, input: helmChart("forceConflicts: true", ""), want: "serverSide=auto conflicts"},
		{name: "the config wins", helm: 4, input: helmChart(`serverSide: "true", forceConflicts: true`, `serverSide: "false", forceConflicts: false`), want: "serverSide=false"},
		{name: "the config leaves what it does not set", helm: 4, input: helmChart("serverSide: auto", "forceConflicts: true"), want: "serverSide=auto conflicts"},
	})
}

func TestHelmfilesWaitFlagSaysWhetherToWait(t *testing.T) {
	for flag, want := range map[string]bool{"--wait=watcher": true, "--wait=legacy": true, "--wait": true, "--wait=hookOnly": false, "--wait=false": false} {
		result := must(forHelm(t, api.Helm4, Helmfile, helmfileBuild("args: ["+flag+"]", fmt.Sprint("wait: ", !want))))(t)
		if expectLosses(t, result); *must(load(t, result, ""))(t).Releases[0].WithDefaults().Wait != want {
			t.Errorf("%s gives\n%s", flag, result.YAML)
		}
	}
}

func TestFluxsHealthChecksCountOnlyWithThePoller(t *testing.T) {
	for strategy, want := range map[string]int{"poller": 1, "legacy": 0} {
		spec := "waitStrategy: {name: " + strategy + "}\n  healthCheckExprs: [{kind: A, current: status.ready}]"
		result := must(forHelm(t, api.Helm4, Flux, fluxRepository+helmRelease("a", spec)))(t)
		if expectLosses(t, result); len(must(load(t, result, ""))(t).Releases[0].Health) != want || warningsWith(result, "healthCheckExprs: is left out") != 1-want {
			t.Errorf("%s gives %q and\n%s", strategy, result.Warnings, result.YAML)
		}
	}
}

func TestHelm4IsWrittenOnceInTheDefaults(t *testing.T) {
	for _, c := range [][3]string{
		{Flux, string(must(os.ReadFile("testdata/flux.yaml"))(t)), "forceConflicts: true"},
		{K3s, string(must(os.ReadFile("testdata/k3s.yaml"))(t)), "wait: false"},
		{Helmfile, helmfileBuild("", ""), "wait: false"},
	} {
		result := must(forHelm(t, api.Helm4, c[0], c[1]))(t)
		if text := string(result.YAML); !strings.Contains(text, "\ndefaults:\n  helmVersion: 4\n") || strings.Count(text, "helmVersion") != 1 || strings.Count(text, c[2]) != 1 {
			t.Errorf("%s: got\n%s", c[0], text)
		}
		expectLosses(t, result)
		for _, r := range must(load(t, result, ""))(t).Releases {
			if p := r.WithDefaults(); p.HelmVersion != api.Helm4 || p.ServerSideApply != api.ServerSideAuto || !*p.PostRenderHooks || p.ForceConflicts != (c[0] == Flux) {
				t.Errorf("%s: %s has the policy %+v", c[0], r.Name, p)
			}
		}
	}
}

func TestAnInputForHelm4GetsOneWarningThatNamesTheFlag(t *testing.T) {
	twice := func(spec string) string { return fluxRepository + helmRelease("a", spec) + helmRelease("b", spec) }
	for _, c := range []struct {
		tool, input string
		want        int
	}{
		{Flux, twice("upgrade: {force: true}"), 0},
		{Flux, twice("install: {serverSideApply: false}"), 1},
		{Flux, twice("upgrade: {serverSideApply: auto}"), 1},
		{Flux, twice("rollback: {serverSideApply: auto}"), 1},
		{Flux, twice("postRenderStrategy: nohooks"), 1},
		{Flux, twice("waitStrategy: {name: poller}"), 1},
		{Flux, twice("waitStrategy: {name: legacy}\n  postRenderStrategy: separate"), 1},
		{Helmfile, helmfileBuild("forceConflicts: false, rollbackOnFailure: false, args: [--force]", "atomic: true, trackMode: helm"), 0},
		{Helmfile, helmfileBuild("serverSide: auto", "forceConflicts: true"), 1},
		{Helmfile, helmfileBuild("rollbackOnFailure: true", ""), 1},
		{Helmfile, helmfileBuild("", "trackMode: helm-legacy"), 1},
		{Helmfile, helmfileBuild("args: [--force-replace]", ""), 1},
		{K3s, helmChart("helmVersion: v3, forceConflicts: false", ""), 0},
		{K3s, helmChart("forceConflicts: true", "serverSide: auto"), 1},
	} {
		for helm, want := range map[api.HelmVersion]int{0: c.want, api.Helm3: c.want, api.Helm4: 0} {
			if result := must(forHelm(t, helm, c.tool, c.input))(t); warningsWith(result, "--helm-version 4") != want {
				t.Errorf("Helm %d gives the warnings %q for\n%s", helm, result.Warnings, c.input)
			}
		}
	}
}

func TestAWrongSettingForHelm4IsRefusedWithItsPlace(t *testing.T) {
	for _, c := range [][3]string{
		{Flux, fluxRepository + helmRelease("a", "install: {serverSideApply: enabled}"), "stdin:8: spec.install.serverSideApply: expected true or false"},
		{Flux, fluxRepository + helmRelease("a", "upgrade: {serverSideApply: true}"), "stdin:8: spec.upgrade.serverSideApply: expected enabled, disabled or auto"},
		{Flux, fluxRepository + helmRelease("a", "postRenderStrategy: all"), "stdin:8: spec.postRenderStrategy: expected nohooks"},
		{Flux, fluxRepository + helmRelease("a", "waitStrategy: {name: watcher}"), "stdin:8: spec.waitStrategy.name: expected poller"},
		{Helmfile, helmfileBuild("args: [--server-side=always]", ""), "stdin:3: helmDefaults.args: expected true, false or auto"},
		{K3s, helmChart("serverSide: enabled", ""), "stdin:2: spec.serverSide: expected true, false or auto"},
		{K3s, helmChart(`valuesContent: "a: 1\n---\n[b]\n"`, ""), "spec.valuesContent: in this text, line 3"},
	} {
		if _, err := forHelm(t, api.Helm4, c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("got %v, want %q", err, c[2])
		}
	}
	if _, err := forHelm(t, 5, K3s, helmChart("", "")); err == nil || !strings.Contains(err.Error(), "choose 3 or 4") {
		t.Errorf("Helm 5 gives %v", err)
	}
}

func TestATextOfSeveralDocumentsGivesTheValuesThatItsToolGets(t *testing.T) {
	content := func(text string) string { return fmt.Sprintf("valuesContent: %q", text) }
	const two = "a: {b: 1}\n---\na: {c: yes}\n"
	configMap := fmt.Sprintf("\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: v}, data: {values.yaml: %q}}", two)
	for _, c := range []struct {
		name              string
		helm              api.HelmVersion
		tool, input, want string
	}{
		{"k3s with Helm 3 reads the first", 3, K3s, helmChart(content(two), ""), `{"a":{"b":1}}`},
		{"k3s with Helm 4 merges all", 4, K3s, helmChart(content(two), ""), `{"a":{"b":1,"c":true}}`},
		{"the first may be empty", 4, K3s, helmChart(content("---\n# none\n---\na: 1\n---\n"), ""), `{"a":1}`},
		{"a null that a later document replaces clears nothing", 4, K3s, helmChart(content("a: {b: 1}"), content("a: null\n---\na: {c: 2}\n")), `{"a":{"b":1,"c":2}}`},
		{"Flux with Helm 4 reads the first", 4, Flux, fluxRepository + configMap + helmRelease("a", "valuesFrom: [{kind: ConfigMap, name: v}]"), `{"a":{"b":1}}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			result := must(forHelm(t, c.helm, c.tool, c.input))(t)
			expectLosses(t, result)
			r := must(load(t, result, ""))(t).Releases[0]
			if got := must(json.Marshal(must(values.Merge(r.HelmVersion, r.Values))(t)))(t); string(got) != c.want {
				t.Errorf("got %s from\n%s", got, result.YAML)
			}
		})
	}
}

func TestDocumentsThatOnlyHelmflowWouldReadArePointedOut(t *testing.T) {
	const two = "a: 1\n---\na: 2\n"
	enter(t, echoChart(map[string]string{"two.yaml": two, "one.yaml": "---\na: 1\n---\n"}))
	fromGit := func(file string) string {
		return helmRelease("a", "chart: {spec: {chart: charts/echo, valuesFiles: ["+file+"], sourceRef: {kind: GitRepository}}}")
	}
	secret := fluxRepository + helmRelease("a", "valuesFrom: [{kind: Secret, name: v}]")
	for _, c := range []struct{ name, tool, input, loss, warning string }{
		{name: "a Secret in the cluster", tool: Flux, input: secret, warning: fluxFirstDocument},
		{name: "a Secret in the input", tool: Flux, input: secret + fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: v}, stringData: {values.yaml: %q}}", two),
			loss: "stdin:8: spec.valuesFrom[0]: ...remove the others; release a is written with state: ignored"},
		{name: "a file of two", tool: Flux, input: fromGit("two.yaml"), loss: "stdin:8: spec.chart.spec.valuesFiles[0]: ...state: ignored"},
		{name: "a file of one", tool: Flux, input: fromGit("one.yaml")},
		{name: "what helmfile has embedded", tool: Helmfile, input: helmfileBuild("", "values: [{a: 1}, {b: 1}]"), warning: "keeps only the first YAML document"},
	} {
		t.Run(c.name, func(t *testing.T) {
			result := must(forHelm(t, api.Helm4, c.tool, c.input))(t)
			if c.loss == "" {
				expectLosses(t, result)
			} else {
				expectLosses(t, result, c.loss)
			}
			if c.warning != "" && warningsWith(result, c.warning) != 1 {
				t.Errorf("warnings %q", result.Warnings)
			}
			withHelm3 := must(forHelm(t, api.Helm3, c.tool, c.input))(t)
			if expectLosses(t, withHelm3); warningsWith(withHelm3, "YAML document") > 0 {
				t.Errorf("Helm 3 gives the warnings %q", withHelm3.Warnings)
			}
		})
	}
}

func TestAnyDocumentsSurviveTheImportForHelm4(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"", " ", "\n", "\t", "a", "yes", "null", "<<", "1.10", "1e3", "#", ": ", "- ", "---", "'", `"`, "\\", "é", "  - name: "})
	strs := rapid.Map(rapid.SliceOfN(pieces, 0, 3), func(parts []string) string { return strings.Join(parts, "") })
	others := rapid.SampledFrom([]any{nil, true, 0, 1000000, 1e21, 1e-7, -1.5, []any{}, []any{"no", 1}, map[string]any{}})
	leaves := rapid.OneOf(strs.AsAny(), others)
	documents := rapid.MapOfN(strs, rapid.OneOf(leaves, rapid.MapOfN(strs, leaves, 0, 2).AsAny()), 0, 3)
	rapid.Check(t, func(rt *rapid.T) {
		var parts [][]byte
		for _, document := range rapid.SliceOfN(documents, 2, 3).Draw(rt, "documents") {
			parts = append(parts, must(json.Marshal(document))(rt))
		}
		content := bytes.Join(parts, []byte("\n---\n"))
		want := must(values.Merge(api.Helm4, []api.Values{{Data: content}}))(rt)
		result := must(forHelm(t, api.Helm4, K3s, helmChart(fmt.Sprintf("valuesContent: %q", content), "")))(rt)
		if got := must(values.Merge(api.Helm4, must(load(t, result, ""))(rt).Releases[0].Values))(rt); !reflect.DeepEqual(got, want) {
			rt.Fatalf("got %q, want %q", got, want)
		}
	})
}
