package apply

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// The apiserver drops a null that a custom resource's schema does not allow from every write but an apply,
// which it refuses. Only the schema tells which nulls those are, so they are left out once it has said so.

var listIndex = regexp.MustCompile(`\[\d+\]`)

// refusedNulls returns the fields, as ".spec.parts.size", for whose nulls an object is invalid.
func refusedNulls(err error) (fields []string) {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && status.ErrStatus.Details != nil {
		for _, cause := range status.ErrStatus.Details.Causes {
			if strings.HasPrefix(cause.Message, `Invalid value: "null"`) {
				fields = append(fields, "."+listIndex.ReplaceAllString(cause.Field, ""))
			}
		}
	}
	return fields
}

// dropNulls reports whether it has found any of them below the node at path.
func dropNulls(node any, path string, fields []string) (found bool) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			found = dropNulls(item, path, fields) || found
		}
	case map[string]any:
		for key, value := range node {
			if value == nil && slices.Contains(fields, path+"."+key) {
				delete(node, key)
				found = true
			}
			found = dropNulls(value, path+"."+key, fields) || found
		}
	}
	return found
}
