package envsubst

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// length is the operator of ${#NAME}.
const length = "length"

// HasDefault reports whether the reference says what an empty variable gives. To Flux, :? and :+ do so too.
func (r Reference) HasDefault() bool {
	return slices.Contains([]string{":=", ":-", ":?", ":+", "="}, r.operator)
}

// Verbatim reports whether the reference gives any value that is not empty as it is.
func (r Reference) Verbatim() bool { return r.operator == "" || r.HasDefault() }

// Apply returns what the reference gives for a value. Flux treats an unset variable as an empty one.
func (r Reference) Apply(value string) string {
	if r.HasDefault() {
		return cmp.Or(value, r.args[0])
	}
	switch r.operator {
	case length:
		return strconv.Itoa(len(value))
	case ",,":
		return strings.ToLower(value)
	case "^^":
		return strings.ToUpper(value)
	case ",":
		return mapFirst(value, unicode.ToLower)
	case "^":
		return mapFirst(value, unicode.ToUpper)
	case ":":
		return substring(value, r.args)
	case "#", "##":
		return trim(value, r.args[0], r.operator == "##")
	case "%", "%%":
		return reverse(trim(reverse(value), reverse(r.args[0]), r.operator == "%%"))
	case "/", "//", "/#", "/%":
		return r.replace(value)
	}
	return value
}

func mapFirst(value string, change func(rune) rune) string {
	if value == "" {
		return ""
	}
	first, size := utf8.DecodeRuneInString(value)
	return string(change(first)) + value[size:]
}

func substring(value string, args []string) string {
	start, err := strconv.Atoi(args[0])
	size := len(value)
	if err == nil && len(args) > 1 {
		size, err = strconv.Atoi(args[1])
	}
	if err != nil {
		return value
	}
	if start < 0 {
		start += len(value)
	}
	value = value[min(max(start, 0), len(value)):]
	return value[:min(max(size, 0), len(value))]
}

// trim removes the shortest or the longest prefix that matches and is not empty.
func trim(value, pattern string, longest bool) string {
	// A * matches "/" here, which path.Match treats apart. YAML has no NUL.
	hide := strings.NewReplacer("/", "\x00").Replace
	hidden, pattern, end := hide(value), hide(pattern), 0
	for i := 1; i <= len(value) && (longest || end == 0); i++ {
		if matches, _ := path.Match(pattern, hidden[:i]); matches { // A bad pattern removes nothing.
			end = i
		}
	}
	return value[end:]
}

func reverse(text string) string {
	runes := []rune(text)
	slices.Reverse(runes)
	return string(runes)
}

// replace takes its pattern as plain text.
func (r Reference) replace(value string) string {
	old, with := r.args[0], strings.Join(r.args[1:], "")
	switch {
	case r.operator == "/":
		return strings.Replace(value, old, with, 1)
	case r.operator == "//":
		// Stopping just beyond the limit leaves the refusal to Expand.
		return strings.Replace(value, old, with, MaxSize/max(len(with), 1)+1)
	case len(r.args) == 1:
	case r.operator == "/#" && strings.HasPrefix(value, old):
		return with + value[len(old):]
	case r.operator == "/%" && strings.HasSuffix(value, old):
		return value[:len(value)-len(old)] + with
	}
	return value
}
