package render

import (
	"cmp"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values"
)

func inEachHelm(t *testing.T, test func(*testing.T, api.HelmVersion)) {
	t.Helper()
	for _, helm := range []api.HelmVersion{api.Helm3, api.Helm4} {
		t.Run(fmt.Sprint(helm), func(t *testing.T) { test(t, helm) })
	}
}

func TestAWholeNumberKeepsItsDigitsAndBreaksNoChart(t *testing.T) {
	inEachHelm(t, func(t *testing.T, helm api.HelmVersion) {
		for template, want := range map[string]string{
			`{{ .Values.n }} {{ quote .Values.n }} {{ .Values.default }} {{ .Values.list }}`:                                              `1234567 "1234567" 20240115 [-1000000 999999 1.5000005e+06]`,
			`{{ .Values.n | toString | b64enc }} {{ printf "%d %v %.1f" .Values.n .Values.n .Values.n }}`:                                 "MTIzNDU2Nw== 1234567 1234567 1234567.0",
			`{{ eq .Values.n 1234567.0 }} {{ kindOf .Values.n }} {{ add .Values.n 1 }} {{ int .Values.n }} {{ float64 .Values.n | int }}`: "true float64 1234568 1234567 1234567",
			`{{ toJson .Values.n }} {{ toYaml .Values.n }} {{ toYamlPretty .Values.n }} {{ tpl "{{ .Values.n }}" . }}`:                    "1234567 1234567 1234567 1234567",
			`{{ if typeIs "float64" .Values.n }}{{ .Values.n }} {{ index .Values.list 0 }} {{ .Values.text }}{{ end }}`:                   "1234567 -1000000 2e+06",
			`v{{ (toYaml .Values | fromYaml).default }} {{ has .Values.n (fromJsonArray "[1234567]") }}`:                                  "v20240115 true",
			`{{ typeIs "float64" .Values.n }} {{ printf "id=%v" .Values.n | b64enc }}`:                                                    "true aWQ9MTIzNDU2Nw==",
			`{{ dict "n" .Values.n | toToml | trim }}`:                                                                                    "n = 1234567",
			`{{ .Values.ids }}`: "[1234567890123456789 1234567890123456788 -123456789012345678901234]",
		} {
			request := notes(t, template, "values.yaml", "default: 20240115")
			request.HelmVersion, request.Values = helm, []api.Values{{Data: []byte(
				"{\"n\": 1234567, list: [-1000000, 999999, 1500000.5], text: '2e+06', ids: [1234567890123456789, 1234567890123456788, -123456789012345678901234]}",
			)}}
			require.Equal(t, want, rendered(t, shared, request).Info.Notes, template)
		}
	})
}

func TestATextThatLooksLikeAWholeNumberStaysAsItIs(t *testing.T) {
	const template = `{{ .Values.ids }} {{ .Values.text }} {{ b64enc .Values.text }} {{ .Values.encoded }} 3e+06`
	request := notes(t, template, "values.yaml", `{ids: [1000000, 2000000, 3000000], text: "pw1e+06!", encoded: cHcyZSswNiE=}`)
	require.Equal(t, "[1000000 2000000 3000000] pw1e+06! cHcxZSswNiE= cHcyZSswNiE= 3e+06", rendered(t, shared, request).Info.Notes)
}

func TestValuesThatRenderDifferentlyHaveAnotherJSONOrAnotherShape(t *testing.T) {
	request := notes(t, `{{ kindOf .Values.x }} {{ toString .Values.x | b64enc }} {{ range toStrings .Values.x }}{{ b64enc . }}{{ end }}`)
	texts := rapid.SampledFrom([]string{"3", "3.0", "1234567", "1234567890123456789", "1234567890123456788", "true", "null", `"3"`, "\xfe", "\xff"})
	layer := rapid.Custom(func(t *rapid.T) api.Values {
		text := texts.Draw(t, "text")
		return rapid.SampledFrom([]api.Values{
			{Data: []byte("x: " + text)}, {Data: []byte("x: [" + text + "]")}, {TargetPath: "x", Data: []byte(text)},
			{Format: api.FormatSet, Data: []byte("x=" + text)}, {Format: api.FormatSet, Data: []byte("x={" + text + "}")},
			{Format: api.FormatSetString, Data: []byte("x=" + text)}, {Format: api.FormatSetJSON, Data: []byte("x=" + text)},
		}).Draw(t, "layer")
	})
	renders := map[string]string{}
	rapid.Check(t, func(rt *rapid.T) {
		for _, one := range rapid.SliceOfN(layer, 4, 4).Draw(rt, "layers") {
			request.Values = []api.Values{one}
			merged, err := values.Merge(api.Helm3, request.Values)
			if err != nil {
				continue
			}
			encoded, _ := json.Marshal(merged)
			identity, notes := string(encoded)+values.Shape(api.Helm3, request.Values, merged), rendered(t, shared, request).Info.Notes
			require.Equal(rt, cmp.Or(renders[identity], notes), notes, identity)
			renders[identity] = notes
		}
	})
}

