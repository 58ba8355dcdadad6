package render

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"helm.sh/helm/v3/pkg/action"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/stackfile/values"
	"github.com/helmflow/helmflow/internal/stackfile/values/yamlfile"
)

// renderRelease runs in the child. Its errors carry treatments, so that no
// template's text is ever taken for an outage.
func renderRelease(j *job, worker *parent) (data []byte, warnings []string, err error) {
	in, err := load(j.Request)
	if err != nil {
		return nil, nil, fault.Permanentf("%w", err)
	}
	if !j.Request.SkipSchemaValidation && hasSchema(in.chart) {
		if err := validate(j.Request); err != nil {
			return nil, nil, err
		}
	}
	rendered, err := execute(j, in, worker)
	if err == nil {
		warnings, err = postRender(j.Request, rendered, worker)
	}
	if err != nil {
		return nil, warnings, templateError(shorten(err.Error()))
	}
	if data, err = json.Marshal(rendered); err == nil && len(data) > maxMessageBytes {
		err = errTooLarge
	} else if err == nil {
		err = bearable(rendered)
	}
	if err != nil {
		return nil, nil, fault.Permanentf("%w", err)
	}
	return data, warnings, nil
}

// bearable refuses a release whose objects would be too much for the worker, which parses them again.
func bearable(rendered *release.Release) error {
	var budget yamlfile.Budget
	if err := budget.Spend([]byte(rendered.Manifest)); err != nil {
		return fmt.Errorf("the rendered manifest: %w", err)
	}
	for _, hook := range rendered.Hooks {
		if err := budget.Spend([]byte(hook.Manifest)); err != nil {
			return fmt.Errorf("%s, as it is rendered: %w", hook.Path, err)
		}
	}
	return nil
}

// input is what rendering consumes, and changes as it goes.
type input struct {
	chart  *chart.Chart
	values map[string]any
	base   *release.Release
	reuse  api.ValuesReuse
}

func load(r Request) (*input, error) {
	in := &input{base: &release.Release{}}
	var err error
	if in.chart, err = loader.LoadArchive(bytes.NewReader(r.Archive)); err != nil {
		return nil, fmt.Errorf("load the chart: %w", err)
	}
	if err := pack.Installable(in.chart.Metadata.Type); err != nil {
		return nil, err
	}
	if err := action.CheckDependencies(in.chart, in.chart.Metadata.Dependencies); err != nil {
		return nil, fmt.Errorf("dependencies %w", err)
	}
	if in.values, err = values.Merge(r.Values); err != nil {
		return nil, err
	}
	if len(r.Base) > 0 && r.Helm.Reuse != api.ReuseNone {
		if json.Unmarshal(r.Base, in.base) != nil || in.base.Chart == nil || in.base.Chart.Metadata == nil {
			return nil, errors.New("the record whose values are to be reused is damaged: upgrade with --reset-values")
		}
		in.reuse = r.Helm.Reuse
	}
	return in, nil
}

// reused combines the given values with the base's, as Helm's upgrade does.
func (in *input) reused() (map[string]any, error) {
	given := in.values
	switch {
	case in.reuse == api.ReuseAll:
		old, err := chartutil.CoalesceValues(in.base.Chart, in.base.Config)
		if err != nil {
			return nil, err
		}
		in.chart.Values = old
		given = chartutil.CoalesceTables(given, in.base.Config)
	case in.reuse == api.ReuseOverrides:
		given = chartutil.CoalesceTables(given, in.base.Config)
	case in.reuse == api.ReuseIfEmpty && len(given) == 0:
		given = in.base.Config
	}
	return given, nil
}

// given returns the values that the record holds, and drops the subcharts that they disable.
func (in *input) given() (map[string]any, error) {
	given, err := in.reused()
	if err != nil {
		return nil, err
	}
	return given, chartutil.ProcessDependenciesWithMerge(in.chart, given)
}

// postRender passes the manifest through the user's program, and then through patches and images.
func postRender(r Request, rendered *release.Release, worker *parent) (warnings []string, err error) {
	if len(r.Helm.PostRenderer) > 0 {
		reply, err := worker.ask(kindPostRender, []byte(rendered.Manifest))
		if err != nil {
			return nil, err
		}
		rendered.Manifest = string(reply.Body)
	}
	if len(r.Patches)+len(r.Images) == 0 {
		return nil, nil
	}
	manifest, before := []byte(rendered.Manifest), resources(rendered.Manifest)
	if distinct, replaced, err := withoutDuplicates(before); err == nil && len(replaced) > 0 {
		for _, name := range replaced {
			warnings = append(warnings, name+" is rendered more than once, and the last one is used")
		}
		if manifest, err = distinct.AsYaml(); err != nil {
			return nil, err
		}
	}
	manifest, err = kustomize(manifest, r.Patches, r.Images)
	rendered.Manifest = string(manifest)
	return append(warnings, misses(r, append(before, resources(rendered.Manifest)...), rendered.Hooks)...), err
}

// templateError marks what "required", "fail" and a missing field say, which Helm gives no types.
func templateError(message string) error {
	if strings.Contains(message, "execution error at") || strings.Contains(message, "nil pointer evaluating") {
		return fault.Mark(errors.New(message), fault.Treatment{Class: fault.ClassPermanent, Cause: fault.CauseTemplateLacks})
	}
	return fault.Permanentf("%s", message)
}

var callFrame = regexp.MustCompile(`template: \S+ executing "[^"]*" at <[^>]*>: error calling \w+: `)

// shorten drops the frames that a recursion repeats a thousand times. It cuts
// nothing else, for half a value could no longer be masked.
func shorten(message string) string {
	if len(message) > maxMessageBytes {
		return fmt.Sprintf("rendering ended with an error of more than %d MiB", maxMessageBytes>>20)
	}
	seen := map[string]bool{}
	return callFrame.ReplaceAllStringFunc(message, func(frame string) string {
		if seen[frame] {
			return ""
		}
		seen[frame] = true
		return frame
	})
}
