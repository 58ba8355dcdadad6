package redact

import (
	"encoding/base64"
	"encoding/json"
	"slices"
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

func TestAValueIsMaskedHoweverAProgramHasEscapedIt(t *testing.T) {
	const password = "Tr0'u/b4 ü!(&😀dor"
	var m Masker
	m.Text(password)
	for _, form := range []string{
		`Tr0'"'"'u/b4 ü!(&😀dor`, `Tr0'\''u/b4 ü!(&😀dor`, `Tr0''u/b4 ü!(&😀dor`, `Tr0\'u/b4\ ü\!\(\&😀dor`,
		`Tr0'u%2Fb4%20%C3%BC!(%26%F0%9F%98%80dor`, `Tr0%27u/b4+%c3%bc%21%28%26%f0%9f%98%80dor`,
		`Tr0'u\/b4 \u00fc!(&\ud83d\ude00dor`, `Tr0\'u/b4 \xc3\xbc!(&\U0001f600dor`, `Tr0&#39;u/b4 &uuml;!(&amp;😀dor`,
	} {
		require.Equal(t, "got <"+Mask+">", m.Apply("got <"+form+">"), form)
	}
}

func TestEachLineOfWrappedBase64IsMasked(t *testing.T) {
	key := strings.Repeat("0123456789abcdefghijklmnopqrstuvwxyz-", 5)[:178]
	var m Masker
	m.Text(key)
	for _, width := range []int{60, 64, 76} {
		for line := range slices.Chunk([]byte(base64.StdEncoding.EncodeToString([]byte(key))), width) {
			require.Equal(t, "  "+Mask, m.Apply("  "+string(line)), width)
		}
	}
	require.Equal(t, "Starting0123", m.Apply("Starting0123"))
}

func TestAPasswordWithinAValueIsMaskedAlone(t *testing.T) {
	var m Masker
	m.Text("db:\n  host: postgres\n  password: first-one\n  url: pg://app:second%40one@db\nAPI_KEY='third one'")
	m.Passwords(map[string]any{
		"image": "busybox", "pin_password": 83920174.0, "tokens": []any{"listed-one"}, "auth": map[string]any{"rootPassword": `fourth&\one`, "secretName": "certs"}, "config": "password: fifth&one\nuser: app",
		"env": []any{map[string]any{"name": "DB_PASSWORD", "value": "sixth-one"}, map[string]any{"name": "LEVEL", "value": "debug"}},
	})
	const open = " postgres busybox certs debug"
	require.Equal(t, strings.ReplaceAll("# # # # # # # #", "#", Mask)+open,
		m.Apply(`83920174 listed-one first-one second@one third one fourth&\one fifth&one sixth-one`+open))
}

func TestAPasswordIsFoundInEachUsualLayout(t *testing.T) {
	for password, tree := range map[string]any{
		"Xy7,Comma9":                "db.password=Xy7,Comma9\n",
		"correct horse":             "password: correct horse\nuser: app",
		"second-one":                "password=first-one;token=second-one;user=app",
		"in-json":                   `{"tokens": ["in-json"]}`,
		"in-a-yaml-list":            "tokens:\n  - in-a-yaml-list\n",
		"in-php-array":              "'password' => 'in-php-array',",
		`with"a-quote`:              `x password: "with\"a-quote"`,
		"it's-doubled":              "x password: 'it''s-doubled'",
		"ghp_wholeLogin":            "url = https://ghp_wholeLogin@git.example.com/a.git",
		strings.Repeat("eyJ0", 200): "token: " + strings.Repeat("eyJ0", 200),
		"in-azure==":                "AccountName=a;AccountKey=in-azure==;EndpointSuffix=x",
		"in-xml":                    "<password>in-xml</password>",
		"in-a-map":                  map[string]any{"passwords": map[string]any{"admin": "in-a-map"}},
		"after-a-flag":              map[string]any{"args": []any{"--password", "after-a-flag"}},
	} {
		var m Masker
		m.Passwords(tree)
		require.Equal(t, "app: "+Mask, m.Apply("app: "+password))
	}
}

func TestPasswordsAreFoundInCommonLayouts(t *testing.T) {
	const password = "xK9mQ2vTz7"
	for _, tree := range []any{
		map[string]any{"db": map[string]any{"pass": password}}, map[string]any{"adminPwd": password},
		"Server=db;Uid=app;Pwd=" + password + ";", "DB_PASS=" + password, "SECRET_KEY_BASE=" + password, "requirepass " + password,
		"machine a\nlogin b\npassword " + password, "app:" + password + "@tcp(db:3306)/shop",
	} {
		var m Masker
		if m.Passwords(tree); m.Apply(password) != Mask {
			t.Errorf("it is not found in %v", tree)
		}
	}
	var m Masker
	m.Passwords(map[string]any{"url": "postgres://app:first@second@db/shop", "bypass": "readable"})
	m.Text("A=one\nexport SIGNATURE='of a file'\n")
	m.Text("has$$dollars")
	if got, want := m.Apply("first@second, of a file, has$dollars, readable"), strings.Repeat(Mask+", ", 3)+"readable"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAVariableIsMaskedBeforeItsCommentAndAnAnchorsNameAlways(t *testing.T) {
	var m Masker
	m.Text("export SALT=coarse-grained # for hashes\n")
	require.Equal(t, Mask, m.Apply("coarse-grained"))
	require.Equal(t, "unknown anchor "+Mask+" referenced", m.Message(Quote("unknown anchor 'k9mQ2vTz7' referenced")))
}