func TestADependencyThatHelmWouldIgnoreIsRefusedWhereThatMatters(t *testing.T) {
	const named, fixed = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Chart.Name }} }}", "{apiVersion: v1, kind: ConfigMap, metadata: {name: db}}"
	const random = "{apiVersion: v1, kind: Secret, stringData: {a: x{{ randAlphaNum 9 }} },\n metadata: {name: "
	inEachHelm(t, func(t *testing.T, helm api.HelmVersion) {
		for name, c := range map[string]struct{ entries, template, refusal string }{
			"no version":                {"- {name: db, alias: cache, condition: off.enabled}", fixed, "app/Chart.yaml:5: the dependency cache has no version, and charts/ has db 2.0.0"},
			"an old version":            {"- {name: db, version: 2.x, alias: a}\n- {name: db, version: 1.x, alias: b}", named, "app/Chart.yaml:6: the dependency b asks for version 1.x"},
			"beside an alias that fits": {"- {name: db, version: 2.x, alias: a}\n- {name: db, version: 1.x}", named, "the dependency db asks"},
			"no alias":                  {"- {name: db, version: 1.x, condition: off.enabled}", named, ""},
			"an alias of no effect":     {"- {name: db, version: 1.x, alias: cache}", fixed, ""},
			"that, with a password":     {"- {name: db, version: 1.x, alias: cache}", random + "db}}", ""},
			"an alias beside one":       {"- {name: db, version: 1.x, alias: cache}", random + "{{ .Chart.Name }} }}", "asks for version 1.x"},
			"a disabled second alias":   {"- {name: db, version: 2.x, alias: a}\n- {name: db, alias: b, condition: off.enabled}", named, ""},
		} {
			request := notes(t, "", "Chart.yaml", "apiVersion: v2\nname: app\nversion: 1.0.0\ndependencies:\n"+c.entries, "values.yaml", `"off": {enabled: false}`,
				"charts/db/Chart.yaml", "apiVersion: v2\nname: db\nversion: 2.0.0", "charts/db/templates/db.yaml", c.template)
			request.HelmVersion = helm
			if _, err := shared.Render(t.Context(), request); c.refusal == "" {
				require.NoError(t, err, name)
			} else {
				require.ErrorContains(t, err, c.refusal, name)
			}
			request.AsHelm = true
			rendered(t, shared, request)
		}
	})
}

func TestAPatchTellsAnObjectWithNoNamespaceFromOneInDefault(t *testing.T) {
	const ca = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: ca%s}\ndata: {%s}\n"
	for _, hooks := range []bool{false, true} {
		request := notes(t, "", "templates/configmap.yaml", fmt.Sprintf(ca+"---\n"+ca, "", "of: own", ", namespace: default", "of: default"))
		request.Patches, request.PostRenderHooks = []api.Patch{{Patch: fmt.Sprintf(ca, "", "patched: it")}}, hooks
		data := map[string]any{}
		for _, object := range resources(rendered(t, shared, request).Manifest) {
			data[object.GetNamespace()] = object.GetDataMap()
		}
		require.Equal(t, map[string]any{"prod": map[string]string{"of": "own", "patched": "it"}, "default": map[string]string{"of": "default"}}, data)
	}
}

func TestALongNumberKeepsItsDigitsAmongDefaultsAndReusedValues(t *testing.T) {
	const long, next, longer = "1234567890123456789", "1234567890123456788", "123456789012345678901234"
	const template = `{{ range list .Values.default .Values.next .Values.db.id .Values.file .Values.set .Values.round .Values.longer -}}
{{ . }} {{ toYaml . }} {{ toJson . }},{{ end }}{{ (toYaml .Values | fromYaml).lone }}`
	thrice := func(text string) string { return text + " " + text + " " + text + "," }
	want := thrice(long) + thrice(next) + thrice("-"+long) + thrice(next) + thrice(long) + thrice("1500000000000000000") +
		fmt.Sprintf("%s %[1]q %[1]q,9007199254740993", longer)
	chart := func(defaults string) Request {
		return notes(t, template, "values.yaml", defaults,
			"charts/db/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}", "charts/db/values.yaml", "id: -"+long)
	}
	const defaults = "{default: " + long + ", next: " + next + ", lone: 9007199254740993}"
	inEachHelm(t, func(t *testing.T, helm api.HelmVersion) {
		request := chart(defaults)
		request.HelmVersion = helm
		request.Values = append(set("set="+long), api.Values{Data: []byte("{file: " + next + ", round: 1.5e+18, longer: " + longer + "}")})
		require.Equal(t, want, rendered(t, shared, request).Info.Notes)
		first, err := shared.Render(t.Context(), request)
		require.NoError(t, err)
		var stored struct{ Config json.RawMessage }
		require.NoError(t, json.Unmarshal(first.Release, &stored))
		merged, _ := values.Merge(helm, request.Values)
		digested, _ := json.Marshal(merged)
		recorded, _ := json.Marshal(values.FromRecord(stored.Config))
		require.Equal(t, string(digested), string(recorded), "a promotion computes the input's digest from the record")
		for how, defaults := range map[api.ValuesReuse]string{
			api.ReuseAll: "default: 9999999999999999", api.ReuseOverrides: defaults, api.ReuseIfEmpty: defaults,
		} {
			request := chart(defaults)
			request.HelmVersion, request.Helm.Reuse, request.Base, request.Values = helm, how, first.Release, nil
			require.Equal(t, want, rendered(t, shared, request).Info.Notes, how)
		}
	})
}
