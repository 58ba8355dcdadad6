package values

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"

	"github.com/helmflow/helmflow/api"
)

// A float64 holds every whole number below inexact, which has 16 digits.
const inexact, firstStandIn = 1 << 53, 1_000_000_000_000_000

var longNumber = regexp.MustCompile(`\b[1-9]\d{15,}\b`)

// WithAllDigits returns merged values in which each number that is too long for a float64 is what --set makes of its
// text: an int64, or beyond that a string. It changes nothing in merged.
func WithAllDigits(helm api.HelmVersion, layers []api.Values, merged map[string]any) map[string]any {
	rounded := false
	eachLeaf(merged, nil, func(leaf, _ any) any {
		number, _ := leaf.(float64)
		rounded = rounded || math.Abs(number) >= inexact
		return leaf
	})
	if !rounded {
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
		if exact, err := strconv.ParseInt(text, 10, 64); err == nil {
			return exact
		}
		return text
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
