package diff

import (
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// serverFilled are the fields that charts often leave empty, for the apiserver to fill in.
var serverFilled = []string{"clusterIP", "nodePort", "imagePullPolicy", "protocol"}

// Normalise stands in for the apiserver where it refused a dry run: it takes out
// of a locally patched object the differences that a write would not store.
func Normalise(live, guess *unstructured.Unstructured) {
	if live == nil {
		return
	}
	if guess.GetKind() == "Secret" {
		secretData(guess.Object)
	}
	for _, p := range changedPaths(Tidy(live), Tidy(guess)) {
		was, is := p.in(live.Object), p.in(guess.Object)
		if blank(is) && (blank(was) || slices.Contains(serverFilled, p[len(p)-1])) || p.holdsQuantity() && sameQuantity(was, is) {
			p.copy(live.Object, guess.Object)
		}
	}
}

func blank(value any) bool {
	switch value.(type) {
	case string, map[string]any, []any:
		return reflect.ValueOf(value).Len() == 0
	}
	return value == nil
}

func (p path) holdsQuantity() bool {
	return slices.ContainsFunc(p, func(part string) bool {
		return part == "requests" || part == "limits" || part == "hard" || part == "capacity" || part == "sizeLimit"
	})
}

func sameQuantity(a, b any) bool {
	x, errA := resource.ParseQuantity(fmt.Sprint(a))
	y, errB := resource.ParseQuantity(fmt.Sprint(b))
	return errA == nil && errB == nil && x.Equal(y)
}
