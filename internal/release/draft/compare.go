package draft

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Matches reports whether the newest revision is deployed and is what the input gives. Where only rendering can tell, it renders.
func (d *Drafter) Matches(ctx context.Context, in *Input, history record.History, diagnosis decide.Diagnosis) (bool, error) {
	if diagnosis.Standing != decide.Unproven {
		return diagnosis.Standing == decide.Unchanged, nil
	}
	version := history.Newest().Meta.ResourceVersion
	if same, ok := in.compared[version]; ok {
		return same, nil
	}
	body, err := d.Body(ctx, history.Newest())
	if errors.Is(err, record.ErrCorrupt) || err == nil && body.Info.Status != release.StatusDeployed {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	compare := d.Reproduces
	if !in.Opaque && in.Made(history.Newest().MarkOrEmpty()) {
		compare = d.hadIntegers
	}
	same, err := compare(ctx, in, history)
	if err == nil {
		in.compared[version] = same
	}
	return same, err
}

// Reproduces reports whether the input renders to what the newest revision holds, as Helm renders or as helmflow does.
func (d *Drafter) Reproduces(ctx context.Context, in *Input, history record.History) (bool, error) {
	asHelm := *d
	asHelm.asHelm = true
	if same, err := asHelm.rendersTo(ctx, in, history); err != nil || same {
		return same, err
	}
	return d.rendersTo(ctx, in, history)
}

// hadIntegers is for a revision whose digest has no shape. It says no only on proof: the input does not render to that
// revision, and would if its integers came from a values file.
func (d *Drafter) hadIntegers(ctx context.Context, in *Input, history record.History) (bool, error) {
	asHelm, floats := *d, *in
	file, err := json.Marshal(in.Merged)
	asHelm.asHelm, floats.Layers = true, []api.Values{{Name: "its values", Data: file, Sensitive: true}}
	same, hadFloats := false, false
	if err == nil {
		same, err = asHelm.rendersTo(ctx, in, history)
	}
	if err == nil && !same {
		hadFloats, err = asHelm.rendersTo(ctx, &floats, history)
	}
	if apply.Refused(err) {
		return true, nil
	}
	return !hadFloats, err
}

// rendersTo reports whether the input renders to what the newest revision holds.
// Where two renders differ from each other, as with randAlphaNum, anything matches.
func (d *Drafter) rendersTo(ctx context.Context, in *Input, history record.History) (bool, error) {
	head := history.Newest()
	stored, err := d.Body(ctx, head)
	if err != nil || stored.Chart() != in.Chart.Name+"-"+in.Chart.Version {
		return false, err
	}
	// A release that says nothing of it has always left another tool's server-side revision alone.
	if in.Method != "" && !in.Allows(stored.ServerSide()) {
		return false, nil
	}
	for key, value := range d.Spec.Helm.Labels {
		if has, ok := head.Meta.Labels[key]; ok == (value == "null") || ok && has != value {
			return false, nil
		}
	}
	served, err := d.Capabilities(ctx, in)
	if err != nil {
		return false, err
	}
	rendered, install, err := d.renderedAs(ctx, history, head.Revision)
	if err != nil {
		return false, err
	}
	want, err := substance(stored)
	if err != nil {
		return false, nil //nolint:nilerr // A record that does not parse matches nothing.
	}
	render := func(revision int) (*record.Body, error) { return d.Render(ctx, in, served, history, revision, install) }
	same, err := reproduces(want, rendered, render)
	if err == nil && !same && install && rendered > 1 {
		same, err = reproduces(want, 1, render) // Helm shows every install revision 1, and so did earlier versions of helmflow.
	}
	if err == nil && !same && install {
		// A chart that keeps its passwords by lookup made them at random then, with checksums of what they were.
		before := *d
		before.lookups = withoutOwn{d.Cluster, d.Release(stored)}
		same, err = reproduces(want, rendered, func(revision int) (*record.Body, error) {
			return before.Render(ctx, in, served, history, revision, true)
		})
	}
	if install && apply.Refused(err) {
		return false, nil // A template may refuse an install what it allows an upgrade.
	}
	return same, err
}

// renderedAs returns the revision that the templates of one have seen, which for a rollback is that of its source.
func (d *Drafter) renderedAs(ctx context.Context, history record.History, revision int) (_ int, install bool, _ error) {
	head, found := history.Find(revision)
	if !found {
		return revision, revision == 1, nil
	}
	body, err := d.Body(ctx, head)
	if errors.Is(err, record.ErrCorrupt) {
		return revision, revision == 1, nil
	} else if err != nil {
		return 0, false, err
	}
	if source := body.RolledBackTo(); source > 0 && source < revision {
		return d.renderedAs(ctx, history, source)
	}
	described := strings.HasPrefix(body.Info.Description, installComplete)
	return revision, revision == 1 || described || head.MarkOrEmpty().Verb == protocol.VerbInstall, nil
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
