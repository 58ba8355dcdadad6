package stackfile

import (
	"context"
	"errors"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/stackfile/vars"
	"github.com/helmflow/helmflow/internal/values"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// valuesKey names values as one version of Helm reads them.
type valuesKey struct {
	name string
	helm api.HelmVersion
}

type valuesFile struct {
	layer api.Values
	// encrypted says that it is a SOPS file which has been left so. Its keys are plain, so it can still be checked.
	ok, encrypted bool
}

// decrypts reports whether a release's SOPS files are to be opened.
func (l *loader) decrypts(chosen bool) bool { return chosen && (!l.Offline || l.StandIns) }

func (l *loader) decodeValues(ctx context.Context, use, path string, data []byte, decrypt bool) valuesFile {
	return l.valuesFiles.get(secretKey{use + path, decrypt}, func() valuesFile {
		asItIs := valuesFile{api.Values{Name: path, Data: data, Sensitive: true}, true, true}
		if !decrypt && values.Encrypted(data) {
			return asItIs
		}
		layer, err := values.Decode(ctx, path, data)
		if err != nil && l.StandIns && values.Encrypted(data) {
			return asItIs
		}
		l.reportValues("", err)
		return valuesFile{layer: layer, ok: err == nil}
	})
}

// addFile adds the values file that a field names.
func (l *loader) addFile(ctx context.Context, list *layerList, d *draft, key string, named field[string], chosen, sensitive bool) {
	path, data := named.at.path(named.value), l.contentOf(key, named)
	if data == nil {
		list.open = true
		return
	}
	file := l.decodeValues(ctx, "", path, data, l.decrypts(chosen))
	if !file.ok || !l.readable.get(valuesKey{path, d.helm()}, func() bool {
		_, err := l.parsed.Check(d.helm(), []api.Values{file.layer}, nil)
		l.reportValues("", err)
		return err == nil
	}) {
		list.open = true
		return
	}
	l.addFilled(list, d, file.layer, "")
	layer := &list.layers[len(list.layers)-1]
	switch {
	case file.layer.Sensitive:
		d.outside = true
		l.noteFile(d, api.Values{Name: path, Data: data})
	case sensitive:
		layer.Sensitive = true
	default:
		l.noteFile(d, *layer)
	}
	if file.encrypted && l.WithoutSecrets {
		d.unknown = append(d.unknown, "the key of "+path)
	}
}

type filledValues struct {
	data     []byte
	filling  *filling
	complete bool
}

// addFilled adds a layer, with its references replaced if it is a values file and no secret.
func (l *loader) addFilled(list *layerList, d *draft, layer api.Values, use string) {
	if d.scope != nil && layer.Format == api.FormatYAML && layer.TargetPath == "" && !layer.Sensitive {
		made := l.filledFiles.get(valuesKey{use + layer.Name, d.helm()}, func() *readings[filledValues] { return new(readings[filledValues]) })
		filled := made.get(d.scope, func(r reader) filledValues { return l.fillValues(r, d.helm(), layer) })
		d.filling.add(filled.filling)
		layer.Data, list.open = filled.data, list.open || !filled.complete
	}
	list.add(layer)
}

// fillValues takes a layer that is known to parse.
func (l *loader) fillValues(r reader, helm api.HelmVersion, layer api.Values) filledValues {
	filled := filledValues{layer.Data, r.filling, true}
	text, _ := yamlfile.Normalize(layer.Data)
	if !vars.Mentioned(string(text)) {
		return filled
	}
	var roots []*yaml.Node
	if helm == api.Helm4 {
		roots, _ = yamlfile.Documents(text)
	} else if first, _ := yamlfile.First(text); first != nil {
		roots = append(roots, first)
	}
	filler := r.filler(&source{name: layer.Name})
	data := filler.Documents(roots)
	if l.readSize += len(data); l.readSize > maxReadSize {
		l.reportValues("", errors.New("with their variables replaced, the stack's values files exceed the limit of 512 MiB: split the stack"))
	} else if filled.complete = !filler.Incomplete; data != nil {
		filled.data = data
	}
	return filled
}
