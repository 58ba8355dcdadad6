package stackfile

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values"
)

// layerList builds a release's layers, and beside them what can be checked now.
type layerList struct {
	layers []api.Values
	// probes are the layers, with a stand-in for each single value that is not known yet.
	probes []api.Values
	// open says that a whole document is not known, so that any path may be set.
	open bool
	// unknown has the positions of the layers that are not known.
	unknown []int
}

func (list *layerList) add(layer api.Values) {
	list.layers, list.probes = append(list.layers, layer), append(list.probes, layer)
}

func (list *layerList) addUnknown(layer api.Values) {
	list.layers, list.unknown = append(list.layers, layer), append(list.unknown, len(list.layers))
	if layer.TargetPath == "" {
		list.open = true
	} else {
		list.probes = append(list.probes, api.Values{Name: layer.Name, TargetPath: layer.TargetPath, Data: []byte("unknown")})
	}
}

func (list *layerList) addAssignments(format api.ValuesFormat, entries []field[assignment]) {
	for _, entry := range entries {
		if list.open = list.open || entry.broken; !entry.broken {
			list.add(api.Values{Name: fmt.Sprintf("%s at %s", format, entry.at), Format: format, Data: []byte(entry.value)})
		}
	}
}

func (s *settings) valuesEntries() int {
	return len(s.Values) + len(s.Set) + len(s.SetString) + len(s.ValuesFrom) + len(s.RequiredValues.value)
}

// layers returns a release's values in merge order. Secrets are fetched, and
// requiredValues enforced, only for a chosen release.
func (l *loader) layers(ctx context.Context, d *draft, flags []override, chosen bool) []api.Values {
	if d.Manifests.isSet() {
		if d.valuesEntries()+len(flags) > 0 {
			l.fault(d.Manifests.at, "manifests are never templated, so release %s takes no values: remove them, or use patches and images", d.name)
		}
		return nil
	}
	var list layerList
	l.addValuesFrom(ctx, &list, d, chosen, func(from valuesFromSpec) bool { return from.TargetPath == "" && !from.AfterValues })
	for _, entry := range d.Values {
		switch {
		case entry.broken:
			list.open = true
		case entry.value.inline != nil:
			list.add(api.Values{Name: fmt.Sprintf("values at %s", entry.at), Data: entry.value.inline})
			d.sources = append(d.sources, api.Values{Data: entry.value.inline})
		default:
			l.addFile(ctx, &list, d, "values", field[string]{value: entry.value.path, at: entry.at}, chosen, false)
		}
	}
	l.addValuesFrom(ctx, &list, d, chosen, func(from valuesFromSpec) bool { return from.AfterValues })
	list.addAssignments(api.FormatSet, d.Set)
	list.addAssignments(api.FormatSetString, d.SetString)
	l.addValuesFrom(ctx, &list, d, chosen, func(from valuesFromSpec) bool { return from.TargetPath != "" })
	if chosen && len(flags) > 0 {
		layers := l.overrideLayers(ctx, d.helm(), flags)
		list.open = list.open || layers == nil
		for _, layer := range layers {
			l.addFilled(&list, d, layer, "flag ")
		}
	}
	l.checkLayers(d, list, chosen && !l.WithoutSecrets)
	if l.StandIns && !l.WithoutSecrets {
		return d.withStandIns(list)
	}
	return list.layers
}

func (l *loader) checkLayers(d *draft, list layerList, chosen bool) {
	required := d.RequiredValues.value
	if list.open || !chosen || d.RequiredValues.broken {
		required = nil
	}
	missing, err := l.parsed.Check(d.helm(), list.probes, convert(required, func(p field[valuesPath]) string { return string(p.value) }))
	if err != nil {
		l.fault(d.at, "the values of release %s do not merge: %v", d.name, err)
	}
	for _, path := range required {
		if slices.Contains(missing, string(path.value)) {
			l.fault(path.at, "requiredValues: release %s has no value for %s: set it under values, or pass --set %s:%s=VALUE", d.name, path.value, d.name, path.value)
		}
	}
}

func (l *loader) addValuesFrom(ctx context.Context, list *layerList, d *draft, chosen bool, wanted func(valuesFromSpec) bool) {
	for _, entry := range d.ValuesFrom {
		switch from := entry.value; {
		case entry.broken:
			list.open = true
		case !wanted(from):
		case from.File != "" && l.withholdsFile(entry):
			d.withhold(list, from.File, from)
		case from.File != "" && from.Optional && l.readFile(entry.at.path(from.File)).absent:
		case from.File != "" && from.TargetPath == "":
			l.addFile(ctx, list, d, "valuesFrom", field[string]{value: from.File, at: entry.at}, chosen, from.Sensitive.value)
		case from.File != "":
			data := l.contentOf("valuesFrom", field[string]{value: from.File, at: entry.at})
			list.add(api.Values{Name: entry.at.path(from.File), Data: data, TargetPath: string(from.TargetPath), Sensitive: from.Sensitive.value})
			if !from.Sensitive.value {
				l.noteFile(d, list.layers[len(list.layers)-1])
			}
		case from.Env != "" && l.withholdsEnv(from):
			d.withhold(list, "the environment variable "+from.Env.String(), from)
		case from.Env != "":
			l.addVariable(list, entry, chosen && !l.Offline)
		default:
			name := "ConfigMap " + string(from.ConfigMap)
			if from.Secret != "" {
				name = "Secret " + string(from.Secret)
			}
			list.addUnknown(api.Values{
				Name: name, TargetPath: string(from.TargetPath), Sensitive: from.Secret != "" || from.Sensitive.value,
				From: &api.ValuesFrom{Secret: string(from.Secret), ConfigMap: string(from.ConfigMap), Key: from.Key, Optional: from.Optional},
			})
		}
	}
}

func (l *loader) addVariable(list *layerList, entry field[valuesFromSpec], live bool) {
	from := entry.value
	value, set := l.LookupEnv(string(from.Env))
	layer := api.Values{Name: "$" + string(from.Env), Data: []byte(value), TargetPath: string(from.TargetPath)}
	layer.Sensitive = from.isSecretEnv()
	switch {
	case set:
		list.add(layer)
	case from.Optional && l.StandIns, l.WithoutSecrets:
	case !live:
		list.addUnknown(layer)
	case !from.Optional:
		l.fault(entry.at, "valuesFrom: the environment variable %s is not set: export it, or add optional: true", string(from.Env))
		list.addUnknown(layer)
	}
}

// reportValues reports an error of package values, if there is one, with a prefix on its layer's name.
func (l *loader) reportValues(prefix string, err error) {
	if located, ok := errors.AsType[*values.Error](err); ok {
		l.report(prefix+located.Layer, located.Line, located.Message)
	} else if err != nil {
		l.report(l.root.name, 0, err.Error())
	}
}
