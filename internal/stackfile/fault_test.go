package stackfile

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode"
)

// expectFaults loads helmflow.yaml, and wants exactly these faults, each as its start and a later part.
func expectFaults(t *testing.T, options Options, want ...string) {
	t.Helper()
	_, err := Load(t.Context(), options)
	faults, _ := errors.AsType[Faults](err)
	if len(faults) != len(want) {
		t.Fatalf("got %d faults, want %d:\n%v", len(faults), len(want), err)
	}
	for i, fault := range faults {
		start, part, _ := strings.Cut(want[i], "...")
		text := strings.TrimPrefix(fault.String(), "helmflow.yaml:")
		if !strings.HasPrefix(text, start) || !strings.Contains(text, part) || strings.Contains(text, "hunter2") {
			t.Errorf("got  %s\nwant %s", text, want[i])
		}
	}
}

func TestAllFaultsOfReleasesAreListedAtOnce(t *testing.T) {
	cases := [][2]string{
		{`timout: 1m`, `did you mean "timeout"?`},
		{`atomic: true`, "onUpgradeFailure: rollback"},
		{`timeout: 0`, "zero is not allowed"},
		{`staleAfter: 0s`, "zero is not allowed"},
		{`timeout: 5 minutes`, "is not a duration"},
		{`wait: maybe`, "true or false"},
		{`retries: -1`, "a whole number"},
		{`wait: true, wait: false`, "already set"},
		{`needs: database`, "expected a list"},
		{`needs: [databse]`, `did you mean "database"?`},
		{`needs: [other/database]`, `did you mean "default/database"?`},
		{`needs: [twin]`, "write a/twin or b/twin"},
		{`onUpgradeFailure: uninstall`, "keep or rollback or pause"},
		{`namespace: Shop`, "not a valid name"},
		{`namespace: shop-$(helmflow.cluster)`, "add vars: {}"},
		{`namespace: {{ .Env }}`, "not templated"},
		{`labels: {name: x}`, "already"},
		{`version: latest`, "not a version or a range"},
		{`digest: abc`, "not a digest"},
		{`digest: sha256:` + strings.Repeat("a", 64), "is a directory"},
		{`chart: ./ap`, `did you mean "app"?`},
		{`chart: ./k8s`, "use manifests"},
		{`chart: crop/x`, `did you mean "corp"?`},
		{`chart: nginx`, "does not say where"},
		{`chart: ""`, "nothing to install"},
		{`chart: "https://me:hunter2@example.com/x.tgz"`, "holds credentials"},
		{`chart: ./app, repo: "https://example.com"`, "repo goes with"},
		{`chartContent: hunter2`, "base64"},
		{`manifests: [k8s], values: [{a: 1}]`, "takes no values"},
		{`values: [valeus.yaml]`, `did you mean "values.yaml"?`},
		{`values: [password=hunter2]`, "write {KEY: VALUE}"},
		{`values: [{a: .inf}]`, "Helm cannot hold"},
		{`values: [{a: 1}], set: [a.b=hunter2]`, "do not merge"},
		{`set: ["a=x,hunter2"]`, "cannot be parsed"},
		{`valuesFrom: [{secret: a, configMap: b}]`, "exactly one"},
		{`valuesFrom: [{env: UNSET}]`, "export it"},
		{`valuesFrom: [{secret: a, targetPath: "a..b"}]`, "is not a path"},
		{`requiredValues: [a, b], valuesFrom: [{secret: s, targetPath: a}]`, "no value for b"},
		{`health: [{target: {kind: A}, ready: "stats.ok"}]`, "not valid CEL"},
		{`health: [{target: {kind: A}, ready: "1 + 1"}]`, "true or false"},
		{`patches: [{patch: "[{op: remove, path: /a}]"}]`, "needs a target"},
		{`patches: [{patch: "[{op: remove, path: /a}]", target: {name: "*"}}]`, "not a regular expression"},
		{`images: [{name: nginx}]`, "nothing replaces"},
		{`drift: {ignore: [{paths: [spec.replicas]}]}`, "JSON pointer"},
	}
	stack := header + `repositories: [{name: corp, url: "https://example.com"}]
defaults: {chart: ./app}
releases:
  - {name: twin, namespace: a}
  - {name: twin, namespace: b, needs: [database]}
  - {name: database, needs: [b/twin], values: [broken.yaml]}
  - {name: twin, namespace: a}
  - {name: twin, namespace: c, storageNamespace: b}
  - {name: My_App}
`
	want := []string{"broken.yaml:2: not valid YAML", "7: ...b/twin -> default/database -> b/twin", "9: ...already declared at helmflow.yaml:6",
		"10: ...share its Helm records", "11: ...not a valid release name"}
	for i, c := range cases {
		stack += fmt.Sprintf("  - {name: r%d, %s}\n", i, c[0])
		want = append(want, fmt.Sprintf("%d: ...%s", 12+i, c[1]))
	}
	files{"helmflow.yaml": stack, "values.yaml": "", "broken.yaml": "a: 1\nb: hunter2: x", "k8s/a.yaml": configMap("a")}.enter(t)
	expectFaults(t, Options{}, want...)
}

