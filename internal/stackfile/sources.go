package stackfile

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/values"
)

// The input's digest covers secrets, so a job that lacks them cannot work it out. A release with values from outside
// the checkout therefore records api.Provenance.Sources. Records hold those digests, so their form is fixed.

// The names in api.Provenance.Sources, beside the paths of files and "$NAME" for an environment variable.
const (
	// ManifestsSource stands for the objects that are not encrypted, in a release that has some that are.
	ManifestsSource = "manifests"
	stackFileSource = "values, set or valuesFrom in the stack file"
	envPrefix       = "$"
)

// Unread is the digest of an environment variable that Options.WithoutSecrets has left out.
const Unread = ""

func (s valuesFromSpec) isSecretEnv() bool { return s.Sensitive.value || !s.Sensitive.isSet() }

func (l *loader) withholdsEnv(from valuesFromSpec) bool {
	return l.WithoutSecrets && (from.isSecretEnv() || !slices.Contains(l.PlainEnv, string(from.Env)))
}

func (l *loader) withholdsFile(entry field[valuesFromSpec]) bool {
	return l.WithoutSecrets && l.isSecretFile(entry)
}

// isSecretFile is for a sensitive file that has no ciphertext which could stand for it.
func (l *loader) isSecretFile(entry field[valuesFromSpec]) bool {
	from := entry.value
	if !from.Sensitive.value {
		return false
	}
	return from.TargetPath != "" || !values.Encrypted(l.readFile(entry.at.path(from.File)).data)
}

// uncompared returns Source.Uncompared.
func (l *loader) uncompared(d *draft) (names []string) {
	for _, entry := range d.ValuesFrom {
		from := entry.value
		switch {
		case entry.broken:
		case from.Secret != "":
			names = append(names, "Secret "+string(from.Secret))
		case from.ConfigMap != "":
			names = append(names, "ConfigMap "+string(from.ConfigMap))
		case from.Env != "" && from.isSecretEnv():
			names = append(names, envPrefix+string(from.Env))
		case from.File != "" && l.isSecretFile(entry):
			names = append(names, from.File)
		}
	}
	return names
}

// withhold takes the place of reading an entry of valuesFrom. An optional one counts as absent.
func (d *draft) withhold(list *layerList, name string, from valuesFromSpec) {
	switch {
	case from.Optional:
	case from.TargetPath == "":
		d.unknown = append(d.unknown, name)
	default:
		recorded := api.Values{TargetPath: string(from.TargetPath), Format: protocol.FormatRecorded}
		list.layers = append(list.layers, recorded)
	}
}

// noteFile counts a file among the release's sources, under a name that is the same in every checkout.
func (l *loader) noteFile(d *draft, file api.Values) {
	if relative, err := filepath.Rel(absolute(l.root.dir), absolute(file.Name)); err == nil {
		file.Name = filepath.ToSlash(relative)
	}
	d.sources = append(d.sources, file)
}

func textSource(name string, text []byte) api.Values {
	return api.Values{Name: name, Format: api.FormatSetLiteral, Data: text}
}

// sourceDigests returns api.Provenance.Sources.
func (l *loader) sourceDigests(d *draft) map[string]string {
	outside := d.outside || slices.ContainsFunc(d.ValuesFrom, func(from field[valuesFromSpec]) bool {
		return from.value.File == "" || from.value.Sensitive.value
	})
	if !outside || l.Environment == "" {
		return nil
	}
	digests := map[string]string{}
	var written []any
	for _, source := range d.sources {
		if source.Name == "" {
			written = append(written, l.meaning(d.helm(), source))
			continue
		}
		digests[source.Name], written = l.meaning(d.helm(), source), append(written, source.Name)
	}
	for _, entry := range d.ValuesFrom {
		from := entry.value
		written = append(written, []any{
			from.Secret, from.ConfigMap, from.Env, from.File, from.Key, from.TargetPath, from.Optional, from.AfterValues,
		})
		if from.Env != "" && !from.isSecretEnv() {
			digests[envPrefix+string(from.Env)] = l.envDigest(from)
		}
	}
	text := func(entry field[assignment]) assignment { return entry.value }
	digests[stackFileSource] = shortDigest(written, convert(d.Set, text), convert(d.SetString, text))
	return digests
}

func (l *loader) envDigest(from valuesFromSpec) string {
	if l.withholdsEnv(from) {
		return Unread
	}
	return shortDigest(l.LookupEnv(string(from.Env)))
}

// meaning is the digest of a layer, without the comments and the layout of a document.
func (l *loader) meaning(helm api.HelmVersion, layer api.Values) string {
	if layer.TargetPath != "" || layer.Format != api.FormatYAML {
		return shortDigest(layer.Data)
	}
	return l.meanings.get(valuesKey{string(layer.Data), helm}, func() string {
		tree, _ := values.Merge(helm, []api.Values{layer}) // Its faults have been reported.
		return shortDigest(tree)
	})
}

func shortDigest(parts ...any) string {
	encoded, _ := json.Marshal(parts) // Values that JSON cannot hold are never deployed.
	sum := sha256.Sum256(encoded)
	return fmt.Sprintf("%x", sum[:16])
}

// PlainEnv returns the environment variables that the selected releases take values from, and that are not sensitive.
func (r *Resolved) PlainEnv() (names []string) {
	for _, cluster := range r.Clusters {
		for _, release := range cluster.Stack.Releases {
			for source := range release.Provenance.Sources {
				name, isEnv := strings.CutPrefix(source, envPrefix)
				if isEnv {
					names = union(names, []string{name})
				}
			}
		}
	}
	return names
}
