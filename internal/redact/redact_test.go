package redact

import (
	"encoding/base64"
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"
)

func TestValuesAreMaskedAndTheRestStaysReadable(t *testing.T) {
	var m Masker
	m.Tree(map[string]any{
		"list": []any{"hunter22", map[string]any{"word": "read"}}, "tiny": "abc", "port": int64(65535), "pin": int64(12345678), "float": 7654321.0,
		"pem": "-----BEGIN KEY-----\n  c2VjcmV0IGtleQ\n", "overlap": "er22andmore", "name": "frontend",
	})
	m.Object(&unstructured.Unstructured{Object: map[string]any{
		"kind": "Secret", "metadata": map[string]any{"name": "frontend-tls"},
		"data": map[string]any{"a": base64.StdEncoding.EncodeToString([]byte("generated"))}, "stringData": map[string]any{"b": "written"},
	}})
	m.Object(&unstructured.Unstructured{Object: map[string]any{"kind": "ConfigMap", "stringData": map[string]any{"a": "public"}}})
	for text, want := range map[string]string{
		"user:hunter22@db":                      "user:#@db",
		"xhunter22x":                            "x#x",
		"hunter22andmore":                       "#",
		"cannot read: not ready":                "cannot #: not ready",
		"abc on 65535 is public":                "abc on 65535 is public",
		"12345678 7654321 7.654321e+06":         "# # #",
		"bad line c2VjcmV0IGtleQ":               "bad line #",
		"generated Z2VuZXJhdGVk written":        "# # #",
		"Secret/frontend-tls has frontend":      "Secret/frontend-tls has #",
		"cannot unmarshal !!str `hunte...` int": "cannot unmarshal !!str # int",
		`Invalid value: "{\"a\":\"b\"}": wrong`: "Invalid value: #: wrong",
		"invalid map: map[a:map[b:c]]":          "invalid map: #",
	} {
		if got, want := m.Message(Quote(text)), strings.ReplaceAll(want, "#", Mask); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestAValueIsMaskedInEveryFormThatMessagesQuote(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.String().Draw(t, "before") + "s3cr" + rapid.String().Draw(t, "after")
		var m Masker
		m.Text(value)
		escaped, _ := json.Marshal(value)
		for _, form := range []string{`"` + value + `"`, strconv.Quote(value), string(escaped), `"` + base64.StdEncoding.EncodeToString([]byte(value)) + `"`} {
			if got := m.Apply("got " + form + "."); got != `got "`+Mask+`".` {
				t.Fatalf("%s became %s", form, got)
			}
		}
	})
}

func TestTheZeroMaskerChangesNothing(t *testing.T) {
	if got := new(Masker).Message(Quote("é \xff text")); got != "é \xff text" {
		t.Errorf("got %q", got)
	}
}

func TestAPasswordIsMaskedInAURLAndInALoginThatIsEncodedWhole(t *testing.T) {
	const password = "R3dis/p@ss +word"
	var m Masker
	m.Text(password)
	for _, form := range []string{"R3dis%2Fp%40ss+%2Bword", "R3dis%2Fp%40ss%20%2Bword", "R3dis%2Fp%40ss%20+word"} {
		if got := m.Apply("redis://:" + form + "@r"); got != "redis://:"+Mask+"@r" {
			t.Errorf("got %s", got)
		}
	}
	for _, user := range []string{"u:", "us:", "use:"} {
		if got := m.Apply(base64.StdEncoding.EncodeToString([]byte(user + password + "@"))); len(strings.Replace(got, Mask, "", 1)) > 10 {
			t.Errorf("got %s", got)
		}
	}
}

func TestALongMessageKeepsBothEnds(t *testing.T) {
	clipped := Clip("first" + strings.Repeat("é", maxMessage) + "the cause")
	require.True(t, strings.HasPrefix(clipped, "first") && strings.HasSuffix(clipped, "the cause") && utf8.ValidString(clipped))
	require.Less(t, len(clipped), maxMessage+10)
}
