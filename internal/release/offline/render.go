package offline

import (
	"context"
	"errors"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/chart/render"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/diff"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/view"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// Rendered is what an install of one release would apply.
type Rendered struct {
	Cluster   string   `json:"cluster,omitempty"`
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	Chart     string   `json:"chart,omitempty"`
	Objects   []Object `json:"objects,omitempty"`
	// Unknown names what only a cluster or a key could tell.
	Unknown  []string `json:"unknown,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Unrendered says why there are no objects, where a cluster may well bring what is missing. Error does so for any other cause.
	Unrendered  string `json:"unrendered,omitempty"`
	Error       string `json:"error,omitempty"`
	Unreachable bool   `json:"unreachable,omitempty"`
}

// Object is one object of a release.
type Object struct {
	// Part is "crds", "hooks" or, for the manifest, empty.
	Part     string         `json:"part,omitempty"`
	Template string         `json:"template,omitempty"`
	Content  map[string]any `json:"content"`
}

// Render renders the releases of one cluster, whose values must all have their content.
func (e *Engine) Render(ctx context.Context, stack api.Stack, sources map[string]stackfile.Source) []Rendered {
	return each(stack.Releases, func(spec api.Release) Rendered {
		spec.Policy = spec.WithDefaults()
		source := sources[spec.ID()]
		r := &rendering{Engine: e, View: &view.View{Spec: spec, Secrets: &view.Secrets{}}}
		r.result = Rendered{Cluster: stack.Cluster, Namespace: spec.Namespace, Name: spec.Name, Unknown: slices.Clone(source.Unknown)}
		r.Secrets.SetLayers(spec.HelmVersion, spec.Values)
		err := fault.Catch(func() error { return r.run(ctx, stack) })
		switch {
		case err == nil:
		case errors.Is(err, errNeedsCluster), source.Open && lacksValues(err):
			r.result.Unrendered = r.Mask(redact.Of(err))
		default:
			r.result.Error, r.result.Unreachable = r.Mask(redact.Of(err)), fault.Classify(err).Class == fault.ClassTransient
		}
		return r.result
	})
}

func lacksValues(err error) bool {
	return fault.Classify(err).Cause == fault.CauseTemplateLacks || strings.HasPrefix(err.Error(), render.SchemaUnmet)
}

type rendering struct {
	*Engine
	*view.View
	result Rendered
}

const lookup = "lookup "

func (r *rendering) run(ctx context.Context, stack api.Stack) error {
	chart, err := persist(ctx, func() (*fetch.Fetched, error) { return r.charts.Fetch(ctx, r.request(stack, r.Spec)) })
	if err != nil {
		return err
	}
	request := draft.Request(r.Spec, chart.Archive, r.Spec.Values)
	request.Revision, request.Install, request.Capabilities, request.StandIns = 1, true, r.Capabilities, len(r.result.Unknown) > 0
	r.result.Chart = chart.Name + "-" + chart.Version
	mentioned, err := r.mentioned(ctx, chart)
	if err != nil {
		return err
	}
	if slices.Contains(mentioned, lookup) {
		r.result.Unknown = append(r.result.Unknown, "what the chart's lookups would find; here they find nothing")
	}
	crds, err := r.crds(ctx, chart, request)
	if err != nil {
		return err
	}
	objects, err := r.objects(ctx, request)
	if err == nil && !r.ShowSecrets && slices.ContainsFunc(mentioned, func(word string) bool { return word != lookup }) {
		var again []Object
		if err = awaitTick(ctx, mentioned); err == nil {
			again, err = r.objects(ctx, request)
		}
		markRandom(objects, again)
	}
	if err == nil {
		r.result.Objects = append(crds, objects...)
	}
	return err
}

func (r *rendering) crds(ctx context.Context, chart *fetch.Fetched, request render.Request) (objects []Object, _ error) {
	if !chart.HasCRDs || r.Spec.CRDs == api.CRDsSkip {
		return nil, nil
	}
	files, err := r.pool.CRDs(ctx, request)
	for i := 0; i < len(files) && err == nil; i++ {
		objects, err = r.appendObjects(objects, Object{Part: "crds", Template: files[i].Name}, string(files[i].Data), &redact.Masker{})
	}
	return objects, err
}

func (r *rendering) objects(ctx context.Context, request render.Request) (objects []Object, _ error) {
	result, err := r.pool.Render(ctx, request)
	if err != nil {
		return nil, err
	}
	body, err := record.ParseBody(result.Release)
	if err != nil {
		return nil, err
	}
	r.Secrets.AddRecord(body)
	r.result.Warnings = nil
	for _, warning := range result.Warnings {
		r.result.Warnings = append(r.result.Warnings, r.Mask(redact.Quote(warning)))
	}
	secrets := r.Secrets.Sensitive()
	secrets.Name(r.Spec.Name)
	secrets.Name(r.Spec.Namespace)
	for _, document := range strings.Split("\n"+body.Manifest, "\n---\n") {
		var in Object
		if first, _, _ := strings.Cut(document, "\n"); strings.HasPrefix(first, "# Source: ") {
			in.Template = strings.TrimPrefix(first, "# Source: ")
		}
		if objects, err = r.appendObjects(objects, in, document+"\n", secrets); err != nil {
			return nil, err
		}
	}
	for _, hook := range body.Hooks {
		runs := slices.ContainsFunc(hook.Events, func(event release.HookEvent) bool {
			return event == release.HookTest && r.Spec.Test || event != release.HookTest && !r.Spec.DisableHooks
		})
		if runs && err == nil {
			objects, err = r.appendObjects(objects, Object{Part: "hooks", Template: hook.Path}, hook.Manifest, secrets)
		}
	}
	return objects, err
}

func (r *rendering) appendObjects(objects []Object, in Object, text string, secrets *redact.Masker) ([]Object, error) {
	parsed, err := kube.Parse(text)
	if err != nil {
		return nil, fault.Permanentf("%s: %w", in.Template, err)
	}
	for _, object := range parsed {
		if in.Content = object.Object; !r.ShowSecrets {
			in.Content = diff.Masked(object, secrets)
		}
		objects = append(objects, in)
	}
	return objects, nil
}
