package values_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"
	helmvalues "helm.sh/helm/v3/pkg/cli/values"
	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
	"github.com/helmflow/helmflow/internal/testing/testtool"
	"github.com/helmflow/helmflow/internal/values"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

var (
	keys    = rapid.SampledFrom([]string{"a", "b", "A", "a.b", "on", "1", "ü"})
	scalars = rapid.SampledFrom([]string{"1000000", "1.10", "0777", "0x1F", "1e3", "-1", "1_000", "yes", "No", "'yes'", "~", "null", "", "2001-01-01",
		"12:30", `"a\tb\u2028"`, "two words", "!!str 5", "!!float 5", "!!binary aGk=", "[]", "{}", "[1, {a: , b: -x}]", "{<<: {a: 1}, a: 2}", "{a: 2, <<: {a: 1}}", "+.5", "日本"})
)

func document(t *rapid.T, indent string) string {
	var text strings.Builder
	for _, key := range rapid.SliceOfNDistinct(keys, 0, 3, rapid.ID).Draw(t, "keys") {
		switch kind := rapid.IntRange(0, 5).Draw(t, "kind"); {
		case kind < 2 && len(indent) < 6:
			fmt.Fprintf(&text, "%s%s:\n%s", indent, key, document(t, indent+"  "))
		case kind == 2:
			header := rapid.SampledFrom([]string{"|", ">", "|+", ">-"}).Draw(t, "header")
			fmt.Fprintf(&text, "%[1]s%[2]s: %[3]s\n%[1]s  one\n%[1]s    two\n\n%[1]s  three\n\n", indent, key, header)
		default:
			fmt.Fprintf(&text, "%s%s: %s\n", indent, key, scalars.Draw(t, "scalar"))
		}
	}
	return text.String()
}

func assignments(t *rapid.T, from ...string) []string {
	one := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"a", "c", "c.d", `a\.b`, "l[1]", "m[0].k", "b.x"}).Draw(t, "key") + "=" + rapid.SampledFrom(from).Draw(t, "value")
	})
	joined := rapid.Map(rapid.SliceOfN(one, 1, 2), func(parts []string) string { return strings.Join(parts, ",") })
	return rapid.SliceOfN(joined, 0, 1).Draw(t, "arguments")
}

func write(t interface{ Fatal(...any) }, dir, name, content string) string {
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFlagsMergeExactlyAsInHelm(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	blob := write(t, dir, "blob", "\xff\x00a,b={c}\r\n")
	rapid.Check(t, func(t *rapid.T) {
		flags := values.Flags{
			Set:        assignments(t, "1000000", "007", "true", "null", "{1,b}", `x\,y`, ""),
			SetString:  assignments(t, "1", "true"),
			SetJSON:    assignments(t, `{"k": [1]}`, "null", "1000000"),
			SetFile:    assignments(t, blob, "{"+blob+","+blob+"}"),
			SetLiteral: assignments(t, `a,b\c`),
		}
		for i := range rapid.IntRange(0, 3).Draw(t, "files") {
			documents := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string { return document(t, "") }), 1, 3).Draw(t, "documents")
			flags.Files = append(flags.Files, write(t, dir, fmt.Sprint(i), strings.Join(documents, "---\n")))
		}
		helm := helmvalues.Options{ValueFiles: flags.Files, Values: flags.Set, StringValues: flags.SetString,
			JSONValues: flags.SetJSON, FileValues: flags.SetFile, LiteralValues: flags.SetLiteral}
		want, helmErr := helm.MergeValues(nil)
		layers, err := flags.Layers(ctx, nil)
		if (err == nil) != (helmErr == nil) {
			t.Fatalf("error %v, but Helm's is %v", err, helmErr)
		}
		if err != nil {
			return
		}
		var cache values.Cache
		for _, merge := range []func(api.HelmVersion, []api.Values) (map[string]any, error){values.Merge, cache.Merge, cache.Merge} {
			if got, err := merge(flags.Helm, layers); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("got %#v (%v), Helm has %#v", got, err, want)
			}
		}
		paths := []string{"a", "b.a", `a\.b`, "l[1]", "on"}
		if got, err := cache.Check(flags.Helm, layers, paths); err != nil || !slices.Equal(got, values.Missing(want, paths)) {
			t.Fatalf("Check finds %v missing (%v) in %v", got, err, want)
		}
	})
}

// Helm 4's own merging links its plugin runtime, so its program is the oracle.
func TestFlagsMergeExactlyAsInHelm4(t *testing.T) {
	dir, ctx, helm := t.TempDir(), t.Context(), testtool.Path(t, "helm4")
	chart := testrepo.Write(t, t.TempDir(), map[string]string{"Chart.yaml": "{apiVersion: v2, name: c, version: 1.0.0}"})
	testrepo.Home(t)
	draw := rapid.Custom(func(t *rapid.T) values.Flags {
		flags := values.Flags{Helm: api.Helm4, Set: assignments(t, "1000000", "null", "{1,b}"), SetJSON: assignments(t, `{"k": [1]}`, "null")}
		if rapid.Bool().Draw(t, "whole object") {
			flags.SetJSON = append(flags.SetJSON, ` {"a": {"k": 1}, "b": null}`)
		}
		for i := range 2 {
			flags.Files = append(flags.Files, write(t, dir, fmt.Sprint(i), document(t, "")+"---\n"+document(t, "")+"--- # more\n"+document(t, "")))
		}
		return flags
	})
	for seed := range 30 {
		flags := draw.Example(seed)
		args := []string{"install", "r", chart, "--dry-run=client", "--output=json"}
		for name, list := range map[string][]string{"--values": flags.Files, "--set": flags.Set, "--set-json": flags.SetJSON} {
			for _, item := range list {
				args = append(args, name, item)
			}
		}
		output, helmErr := exec.CommandContext(ctx, helm, args...).Output()
		layers, err := flags.Layers(ctx, nil)
		if (err == nil) != (helmErr == nil) {
			t.Fatalf("%v: error %v, but Helm's is %v", args, err, helmErr)
		} else if err != nil {
			continue
		}
		want := struct{ Config json.RawMessage }{json.RawMessage("{}")}
		require.NoError(t, json.Unmarshal(output, &want))
		merged, err := values.Merge(api.Helm4, layers)
		require.NoError(t, err)
		got, err := json.Marshal(merged)
		require.NoError(t, err)
		require.JSONEq(t, string(want.Config), string(got), "%v", args)
	}
}

