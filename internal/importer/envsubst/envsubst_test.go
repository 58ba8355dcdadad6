package envsubst

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func expand(text string) (string, error) {
	variables := map[string]string{"host": "api.example.com", "path": "a/b/c", "up": "ÉU", "large": strings.Repeat("x", 1<<20)}
	return Expand(text, func(r Reference) string { return r.Apply(variables[r.Name]) })
}

func TestReferencesAreReplacedAsFluxDoes(t *testing.T) {
	for name, c := range map[string][2]string{
		"a variable":                        {"https://${host}/", "https://api.example.com/"},
		"an unset variable is empty":        {"<${none}>", "<>"},
		"without braces it is text":         {"$host $(host) $", "$host $(host) $"},
		"two dollars are one":               {"$${host} $$ $$${path}", "${host} $ $a/b/c"},
		"a default":                         {"${none:=a} ${none:-b} ${none=c} ${path:=d} <${none:=}>", "a b c a/b/c <>"},
		"a default may hold references":     {"${none:=x-${other:=${path}}-y}", "x-a/b/c-y"},
		"the shell's other tests default":   {"${none:+a} ${none:?b} ${path:+c}", "a b a/b/c"},
		"the length counts bytes":           {"${#up}", "3"},
		"case":                              {"${host^} ${path^^} ${up,} ${up,,}", "Api.example.com A/B/C éU éu"},
		"a part":                            {"${host:4} ${host:4:7} <${host:99}> ${host:x}", "example.com example <> api.example.com"},
		"a star in a pattern matches slash": {"${path#*/} ${path##*/} ${path%/*} ${path%%/*}", "b/c c a/b a"},
		"a replacement":                     {`${host/./-} ${host//./-} ${path//\//}`, "api-example.com api-example-com abc"},
		"a replacement at an end":           {"${host/#api/www} ${host/%com/org} ${host/#com/x}", "www.example.com api.example.org api.example.com"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := expand(c[0])
			require.NoError(t, err)
			require.Equal(t, c[1], got)
		})
	}
}

func TestBadOrHugeSubstitutionsAreRefused(t *testing.T) {
	for name, c := range map[string][2]string{
		"no name":                  {"${}", "$${"},
		"no end":                   {"${host:=a", "$${"},
		"a dot in the name":        {"${a.b}", "$${"},
		"a dash without its colon": {"${a-b}", "$${"},
		"too deep":                 {strings.Repeat("${a:=", MaxDepth+1) + strings.Repeat("}", MaxDepth+1), "limit of 32"},
		"too many large values":    {strings.Repeat("${large}", 17), "limit of 16 MiB"},
		"a replacement that grows": {"${large//x/${large}}", "limit of 16 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := expand(c[0])
			require.ErrorContains(t, err, c[1])
		})
	}
}
