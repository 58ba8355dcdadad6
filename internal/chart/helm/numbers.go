package helm

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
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

var exponent = regexp.MustCompile(`\b\d(\.\d+)?e\+\d\d\b`)

// withDigits renders so that whole numbers keep their digits. values is the templates' own copy.
func (s Scope) withDigits(outline Outline, values any, render func() (map[string]string, error)) (map[string]string, error) {
	if s.AsHelm {
		return render()
	}
	if !outline.asksForFloats() {
		eachWhole(values, func(w whole) any { return w })
		return render()
	}
	// Such a chart would see that the type is not Helm's, so its output is mended instead.
	digits := map[string]string{}
	eachWhole(values, func(w whole) any {
		digits[fmt.Sprint(math.Abs(float64(w)))] = strings.TrimPrefix(w.String(), "-")
		return float64(w)
	})
	files, err := render()
	for name, text := range files {
		files[name] = exponent.ReplaceAllStringFunc(text, func(number string) string { return cmp.Or(digits[number], number) })
	}
	return files, err
}

var typeFunction = regexp.MustCompile(`\btype(Of|Is|IsLike)\b|%T`)

func (o Outline) asksForFloats() bool {
	asks := func(template []byte) bool {
		return bytes.Contains(template, []byte("float64")) && typeFunction.Match(template)
	}
	return slices.ContainsFunc(o.templates, asks) || slices.ContainsFunc(o.Subcharts, Outline.asksForFloats)
}
