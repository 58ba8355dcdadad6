package stackfile

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/stackfile/values"
)

// layerList builds a release's layers, and beside them what can be checked now.
type layerList struct {
	layers []api.Values
	// probes are the layers, with a stand-in for each single value that is not known yet.
	probes []api.Values
	// open says that a whole document is not known, so that any path may be set.
	open bool
}

func (list *layerList) add(layer api.Values) {
	list.layers, list.probes = append(list.layers, layer), append(list.probes, layer)
}

func (list *layerList) addUnknown(layer api.Values) {
	list.layers = append(list.layers, layer)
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
	live := chosen && !l.Offline
	l.addValuesFrom(&list, d, live, func(from valuesFromSpec) bool { return from.TargetPath == "" && !from.AfterValues })
	for _, entry := range d.Values {
		if layer, ok := l.valuesLayer(ctx, d.helm(), entry, live); ok {
			list.add(layer)
		} else {
			list.open = true
		}
	}
	l.addValuesFrom(&list, d, live, func(from valuesFromSpec) bool { return from.AfterValues })
	list.addAssignments(api.FormatSet, d.Set)
	list.addAssignments(api.FormatSetString, d.SetString)
	l.addValuesFrom(&list, d, live, func(from valuesFromSpec) bool { return from.TargetPath != "" })
	if chosen && len(flags) > 0 {
		layers := l.overrideLayers(ctx, d.helm(), flags)
		list.open = list.open || layers == nil
		for _, layer := range layers {
			list.add(layer)
		}
	}
	l.checkLayers(d, list, chosen)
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

func (l *loader) addValuesFrom(list *layerList, d *draft, live bool, wanted func(valuesFromSpec) bool) {
	for _, entry := range d.ValuesFrom {
		switch from := entry.value; {
		case entry.broken:
			list.open = true
		case !wanted(from):
		case from.File != "":
			data := l.contentOf("valuesFrom", field[string]{value: from.File, at: entry.at})
			list.add(api.Values{Name: entry.at.path(from.File), Data: data, TargetPath: string(from.TargetPath)})
		case from.Env != "":
			l.addVariable(list, entry, live)
		default:
			name := "ConfigMap " + string(from.ConfigMap)
			if from.Secret != "" {
				name = "Secret " + string(from.Secret)
			}
			list.addUnknown(api.Values{
				Name: name, TargetPath: string(from.TargetPath), Sensitive: from.Secret != "",
				From: &api.ValuesFrom{Secret: string(from.Secret), ConfigMap: string(from.ConfigMap), Key: from.Key, Optional: from.Optional},
			})
		}
	}
}

func (l *loader) addVariable(list *layerList, entry field[valuesFromSpec], live bool) {
	from := entry.value
	value, set := l.LookupEnv(string(from.Env))
	layer := api.Values{Name: "$" + string(from.Env), Data: []byte(value), TargetPath: string(from.TargetPath), Sensitive: true}
	switch {
	case set:
		list.add(layer)
	case !live:
		list.addUnknown(layer)
	case !from.Optional:
		l.fault(entry.at, "valuesFrom: the environment variable %s is not set: export it, or add optional: true", from.Env)
		list.addUnknown(layer)
	}
}

// valuesKey names values as one version of Helm reads them.
type valuesKey struct {
	name string
	helm api.HelmVersion
}

type valuesFile struct {
	layer api.Values
	ok    bool
}

func (l *loader) valuesLayer(ctx context.Context, helm api.HelmVersion, entry field[valuesSpec], decrypt bool) (api.Values, bool) {
	if entry.broken {
		return api.Values{}, false
	}
	if entry.value.inline != nil {
		return api.Values{Name: fmt.Sprintf("values at %s", entry.at), Data: entry.value.inline}, true
	}
	path := entry.at.path(entry.value.path)
	data := l.contentOf("values", field[string]{value: entry.value.path, at: entry.at})
	if data == nil {
		return api.Values{}, false
	}
	result := l.valuesFiles.get(secretKey{path, decrypt}, func() valuesFile {
		layer, err := decodeValues(ctx, path, data, decrypt)
		l.reportValues("", err)
		return valuesFile{layer, err == nil}
	})
	return result.layer, result.ok && l.readable.get(valuesKey{path, helm}, func() bool {
		_, err := l.parsed.Check(helm, []api.Values{result.layer}, nil)
		l.reportValues("", err)
		return err == nil
	})
}

// decodeValues leaves a SOPS file encrypted unless asked. Its keys are plain, so it can still be checked.
func decodeValues(ctx context.Context, name string, data []byte, decrypt bool) (api.Values, error) {
	if !decrypt && values.Encrypted(data) {
		return api.Values{Name: name, Data: data, Sensitive: true}, nil
	}
	return values.Decode(ctx, name, data)
}

// reportValues reports an error of package values, if there is one, with a prefix on its layer's name.
func (l *loader) reportValues(prefix string, err error) {
	if located, ok := errors.AsType[*values.Error](err); ok {
		l.report(prefix+located.Layer, located.Line, located.Message)
	} else if err != nil {
		l.report(l.root.name, 0, err.Error())
	}
}
