package redact

import (
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

const secretWords = `(?:passwords?|passwd|passphrase|_pwd|tokens?|secret|credentials?|(?:api|access|secret|private)[-_]?key)`

// SecretKey matches a key that names a secret, and MayHoldPassword each text that has one, or a login in a URL.
var (
	SecretKey       = regexp.MustCompile(`(?i)` + secretWords + `$`)
	MayHoldPassword = regexp.MustCompile(`(?i)://.*@|` + secretWords)
)

var spelledOut = regexp.MustCompile(`(?i)://[^:/\s]*:([^@\s]+)@|` +
	secretWords + `["']?[ \t]*[:=][ \t]*(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"',;{}[]{6,}))`)

// Passwords adds only those leaves of decoded YAML or JSON, and those parts of one, that look like passwords.
func (m *Masker) Passwords(tree any) {
	switch node := tree.(type) {
	case map[string]any:
		for key, child := range node {
			if name, named := node["name"].(string); named && key == "value" { // It is a variable of a container.
				key = name
			}
			m.under(key, child)
		}
	case []any:
		for _, child := range node {
			m.Passwords(child)
		}
	case string:
		m.within(node)
	}
}

func (m *Masker) under(key string, tree any) {
	switch node := tree.(type) {
	case []any:
		for _, item := range node {
			m.under(key, item)
		}
	case string, int64, float64:
		if SecretKey.MatchString(key) && node != "true" && node != "false" {
			m.Tree(node)
		}
		m.Passwords(node)
	default:
		m.Passwords(node)
	}
}

// within adds the passwords that a text spells out, as a configuration file or a URL does, and as a program reads them there.
func (m *Masker) within(text string) {
	for _, found := range spelledOut.FindAllStringSubmatch(text, -1) {
		password := strings.Join(found[1:], "")
		parameter, _, _ := strings.Cut(password, "&")
		unescaped, _ := url.PathUnescape(parameter) // It is empty if that is no part of a URL.
		unquoted, _ := strconv.Unquote(`"` + found[2] + `"`)
		for form := range map[string]bool{password: true, parameter: true, unescaped: true, unquoted: true} {
			if len(form) < len(text) {
				m.Text(form)
			}
		}
	}
}
