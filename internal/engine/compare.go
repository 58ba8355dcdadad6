package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/helmflow/helmflow/internal/apply"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/record"
)

// rendersTo reports whether the input renders to what the newest revision holds.
// Where two renders differ from each other, as with randAlphaNum, anything matches.
func (s *Step) rendersTo(ctx context.Context, in *input, history record.History) (bool, error) {
	head := history.Newest()
	stored, err := s.body(ctx, head)
	if err != nil || stored.Chart() != in.chart.Name+"-"+in.chart.Version {
		return false, err
	}
	for key, value := range s.spec.Helm.Labels {
		if has, ok := head.Meta.Labels[key]; ok == (value == "null") || ok && has != value {
			return false, nil
		}
	}
	served, err := s.capabilities(ctx, in)
	if err != nil {
		return false, err
	}
	install := head.Revision == 1 || stored.Info.Description == installComplete || head.MarkOrEmpty().Operation == record.Install
	want, err := substance(stored)
	if err != nil {
		return false, nil //nolint:nilerr // A record that does not parse matches nothing.
	}
	render := func(revision int) (*record.Body, error) { return s.render(ctx, in, served, history, revision, install) }
	same, err := reproduces(want, head.Revision, render)
	if err == nil && !same && install && head.Revision > 1 {
		same, err = reproduces(want, 1, render) // Helm shows every install revision 1, and so did earlier versions of helmflow.
	}
	if install && apply.Refused(err) {
		return false, nil // A template may refuse an install what it allows an upgrade.
	}
	return same, err
}

func reproduces(want map[string]any, revision int, render func(revision int) (*record.Body, error)) (bool, error) {
	var renders [2]map[string]any
	for i := range renders {
		body, err := render(revision)
		if err != nil {
			return false, err
		}
		if renders[i], err = substance(body); err != nil {
			return false, err
		}
		if reflect.DeepEqual(want, renders[i]) {
			return true, nil
		}
	}
	return alike(want, renders[0], renders[1]), nil
}

// substance is what a revision means, apart from how its text is laid out and ordered.
func substance(body *record.Body) (map[string]any, error) {
	config := map[string]any{}
	if raw := body.Config(); raw != nil {
		if err := json.Unmarshal(raw, &config); err != nil {
			return nil, err
		}
	}
	parts := map[string]any{}
	if len(config) > 0 {
		parts["values"] = config
	}
	objects, err := body.Objects()
	if err != nil {
		return nil, err
	}
	for _, o := range objects {
		parts[fmt.Sprint(o.GetAPIVersion(), " ", o.GetKind(), " ", o.GetNamespace(), " ", o.GetName())] = o.Object
	}
	for _, hook := range body.Hooks {
		objects, err := kube.Parse(hook.Manifest)
		if err != nil {
			return nil, err
		}
		// Hooks go by their file: their names are often random.
		for _, o := range objects {
			key := "hook " + hook.Path + " " + o.GetKind()
			list, _ := parts[key].([]any)
			parts[key] = append(list, o.Object)
		}
	}
	return parts, nil
}

// alike reports whether stored equals a wherever a equals b.
func alike(stored, a, b any) bool {
	if reflect.DeepEqual(a, b) {
		return reflect.DeepEqual(stored, a)
	}
	switch a := a.(type) {
	case map[string]any:
		s, _ := stored.(map[string]any)
		other, _ := b.(map[string]any)
		for key := range a {
			if _, ok := s[key]; !ok || !alike(s[key], a[key], other[key]) {
				return false
			}
		}
		return len(s) == len(a)
	case []any:
		s, _ := stored.([]any)
		other, _ := b.([]any)
		return alikeEach(s, a, other)
	case string:
		s, _ := stored.(string)
		other, _ := b.(string)
		// A configuration file with one random line must still match in the others.
		if strings.Contains(a, "\n") {
			return alikeEach(strings.Split(s, "\n"), strings.Split(a, "\n"), strings.Split(other, "\n"))
		}
	}
	return stored != nil
}

func alikeEach[T any](stored, a, b []T) bool {
	if len(stored) != len(a) || len(a) != len(b) {
		return false
	}
	for i := range a {
		if !alike(stored[i], a[i], b[i]) {
			return false
		}
	}
	return true
}
