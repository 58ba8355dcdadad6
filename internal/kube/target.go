package kube

import (
	"regexp"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
)

// Matches reports whether the target selects the object.
func Matches(target api.Target, o Object) (bool, error) {
	kind := o.GroupVersionKind()
	for _, field := range [][2]string{
		{target.Group, kind.Group}, {target.Version, kind.Version}, {target.Kind, kind.Kind},
		{target.Name, o.GetName()}, {target.Namespace, o.GetNamespace()},
	} {
		if field[0] == "" {
			continue
		}
		ok, err := regexp.MatchString("^(?:"+field[0]+")$", field[1])
		if err != nil {
			return false, fault.Permanentf("target: %w", err)
		}
		if !ok {
			return false, nil
		}
	}
	ok, err := selects(target.LabelSelector, o.GetLabels())
	if !ok {
		return false, err
	}
	return selects(target.AnnotationSelector, o.GetAnnotations())
}

func selects(selector string, set labels.Set) (bool, error) {
	parsed, err := labels.Parse(selector)
	if err != nil {
		return false, fault.Permanentf("target: %w", err)
	}
	return parsed.Matches(set), nil
}