func TestFaultsOfFilesAndFlagsSayTheWayOut(t *testing.T) {
	const releases = header + "releases: [{name: api, chart: ./app}]\n"
	const environments = releases + "environments:\n  production:\n    clusters: [{name: eu}]\n"
	for name, c := range map[string]struct {
		stack   string
		options Options
		want    []string
	}{
		"empty":            {"# nothing\n", Options{}, []string{" is empty"}},
		"no file":          {"", Options{Path: "gone.yaml"}, []string{"gone.yaml: ...name another with -f"}},
		"another kind":     {"apiVersion: v1\nkind: Pod\nspec: {}\n", Options{}, []string{"1: ...helmflow import"}},
		"no header":        {"releases: [{name: a, chart: ./app}]", Options{}, []string{"1: ...helmflow/v1", `1: ..."name" is missing`}},
		"no releases":      {header, Options{}, []string{"1: the stack has no releases"}},
		"two documents":    {releases + "---\nname: b\n", Options{}, []string{"5: a second YAML document"}},
		"too large":        {releases + strings.Repeat("#", maxFileSize), Options{}, []string{" larger than the limit of 16 MiB"}},
		"too many":         {header + "releases: [" + strings.Repeat("{},", maxReleases+1) + "]", Options{}, []string{"3: ...limit of 20000"}},
		"no include":       {releases + "include: [more/*.yaml]", Options{}, []string{"4: include: no file matches"}},
		"nested include":   {releases + "include: ['*.yml']", Options{}, []string{"nested.yml:1: ...only the main stack file"}},
		"no -e":            {environments, Options{}, []string{" the stack has environments...production"}},
		"wrong -e":         {environments, Options{Environment: "prodution"}, []string{` there is no...did you mean "production"?`}},
		"needless -e":      {releases, Options{Environment: "x"}, []string{" there is no...leave out -e"}},
		"idle selector":    {releases, Options{Selectors: []string{"name=api", "api"}}, []string{`--selector: ...did you mean "name=api"?`}},
		"empty selector":   {releases, Options{Selectors: []string{""}}, []string{"--selector: is empty"}},
		"no prefix":        {releases, Options{Overrides: Overrides{Set: []string{"a=hunter2:x"}}}, []string{"--set #1: ...RELEASE:KEY=VALUE"}},
		"wrong prefix":     {releases, Options{Overrides: Overrides{Set: []string{"apo:a=hunter2"}}}, []string{`--set: ...did you mean "api"?`}},
		"stdin twice":      {"", Options{Path: "-", Stdin: strings.NewReader(releases), Overrides: Overrides{Values: []string{"api:-"}}}, []string{"--values: stdin can be read only once"}},
		"unset credential": {releases + `repositories: [{name: a, url: "oci://a", auth: {tokenEnv: UNSET}}]`, Options{}, []string{"4: tokenEnv: ...export it"}},
		"other environment": {environments + "  test:\n    releases: {apj: {}}\n    approval: {waves: [3]}\n    clusters: [{name: a}, {name: b, kubeContext: a}]\n",
			Options{Environment: "production"}, []string{`8: ...did you mean "api"?`, "9: ...no cluster is in wave 3", "10: kubeContext"}},
	} {
		t.Run(name, func(t *testing.T) {
			files{"helmflow.yaml": c.stack, "nested.yml": "include: [x]"}.enter(t)
			expectFaults(t, c.options, c.want...)
		})
	}
}

func FuzzAnyTextGivesAStackOrPrintableFaults(f *testing.F) {
	f.Add(documentedExample(f))
	f.Add(header + "x-a: &a {chart: ./app, needs: [b]}\nreleases: [{name: a, <<: *a}, {name: b, state: absent, values: [*a], set: ['a[0]=1']}]")
	f.Add(header + "releases: [{name: a, chart: ./app, health: [{target: {}, ready: self.ok}], patches: [{patch: '[]'}], \"\\e[0m\": 1}]")
	f.Fuzz(func(t *testing.T, text string) {
		// Paths are not followed, so that no input reads a file outside the test.
		if strings.Contains(text, "include") || strings.Contains(text, "path") {
			return
		}
		resolved, err := Load(t.Context(), Options{Path: "-", Stdin: strings.NewReader(text), StructureOnly: true})
		faults, _ := errors.AsType[Faults](err)
		if (resolved == nil) == (len(faults) == 0) {
			t.Fatalf("got %v with %v", resolved, err)
		}
		for _, fault := range faults {
			if strings.ContainsFunc(fault.String(), unicode.IsControl) {
				t.Errorf("a control code in %q", fault)
			}
		}
	})
}
