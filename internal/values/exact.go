package values

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/helmflow/helmflow/api"
)

// A float64 holds every whole number below inexact, which has 16 digits.
const inexact, firstStandIn = 1 << 53, 1_000_000_000_000_000

var longNumber = regexp.MustCompile(`\b[1-9]\d{15,}\b`)

// WithAllDigits returns merged values in which each number that is too long for a float64 has the digits that the
// layers give it: as an int64, or beyond that as a json.Number. It changes nothing in merged.
func WithAllDigits(helm api.HelmVersion, layers []api.Values, merged map[string]any) map[string]any {
	if !hasRounded(merged) {
		return merged
	}
	// Helm's parsers keep no text. So they read the layers again, with a number that fits in the place of each.
	var texts []string
	layers = slices.Clone(layers)
	for i, layer := range layers {
		layers[i].Data = longNumber.ReplaceAllFunc(layer.Data, func(text []byte) []byte {
			texts = append(texts, string(text))
			return strconv.AppendInt(nil, int64(firstStandIn+len(texts)-1), 10)
		})
	}
	standIns, _ := Merge(helm, layers) // If it fails, the numbers stay as they are.
	return eachLeaf(merged, standIns, func(leaf, twin any) any {
		number, _ := leaf.(float64)
		standIn, _ := twin.(float64)
		at := math.Abs(standIn) - firstStandIn
		if math.Abs(number) < inexact || at < 0 || at >= float64(len(texts)) {
			return leaf
		}
		text := texts[int(at)]
		if number < 0 {
			text = "-" + text
		}
		if near, _ := strconv.ParseFloat(text, 64); near != number {
			return leaf // It has come from elsewhere.
		}
		if exact, err := strconv.ParseInt(text, 10, 64); err == nil {
			return exact
		}
		return json.Number(text)
	}).(map[string]any)
}

func hasRounded(merged map[string]any) (found bool) {
	eachLeaf(merged, nil, func(leaf, _ any) any {
		number, _ := leaf.(float64)
		found = found || math.Abs(number) >= inexact
		return leaf
	})
	return found
}

// ForRecord returns exact values as a record holds them. A number that Helm has rounded has all its digits and ends
// in ".0", so that it can be told from an integer of --set: an input's digest is of the rounded values.
func ForRecord(exact, rounded map[string]any) map[string]any {
	if !hasRounded(rounded) {
		return exact
	}
	return eachLeaf(exact, rounded, func(leaf, twin any) any {
		if number, was := twin.(float64); was && leaf != any(number) {
			return json.Number(fmt.Sprint(leaf, ".0"))
		}
		return leaf
	}).(map[string]any)
}

// FromRecord reads the JSON of values so that they encode as Merge's result did. What is no JSON has no values.
func FromRecord(encoded []byte) map[string]any {
	var tree map[string]any
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	_ = decoder.Decode(&tree)
	return eachLeaf(tree, nil, func(leaf, _ any) any {
		if number, is := leaf.(json.Number); is && strings.HasSuffix(number.String(), ".0") {
			rounded, _ := number.Float64()
			text, _ := json.Marshal(rounded)
			return json.Number(text)
		}
		return leaf
	}).(map[string]any)
}

// eachLeaf returns a copy of a tree, with what a function makes of each leaf and of the one at its place in a twin tree.
func eachLeaf(node, twin any, change func(leaf, twin any) any) any {
	switch node := node.(type) {
	case map[string]any:
		twins, _ := twin.(map[string]any)
		out := make(map[string]any, len(node))
		for key, item := range node {
			out[key] = eachLeaf(item, twins[key], change)
		}
		return out
	case []any:
		twins, _ := twin.([]any)
		twins = append(slices.Clip(twins), make([]any, max(len(node)-len(twins), 0))...)
		out := make([]any, len(node))
		for i, item := range node {
			out[i] = eachLeaf(item, twins[i], change)
		}
		return out
	}
	return change(node, twin)
}

// Shape is a short digest of what templates can see of values, and JSON does not tell: which numbers are integers,
// all digits of long ones, and bytes that are not UTF-8.
func Shape(helm api.HelmVersion, layers []api.Values, merged map[string]any) string {
	typed := eachLeaf(WithAllDigits(helm, layers, merged), nil, func(leaf, _ any) any {
		if integer, is := leaf.(int64); is {
			return [1]int64{integer}
		}
		return leaf
	})
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", typed)) // It sorts maps.
	return hex.EncodeToString(sum[:8])
}

// HasIntegers reports whether --set has made a number, which a values file would have made a float.
func HasIntegers(merged map[string]any) (found bool) {
	eachLeaf(merged, nil, func(leaf, _ any) any {
		_, is := leaf.(int64)
		found = found || is
		return leaf
	})
	return found
}
