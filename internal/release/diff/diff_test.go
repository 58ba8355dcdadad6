package diff

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/internal/redact"
)

func object(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	if text == "" {
		return nil
	}
	o := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(text), &o.Object); err != nil {
		t.Fatal(err)
	}
	return o
}

func TestTextShowsWhatChangesAndHidesSecrets(t *testing.T) {
	known := &redact.Masker{}
	known.Tree([]any{"new-secret", int64(7654321)})
	for name, c := range map[string]struct{ before, after, want string }{
		"the server's own fields": {`{a: 1, status: {b: 1}, metadata: {uid: x}}`, `{a: 1, metadata: {uid: z}}`, ""},
		"a new object":            {"", `{a: new-secret}`, "+a: '[redacted]'\n"},
		"a nested field":          {`{spec: {pods: [{image: a}]}}`, `{spec: {pods: [{image: b}]}}`, "@@ spec.pods @@\n spec:\n   pods:\n-  - image: a\n+  - image: b\n"},
		"a Secret's keys": {
			`{kind: Secret, data: {gone: eA==, other: eA==, same: eA==}}`, `{kind: Secret, stringData: {other: z, same: x}}`,
			"@@ data @@\n data:\n-  gone: '[redacted]'\n-  other: '[redacted]'\n+  other: '[redacted] (changed)'\n   same: '[redacted]'\n kind: Secret\n",
		},
		"an unknown old secret": {`{a: old-secret}`, `{a: new-secret}`, "@@ top level @@\n-a: '[redacted] (before)'\n+a: '[redacted]'\n"},
		"an unknown old number": {`{a: 1234567}`, `{a: 7654321}`, "@@ top level @@\n-a: '[redacted] (before)'\n+a: '[redacted]'\n"},
		"an old secret in a list that has moved": {
			`{env: [{name: P, value: old-secret}]}`, `{env: [{name: A}, {name: P, value: new-secret}]}`,
			"@@ env @@\n env:\n+- name: A\n - name: P\n-  value: '[redacted] (before)'\n+  value: '[redacted]'\n",
		},
		"a file whose secret stays": {
			`{f: "p=new-secret\nlevel=1\n"}`, `{f: "p=new-secret\nlevel=2\n"}`, "@@ f @@\n f: |\n   p=[redacted]\n-  level=1\n+  level=2\n",
		},
	} {
		if got := Text(object(t, c.before), object(t, c.after), known); got != c.want {
			t.Errorf("%s: got\n%s\nwant\n%s", name, got, c.want)
		}
	}
}

func TestAHugeObjectGivesABoundedDiff(t *testing.T) {
	var a, b []string
	for i := range 50000 {
		a, b = append(a, fmt.Sprintf("k%d: a\n", i)), append(b, fmt.Sprintf("k%d: b\n", i))
	}
	if got := unified(a, b); len(got) > maxText+100 || !strings.HasSuffix(got, " more lines @@\n") {
		t.Errorf("a rewritten object gives %d bytes", len(got))
	}
	copy(b[1:], a[1:])
	if got := unified(a, b); !strings.Contains(got, "-k0: a\n+k0: b\n") || len(got) > 100 {
		t.Errorf("one changed line gives %d bytes", len(got))
	}
}

func TestADiffAccountsForEveryChangedLine(t *testing.T) {
	documents := rapid.SliceOfN(rapid.SampledFrom([]string{"a:\n", "  b: 1\n", "  - c\n", "\n"}), 0, 20)
	rapid.Check(t, func(t *rapid.T) {
		a, b := documents.Draw(t, "a"), documents.Draw(t, "b")
		balance := map[string]int{}
		for line := range strings.Lines(unified(a, b)) {
			balance[line[1:]] += map[byte]int{'+': 1, '-': -1}[line[0]]
		}
		for i, line := range append(a[:len(a):len(a)], b...) {
			balance[line] += map[bool]int{true: 1, false: -1}[i < len(a)]
		}
		for line, n := range balance {
			if n != 0 {
				t.Fatalf("%q is off by %d", line, n)
			}
		}
	})
}

func TestAChangedFieldIsNamedWithItsManager(t *testing.T) {
	live := object(t, `
metadata:
  annotations: {a/b: edited}
  managedFields:
    - {manager: helm, fieldsV1: {"f:spec": {"f:pods": {'k:{"name":"x"}': {"f:image": {}}}}}}
    - {manager: alice, fieldsV1: {"f:spec": {"f:pods": {'k:{"name":"z"}': {"f:image": {}}}}}}
    - {manager: bob, fieldsV1: {"f:metadata": {"f:annotations": {"f:a/b": {}}}}}
spec: {pods: [{name: x, image: a}, {name: z, image: edited}]}`)
	wanted := object(t, `{metadata: {annotations: {a/b: c}}, spec: {gone: 1, pods: [{name: x, image: a}, {name: z, image: a}]}}`)
	got := map[string]string{}
	for _, p := range changedPaths(Tidy(live), Tidy(wanted)) {
		got[p.pointer()] = managerOf(live, p)
	}
	if want := map[string]string{"/metadata/annotations/a~1b": "bob", "/spec/gone": "", "/spec/pods/1/image": "alice"}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestNormaliseKeepsOnlyRealDifferences(t *testing.T) {
	live := object(t, `{kind: Secret, data: {a: eA==}, limits: {cpu: 500m, memory: 1Gi}, tag: "1.0", clusterIP: 127.0.0.9, text: edited}`)
	guess := object(t, `{kind: Secret, data: {a: eA==}, stringData: {a: x}, limits: {cpu: 0.5, memory: 1G}, tag: "1", list: [], clusterIP: "", text: ""}`)
	Normalise(live, guess)
	if got, want := changedPaths(live.Object, guess.Object), []path{{"limits", "memory"}, {"tag"}, {"text"}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
