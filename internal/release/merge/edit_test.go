package merge

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestAnUpgradeUndoesAHandEditOfWhatTheChartSets(t *testing.T) {
	for name, c := range map[string]struct{ kind, chart, live string }{
		"a changed field":           {pod, "spec: {hostname: a}", "spec: {hostname: b}"},
		"a removed field":           {pod, "spec: {hostname: a}", "spec: {}"},
		"a removed item":            {pod, "spec: {volumes: [{name: a}, {name: b}]}", "spec: {volumes: [{name: a}]}"},
		"a custom resource's field": {widget, "spec: {size: 1}", "spec: {size: 2}"},
		"a custom resource's list":  {widget, "spec: {zones: [a]}", "spec: {zones: [a, b]}"},
		"a field of an item": {
			pod, "spec: {containers: [{name: a, image: a}]}", "spec: {containers: [{name: a, image: b}]}",
		},
	} {
		chart := parse(t, c.kind, c.chart)
		got := Object(Input{Target: chart, Live: parse(t, c.kind, c.live), Earlier: []Form{{Unstructured: chart, Applied: true}}})
		require.Equal(t, parse(t, c.kind, c.chart), got, name)
	}
}

func TestABlankThatWasFilledInIsRestoredOnlyAfterAHandEdit(t *testing.T) {
	for manager, want := range map[string]string{"kubectl-edit": "", "k9s": "", "Mozilla": "", "operator": "a"} {
		chart := parse(t, widget, "spec: {zone: ''}")
		writers := "metadata: {managedFields: [{manager: " + manager + ", fieldsV1: {'f:spec': {'f:zone': {}}}}]}"
		live := parse(t, widget, "spec: {zone: a}, "+writers)
		got := Object(Input{Target: chart, Live: live, Earlier: []Form{{Unstructured: chart, Applied: true}}})
		require.Equal(t, map[string]any{"zone": want}, got.Object["spec"], manager)
	}
}

func TestOnlyChangesWritesWhatTheChartHasChangedAndNothingElse(t *testing.T) {
	withSpec := func(spec string) *unstructured.Unstructured { return parse(t, widget, "spec: "+spec) }
	for name, c := range map[string]struct {
		earlier            []string
		target, live, want string
	}{
		"an edited field stays":     {[]string{"{a: 1, b: 1}"}, "{a: 1, b: 2}", "{a: 9, b: 1}", "{a: 9, b: 2}"},
		"a removed field stays out": {[]string{"{a: 1, b: 1}"}, "{a: 1, b: 2}", "{b: 1}", "{b: 2}"},
		"a change beats an edit":    {[]string{"{a: 1}"}, "{a: 2}", "{a: 9}", "{a: 2}"},
		"a new field is set":        {[]string{"{a: 1}"}, "{a: 1, b: 2}", "{a: 9, b: 9}", "{a: 9, b: 2}"},
		"a dropped field goes":      {[]string{"{a: 1, b: 1}"}, "{a: 1}", "{a: 9, b: 1}", "{a: 9}"},
		"a change that has failed":  {[]string{"{a: 1}", "{a: 2}"}, "{a: 2}", "{a: 1}", "{a: 2}"},
		"a change taken back":       {[]string{"{a: 1}", "{a: 2}"}, "{a: 1}", "{a: 2}", "{a: 1}"},
		"an adopted object":         {nil, "{a: 1}", "{a: 9}", "{a: 1}"},
	} {
		in := Input{Target: withSpec(c.target), Live: withSpec(c.live), OnlyChanges: true}
		for _, spec := range c.earlier {
			in.Earlier = append(in.Earlier, Form{Unstructured: withSpec(spec), Applied: true})
		}
		require.Equal(t, withSpec(c.want), Object(in), name)
	}
}
