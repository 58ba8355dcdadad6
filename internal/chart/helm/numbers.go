package helm

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// whole is a whole number that Helm holds as a float64, and that Go would print as 1.234567e+06. Templates still
// compare and convert it as a float, so no chart breaks, but it prints its digits.
type whole float64

// Go prints an exponent from firstWhole on, and from inexact on a float64 has lost digits.
const firstWhole, inexact = 1e6, 1 << 53

func (w whole) String() string { return strconv.FormatInt(int64(w), 10) }

// Format implements fmt.Formatter.
func (w whole) Format(out fmt.State, verb rune) {
	switch format := fmt.FormatString(out, verb); verb {
	case 'v', 'd':
		_, _ = fmt.Fprintf(out, format, int64(w))
	case 's', 'q':
		_, _ = fmt.Fprintf(out, format, w.String())
	default:
		_, _ = fmt.Fprintf(out, format, float64(w))
	}
}

// MarshalYAML serves toYamlPretty.
func (w whole) MarshalYAML() (any, error) { return int64(w), nil }

// eachWhole replaces each such number in a tree of values by what a function makes of it.
func eachWhole(node any, replace func(whole) any) any {
	switch value := node.(type) {
	case float64:
		if size := math.Abs(value); size >= firstWhole && size < inexact && value == math.Trunc(value) {
			return replace(whole(value))
		}
	case []any:
		for i, item := range value {
			value[i] = eachWhole(item, replace)
		}
	case map[string]any:
		for key, item := range value {
			value[key] = eachWhole(item, replace)
		}
	case interface{ AsMap() map[string]any }:
		eachWhole(value.AsMap(), replace)
	}
	return node
}

var (
	exponent = regexp.MustCompile(`\d(\.\d+)?e\+\d\d\b`)
	encoded  = regexp.MustCompile(`[A-Za-z0-9+/]{7,}=*`)
)

// withDigits renders so that whole numbers keep their digits. values is the templates' own copy.
func (s Scope) withDigits(outline Outline, values any, render func() (map[string]string, error)) (map[string]string, error) {
	digits := map[string]string{}
	eachWhole(values, func(w whole) any {
		digits[fmt.Sprint(math.Abs(float64(w)))] = strings.TrimPrefix(w.String(), "-")
		return float64(w)
	})
	outline.noteLongDefaults(digits)
	if s.AsHelm || len(digits) == 0 {
		return render()
	}
	floats := outline.seesTypes() || seesTypes(fmt.Append(nil, values)) // A value may be a template.
	if !floats {
		eachWhole(values, func(w whole) any { return w })
	}
	files, err := render()
	// What has been printed as a float all the same is mended afterwards.
	mend := func(text string) string {
		return exponent.ReplaceAllStringFunc(text, func(number string) string { return cmp.Or(digits[number], number) })
	}
	for name, text := range files {
		if !floats && !strings.Contains(text, "e+") {
			continue
		}
		files[name] = encoded.ReplaceAllStringFunc(mend(text), func(word string) string {
			if plain, err := base64.StdEncoding.Strict().DecodeString(word); err == nil && utf8.Valid(plain) {
				return base64.StdEncoding.EncodeToString([]byte(mend(string(plain))))
			}
			return word
		})
	}
	return files, err
}

var (
	typeFunction = regexp.MustCompile(`\btype(Of|Is|IsLike)\b|%T`)
	sameFunction = regexp.MustCompile(`[({|] *(if +)?(not +)?(has|mustHas|deepEqual|without|mustWithout|uniq|mustUniq)\b`)
)

// seesTypes reports whether a template may compute something else of a whole than of a float64.
func seesTypes(template []byte) bool {
	return bytes.Contains(template, []byte("float64")) && typeFunction.Match(template) ||
		(bytes.Contains(template, []byte("romJson")) || bytes.Contains(template, []byte("romYaml"))) && sameFunction.Match(template)
}

func (o Outline) seesTypes() bool {
	return slices.ContainsFunc(o.templates, seesTypes) || slices.ContainsFunc(o.Subcharts, Outline.seesTypes)
}

var longDefault = regexp.MustCompile(`[:,\[-] *-?([1-9]\d{15,})\b`)

// noteLongDefaults adds, by how a float prints, the numbers of the charts' own values that are too long for one.
func (o Outline) noteLongDefaults(digits map[string]string) {
	for _, match := range longDefault.FindAllSubmatch(o.files["values.yaml"], -1) {
		if number, err := strconv.ParseFloat(string(match[1]), 64); err == nil && number >= inexact {
			printed := fmt.Sprint(number)
			if other, taken := digits[printed]; taken && other != string(match[1]) {
				digits[printed] = printed // Nothing tells which of the two it is.
			} else {
				digits[printed] = string(match[1])
			}
		}
	}
	for _, subchart := range o.Subcharts {
		subchart.noteLongDefaults(digits)
	}
}
