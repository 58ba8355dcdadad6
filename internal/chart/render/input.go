package render

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/helm"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/values"
)

// input is what rendering consumes, and changes as it goes.
type input struct {
	chart  helm.Chart
	values map[string]any
}

func load(r Request) (*input, error) {
	in := &input{}
	var err error
	if in.chart, err = helm.Load(r.HelmVersion, r.Archive); err != nil {
		return nil, redact.Errorf("load the chart: %w", err)
	}
	outline := in.chart.Outline()
	if err := pack.Installable(outline.Type); err != nil {
		return nil, err
	}
	var missing []string
	for _, entry := range outline.Requires {
		if !slices.ContainsFunc(outline.Subcharts, func(subchart helm.Outline) bool { return subchart.Name == entry.Name }) {
			missing = append(missing, entry.Name)
		}
	}
	if len(missing) > 0 {
		return nil, redact.Errorf("dependencies found in Chart.yaml, but missing in charts/ directory: %s", strings.Join(missing, ", "))
	}
	if in.values, err = values.Merge(r.HelmVersion, r.Values); err != nil {
		return nil, err
	}
	if len(r.Base) > 0 && r.Helm.Reuse != api.ReuseNone {
		err = in.reuse(r.Base, r.Helm.Reuse)
	}
	return in, err
}

// reuse combines the given values with a record's, as Helm's upgrade does.
func (in *input) reuse(record []byte, how api.ValuesReuse) error {
	var base struct {
		Chart  struct{ Metadata *struct{} }
		Config map[string]any
	}
	if json.Unmarshal(record, &base) != nil || base.Chart.Metadata == nil || how == api.ReuseAll && in.chart.Inherit(record) != nil {
		return redact.Errorf("the record whose values are to be reused is damaged: upgrade with --reset-values")
	}
	if how != api.ReuseIfEmpty {
		in.values = in.chart.Overlay(in.values, base.Config)
	} else if len(in.values) == 0 {
		in.values = base.Config
	}
	return nil
}

// restoreDigits undoes Helm's rounding of long numbers: in the given values, the reused ones, and the charts' defaults.
func (in *input) restoreDigits(r Request) {
	restore := func(tree map[string]any, layers ...api.Values) {
		maps.Copy(tree, values.WithAllDigits(r.HelmVersion, layers, tree))
	}
	var base struct {
		Chart  struct{ Values json.RawMessage }
		Config json.RawMessage
	}
	_ = json.Unmarshal(r.Base, &base) // There may be none.
	restore(in.values, r.Values...)
	restore(in.values, api.Values{Data: base.Config})
	in.chart.Outline().EachDefaults(func(defaults map[string]any, file []byte) {
		restore(defaults, api.Values{Data: file})
		restore(defaults, api.Values{Data: base.Chart.Values})
	})
}

// given returns the values that the record holds, and drops the subcharts that they disable.
func (in *input) given() (map[string]any, error) { return in.values, in.chart.Select(in.values) }

// unlessEntriesAreIgnored returns what a function makes of the input. It refuses a chart that would give something else
// if Helm heeded all of its dependencies' entries.
func unlessEntriesAreIgnored[T any](r Request, in *input, produce func(*input) (T, error), substance func(T) []string) (T, error) {
	faults := in.chart.Outline().Mend()
	mended, mendedErr := produce(in)
	if len(faults) == 0 {
		return mended, mendedErr
	}
	in, err := load(r)
	if err != nil {
		return mended, err
	}
	asItIs, err := produce(in)
	if r.AsHelm {
		return asItIs, err
	}
	if err == nil && mendedErr == nil {
		// What is random differs in any case, so the mended chart is produced twice.
		if in, err = load(r); err != nil {
			return asItIs, err
		}
		in.chart.Outline().Mend()
		again, err := produce(in)
		if err != nil || hasSteadyLines(substance(asItIs), substance(mended), substance(again)) {
			return asItIs, err
		}
	}
	const wayOut = "%s, so Helm would ignore the entry, with its alias and its condition; correct the version, or run helm dependency update"
	return asItIs, redact.Errorf(wayOut, faults[0])
}

// hasSteadyLines reports whether some documents are two others, but for the lines in which those differ.
func hasSteadyLines(documents, first, second []string) bool {
	lines := func(documents []string) []string {
		return strings.Split(strings.Join(slices.Sorted(slices.Values(documents)), "\n"), "\n")
	}
	has, a, b := lines(documents), lines(first), lines(second)
	if len(has) != len(a) || len(a) != len(b) {
		return false
	}
	for i := range has {
		if a[i] == b[i] && has[i] != a[i] {
			return false
		}
	}
	return true
}