func inUTF16(order binary.AppendByteOrder, text string) (data []byte) {
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return data
}

func TestHowATextIsSavedOrInlinedMakesNoDifference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := "z: &z [0]\nzz: *z\n" + document(t, "")
		want, err := values.Merge(api.Helm3, []api.Values{{Data: []byte(text)}})
		if err != nil {
			t.Fatal(err)
		}
		root, _ := yamlfile.First([]byte(text))
		for name, data := range map[string][]byte{
			"CRLF and BOM": []byte("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")),
			"UTF-16LE":     inUTF16(binary.LittleEndian, "\ufeff"+text),
			"UTF-16BE":     inUTF16(binary.BigEndian, "\ufeff"+text),
			"leading ---":  []byte("---\n" + text),
			"inline":       yamlfile.Flow(root),
		} {
			if got, err := values.Merge(api.Helm3, []api.Values{{Data: data}}); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("%s: got %#v (%v), want %#v", name, got, err, want)
			}
		}
	})
}

func TestErrorsNameTheLineAndQuoteNoValue(t *testing.T) {
	laughs := "a0: &a0 hunter2\n"
	for i := 1; i < 30; i++ {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i, i-1)
	}
	text := func(s string) api.Values { return api.Values{Data: []byte(s)} }
	for _, c := range []struct {
		layer api.Values
		want  string
	}{
		{api.Values{Data: inUTF16(binary.LittleEndian, "a: hunter2\n")}, "UTF-16 without a byte order mark"},
		{api.Values{Data: inUTF16(binary.BigEndian, "a: hunter2\n")}, "UTF-16 without a byte order mark"},
		{api.Values{Data: append(inUTF16(binary.LittleEndian, "\ufeffa: 1\nb: hunter2"), 'x')}, "v:2: the text is cut short"},
		{text("a: 1\nb: hunter2: x\n"), "v:2: not valid YAML"},
		{text("a:\n\tb: hunter2\n"), "indent with spaces"},
		{text("a: 1\nb:\u00a0hunter2\nc: 1\n"), "no-break space"},
		{text("```yaml\na: hunter2\n```\n"), "remove the ``` lines"},
		{text("a: [" + strings.Repeat("1,", 3_000_000) + "]"), "v: has more than the limit"},
		{text("a: 1\nb: *hunter2\n"), "v:2: an alias names no earlier anchor"},
		{text("a: 1\nb: !!int hunter2\n"), "v:2: the value does not fit"},
		{text("a: 1\nb: {{ hunter2 }}\n"), "v:2: a key is a map"},
		{text("a: 1\nb: .inf\n"), "v:2: Helm cannot hold"},
		{text("a: 1\n<<: hunter2\n"), "v:2: a merge key"},
		{text("a: 1\nb: hunter2\xe9\n"), "v:2: the text is not UTF-8"},
		{text("a: &hunter2 [*hunter2]\n"), "v:1: the alias lies inside"},
		{text("hunter2\n"), "v:1: values must be a map"},
		{text(laughs), "aliases expanded"},
		{text("a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 100) + "]"), "aliases expanded"},
		{text("a: " + strings.Repeat("[", 300) + strings.Repeat("]", 300)), "limit of 200 levels"},
		{text(strings.Repeat("#", values.MaxLayerSize+1)), "limit of 8 MiB"},
		{api.Values{Format: api.FormatSet, Data: []byte("a=x,hunter2")}, "v: cannot be parsed"},
		{api.Values{Format: api.FormatSet, Data: []byte("a=hunter2,a.b=1")}, "earlier value of another kind"},
		{api.Values{Format: api.FormatSet, Data: []byte("a" + strings.Repeat("[65000]", 100) + "=hunter2")}, "indexes add up"},
		{api.Values{Format: api.FormatSetJSON, Data: []byte("a=hunter2")}, "KEY=JSON"},
		{api.Values{TargetPath: "a=1,b", Data: []byte("hunter2")}, "is not a path"},
	} {
		c.layer.Name = "v"
		if _, err := values.Merge(api.Helm3, []api.Values{c.layer}); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestOnlyUnsetNullAndEmptyValuesAreMissing(t *testing.T) {
	merged := map[string]any{"a.b": 0.0, "off": false, "null": nil, "empty": "", "map": map[string]any{"list": []any{"x"}}}
	got := values.Missing(merged, []string{`a\.b`, "a.b", "off", "off.x", "null", "empty", "map", "map.list[0]", "map.list[1]"})
	if want := []string{"a.b", "off.x", "null", "empty", "map.list[1]"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
