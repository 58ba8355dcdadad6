package redact

import (
	"cmp"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const secretWords = `(?:passwords?|passwd|passphrase|(?:\b|_|require)(?:pass|pwd?)|(?-i:[a-z]P(?:ass|wd?))|tokens?|secret|credentials?|` +
	`(?:api|access|account|secret|private|encryption|signing|master|license)[-_]?key(?:[-_]?base)?)`

// SecretKey matches a key that names a secret, and MayHoldPassword each text that has one, or a login in a URL.
var (
	SecretKey       = regexp.MustCompile(`(?i)` + secretWords + `$`)
	MayHoldPassword = regexp.MustCompile(`(?i):.*@|` + secretWords)
)

var (
	spelledOut = regexp.MustCompile(`(?i)://[^:/\s]*:([^\s/]+|[^@\s]+)@|` +
		secretWords + `(?:["']?[ \t]*(?:=>|[:=])[ \t]*(?:"((?:[^"\\\n]|\\.)+|[^"\n]+)"|'((?:[^'\n]|'')+)'|([^\s"'{[][^\r\n]{5,200}))|>([^<\n]+)<)|` +
		// These are a token as a URL's whole login, a login of Go's MySQL driver, and the forms of Redis and of netrc.
		`://([^:/@\s]{12,})@|\w:(\S+)@(?:tcp|unix)\(|(?:requirepass|masterauth|login \S+\s+password)[ \t]+"?([^\s"]+)`)
	// variable is a line of an env file.
	variable = regexp.MustCompile(`^(?:export )?[A-Z][A-Z\d_]*=["']?(.*?)["']?(?:[ \t]+#[^"']*)?$`)
	// firstWord is where a password that has no quotes may end as well.
	firstWord = regexp.MustCompile(`^[^\s"',;&{}[]{6,}`)
)

// Passwords adds only those leaves of decoded YAML or JSON, and those parts of one, that look like passwords.
func (m *Masker) Passwords(tree any) { m.under("", tree) }

func (m *Masker) under(key string, tree any) {
	secret := SecretKey.MatchString(key)
	switch node := tree.(type) {
	case map[string]any:
		// What lies under "secret" mostly names one.
		inherits := secret && !strings.HasSuffix(strings.ToLower(key), "secret")
		for field, child := range node {
			if name, named := node["name"].(string); named && field == "value" { // It is a variable of a container.
				field = name
			} else if _, isText := child.(string); inherits && isText {
				field = key
			}
			m.under(field, child)
		}
	case []any:
		for i, item := range node {
			if flag, _ := node[max(i-1, 0)].(string); i > 0 && strings.HasPrefix(flag, "-") && !strings.Contains(flag, "=") {
				m.under(flag, item)
			}
			m.under(key, item)
		}
	case string:
		if secret && node != "true" && node != "false" {
			m.Text(node)
		}
		m.within(node)
	default:
		if secret {
			m.Tree(node)
		}
	}
}

// within adds the passwords that a text spells out, as a configuration file or a URL does, and as a program reads them there.
func (m *Masker) within(text string) {
	if document := new(any); strings.HasPrefix(text, "{") && json.Unmarshal([]byte(text), document) == nil {
		m.Passwords(*document)
		return
	}
	if document := new(any); mayBeYAML(text) && yaml.Unmarshal([]byte(text), document) == nil {
		if fields, isMap := (*document).(map[string]any); isMap {
			m.Passwords(fields)
		}
	}
	for found := spelledOut.FindStringSubmatch(text); found != nil; found = spelledOut.FindStringSubmatch(text) {
		_, text, _ = strings.Cut(text, strings.TrimSuffix(found[0], found[4])) // The rest of its line may hold another.
		password := strings.TrimSpace(strings.Join(found[1:], ""))
		word := ""
		if found[4] != "" {
			word = firstWord.FindString(text) // It may be longer than what was found.
		}
		unescaped, _ := url.PathUnescape(cmp.Or(word, password)) // It is empty if that is no part of a URL.
		unquoted, _ := strconv.Unquote(`"` + found[2] + `"`)
		for _, form := range slices.Compact([]string{password, word, unescaped, unquoted, strings.ReplaceAll(found[3], "''", "'")}) {
			m.forms(form)
		}
	}
}

func mayBeYAML(text string) bool {
	return strings.Contains(text, "\n") && strings.Contains(text, ":") && MayHoldPassword.MatchString(text)
}
