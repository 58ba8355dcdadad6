package helm

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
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

// Go prints an exponent from firstWhole on, and from inexact on a float64 holds only exactDigits for certain.
const firstWhole, inexact, exactDigits = 1e6, 1 << 53, 15

// asWhole reports whether a value is such a number, fits an int64, and has lost no digit.
func asWhole(value any) (whole, bool) {
	number, _ := value.(float64)
	size := math.Abs(number)
	exact := size < inexact || len(strings.TrimRight(whole(size).String(), "0")) <= exactDigits
	return whole(number), size >= firstWhole && size < math.MaxInt64 && size == math.Trunc(size) && exact
}

func (w whole) String() string { return strconv.FormatFloat(float64(w), 'f', -1, 64) }

func (w whole) integer() int64 {
	integer, _ := strconv.ParseInt(w.String(), 10, 64) // It fits.
	return integer
}

// Format implements fmt.Formatter.
func (w whole) Format(out fmt.State, verb rune) {
	switch format := fmt.FormatString(out, verb); verb {
	case 'v', 'd':
		_, _ = fmt.Fprintf(out, format, w.integer())
	case 's', 'q':
		_, _ = fmt.Fprintf(out, format, w.String())
	default:
		_, _ = fmt.Fprintf(out, format, float64(w))
	}
}

// MarshalYAML serves toYamlPretty.
func (w whole) MarshalYAML() (any, error) { return w.integer(), nil }

// eachLeaf replaces each single value in a tree by what a function makes of it.
func eachLeaf(node any, replace func(any) any) any {
	switch value := node.(type) {
	case []any:
		for i, item := range value {
			value[i] = eachLeaf(item, replace)
		}
	case map[string]any:
		for key, item := range value {
			value[key] = eachLeaf(item, replace)
		}
	case interface{ AsMap() map[string]any }:
		eachLeaf(value.AsMap(), replace)
	default:
		return replace(node)
	}
	return node
}

// digitsIn returns the digits of the whole numbers in a tree, by how a float prints them.
func digitsIn(values any) map[string]string {
	digits := map[string]string{}
	eachLeaf(values, func(leaf any) any {
		integer, _ := leaf.(int64)
		if w, is := asWhole(leaf); is {
			integer = w.integer()
		} else if math.Abs(float64(integer)) < inexact {
			return leaf
		}
		printed, text := fmt.Sprint(math.Abs(float64(integer))), strings.TrimPrefix(fmt.Sprint(integer), "-")
		if cmp.Or(digits[printed], text) != text {
			text = printed // Nothing tells which of the two it is.
		}
		digits[printed] = text
		return leaf
	})
	return digits
}

// spelledOut returns what looks like a float with an exponent in the templates, and in the texts among the values.
func spelledOut(outline Outline, values any) (found []string) {
	note := func(text string) string {
		if strings.Contains(text, "e+") {
			found = append(found, exponent.FindAllString(text, -1)...)
		}
		return text
	}
	eachLeaf(values, func(leaf any) any {
		if text, is := leaf.(string); is {
			alsoInBase64(text, note)
		}
		return leaf
	})
	for _, template := range outline.allTemplates() {
		note(string(template))
	}
	return found
}

// alsoInBase64 applies a change to a text, and to the texts that it holds in base64.
func alsoInBase64(text string, change func(string) string) string {
	return encoded.ReplaceAllStringFunc(change(text), func(word string) string {
		if plain, err := base64.StdEncoding.Strict().DecodeString(word); err == nil && utf8.Valid(plain) {
			return base64.StdEncoding.EncodeToString([]byte(change(string(plain))))
		}
		return word
	})
}

var (
	exponent = regexp.MustCompile(`\d(\.\d+)?e\+\d\d\b`)
	encoded  = regexp.MustCompile(`[A-Za-z0-9+/]{7,}=*`)
)

// withDigits renders so that whole numbers keep their digits. values is the templates' own copy.
//
// The type whole serves a template that goes on with a number's text, as to hash or cut it. Mending the output serves
// one that gets a plain float all the same: it asks for the type, or takes the number through YAML or JSON.
// It passes over a number that a text spells out too, as nothing in the output tells the two apart.
func (s Scope) withDigits(outline Outline, values any, render func() (map[string]string, error)) (map[string]string, error) {
	if s.AsHelm {
		return render()
	}
	digits := digitsIn(values)
	// A value may be a template.
	floats := len(digits) > 0 && slices.ContainsFunc(append(outline.allTemplates(), fmt.Append(nil, values)), seesTypes)
	eachLeaf(values, func(leaf any) any {
		if long, is := leaf.(json.Number); is {
			return long.String() // That is what --set makes of a number beyond an int64.
		}
		if w, is := asWhole(leaf); is && !floats {
			return w
		}
		return leaf
	})
	if len(digits) == 0 {
		return render()
	}
	for _, number := range spelledOut(outline, values) {
		delete(digits, number)
	}
	files, err := render()
	mend := func(text string) string {
		return exponent.ReplaceAllStringFunc(text, func(number string) string { return cmp.Or(digits[number], number) })
	}
	for name, text := range files {
		if floats || strings.Contains(text, "e+") {
			files[name] = alsoInBase64(text, mend)
		}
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

// allTemplates returns those of the chart and of its subcharts.
func (o Outline) allTemplates() [][]byte {
	all := slices.Clone(o.templates)
	for _, subchart := range o.Subcharts {
		all = append(all, subchart.allTemplates()...)
	}
	return all
}

// EachDefaults visits the default values of the chart and of its subcharts, which it may change, each with their file.
func (o Outline) EachDefaults(visit func(defaults map[string]any, file []byte)) {
	visit(o.defaults, o.files["values.yaml"])
	for _, subchart := range o.Subcharts {
		subchart.EachDefaults(visit)
	}
}
