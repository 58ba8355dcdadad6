package stackfile

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	helmyaml "sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/internal/stackfile/manifest"
	"github.com/helmflow/helmflow/internal/values"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// The generated chart is part of what makes a release unchanged: a change to
// these texts gives every such release a new revision.
const (
	manifestChartYAML = "apiVersion: v2\nname: manifests\nversion: 1.0.0\ndescription: Plain manifests, packed by helmflow\n"
	manifestTemplate  = "{{- range $path, $_ := .Files.Glob \"objects/*\" }}\n---\n{{ $.Files.Get $path }}\n{{- end }}\n"
)

type chartFile struct {
	name string
	data []byte
}

// manifestChart packs plain manifests as a chart whose one template only copies them.
func (l *loader) manifestChart(ctx context.Context, d *draft, chosen bool) []byte {
	entries, decrypt := d.Manifests, l.decrypts(chosen)
	paths := convert(entries.value, func(entry field[string]) string { return entry.at.path(entry.value) })
	set := l.manifests.get(secretKey{strings.Join(paths, "\x00"), decrypt}, func() *manifestSet {
		faults, set := len(l.faults), &manifestSet{sealed: map[string]bool{}}
		if set.documents = l.readManifests(ctx, entries.value, decrypt, set); len(set.documents) == 0 && len(l.faults) == faults {
			l.fault(entries.at, "manifests: there are no objects here: name .yaml, .yml or .json files, directories of them, or kustomizations")
		}
		return set
	})
	packed := set.packed.get(d.scope, func(r reader) packedManifests { return l.packManifests(set, r, entries.at, decrypt && !l.StandIns) })
	d.filling.add(packed.filling)
	d.filesDigest, d.unknown = packed.written, append(d.unknown, set.unread...)
	if len(set.ciphertext) > 0 {
		d.outside = true
		d.sources = append(d.sources, textSource(ManifestsSource, packed.plain))
		d.sources = append(d.sources, textSource("SOPS manifests", set.ciphertext))
	}
	return packed.archive
}

// manifestSet is the documents under some paths.
type manifestSet struct {
	documents []manifest.Document
	// sealed has the SOPS files, whose references stay as they are, and unread names those that have not been decrypted.
	sealed map[string]bool
	unread []string
	// ciphertext is that of all the SOPS files.
	ciphertext []byte
	packed     readings[packedManifests]
}

type packedManifests struct {
	archive []byte
	filling *filling
	// written is the digest of the documents before their references were replaced, if they have any.
	written string
	// plain is the digest of the objects that are not encrypted.
	plain []byte
}

func (l *loader) packManifests(set *manifestSet, r reader, at position, decrypted bool) packedManifests {
	packed := packedManifests{filling: r.filling}
	files := []chartFile{{"Chart.yaml", []byte(manifestChartYAML)}, {"templates/objects.yaml", []byte(manifestTemplate)}}
	seen, filled := map[string]string{}, false
	plain := sha256.New()
	for i, document := range set.documents {
		if r.scope != nil && !set.sealed[document.File] {
			if document.Built {
				moveTo(document.Root, 0)
			}
			filler := r.filler(&source{name: document.File})
			if document.Root = filler.Node(document.Root); filler.Incomplete {
				continue
			}
			filled = filled || document.Root != set.documents[i].Root
		}
		if folder, text := l.object(document, seen, decrypted); text != nil {
			files = append(files, chartFile{fmt.Sprintf("%s/%06d.yaml", folder, i), text})
			if !set.sealed[document.File] {
				plain.Write(append(text, "---\n"...))
			}
		}
	}
	packed.plain = plain.Sum(nil)
	if filled {
		hash := sha256.New()
		for _, document := range set.documents {
			text, _ := objectText(yamlfile.Flow(document.Root)) // Its faults have just been reported.
			hash.Write(append(text, "---\n"...))
		}
		packed.written = fmt.Sprintf("sha256:%x", hash.Sum(nil))
	}
	var err error
	if packed.archive, err = pack(files); err != nil {
		l.fault(at, "manifests: %v", err)
	}
	return packed
}

func (l *loader) readManifests(ctx context.Context, entries []field[string], decrypt bool, set *manifestSet) []manifest.Document {
	reader := manifest.Reader{Decode: func(path string, data []byte) ([]byte, error) {
		result := l.decodeValues(ctx, "manifest ", path, data, decrypt)
		if set.sealed[path] = result.layer.Sensitive; result.encrypted {
			set.unread = append(set.unread, "the objects of the SOPS file "+path)
		}
		if result.layer.Sensitive {
			text, _ := yamlfile.Normalize(data) // It has been recognized as a SOPS file.
			set.ciphertext = append(set.ciphertext, text...)
		}
		return result.layer.Data, nil
	}}
	for _, entry := range entries {
		path := entry.at.path(entry.value)
		if strings.Contains(entry.value, "://") {
			l.fault(entry.at, "manifests: a URL is not fetched: download the file, and name the copy")
		} else if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			l.fault(entry.at, "manifests: cannot read %s: %s", path, l.noSuchFile(path))
		} else {
			reader.Read(path)
		}
	}
	for _, err := range reader.Errors {
		l.report(err.File, err.Line, err.Message)
	}
	return reader.Documents
}

// object checks one document, and returns its text and its folder in the chart.
// CRDs go to crds/, so that they are established before the objects that use them.
func (l *loader) object(document manifest.Document, seen map[string]string, decrypted bool) (folder string, text []byte) {
	root, at := document.Root, position{&source{name: document.File}, document.Root.Line}
	if document.Built {
		at.line = 0
	}
	version, kind, name := yamlfile.Text(root, "apiVersion"), yamlfile.Text(root, "kind"), yamlfile.Text(root, "metadata", "name")
	group := version[:strings.LastIndex(version, "/")+1]
	id := group + kind + " " + yamlfile.Text(root, "metadata", "namespace") + "/" + name
	encrypted := strings.HasPrefix(yamlfile.Text(root, "sops", "mac"), "ENC[")
	switch malformed := values.Locate(root); {
	case version == "" || kind == "" || name == "" && malformed == nil:
		l.fault(at, "is not a Kubernetes object: it needs apiVersion, kind and metadata.name")
	case malformed != nil:
		if !document.Built {
			at.line = malformed.Line
		}
		l.fault(at, "%s", strings.Replace(malformed.Message, "values are", "manifests are", 1))
	case encrypted && (document.Built || decrypted):
		l.fault(at, "%s %s is encrypted with SOPS: list its file under manifests by itself, outside any kustomization", kind, name)
	case encrypted:
	case seen[id] != "":
		l.fault(at, "%s %s is already defined in %s: keep one", kind, name, seen[id])
	default:
		seen[id] = document.File
		var err error
		if text, err = objectText(yamlfile.Flow(root)); err != nil {
			l.fault(at, "%v", err)
		}
	}
	if group == "apiextensions.k8s.io/" && kind == "CustomResourceDefinition" {
		return "crds", text
	}
	return "objects", text
}

// maxObjectSize is below the size at which Helm refuses a chart's file.
const maxObjectSize = 4 << 20

// objectText writes an object without its comments and layout, so that only a
// change of meaning makes a revision. It falls back to JSON for the texts that
// Helm would damage: it removes "<no value>", and trims each document's end.
func objectText(source []byte) ([]byte, error) {
	asJSON, err := helmyaml.YAMLToJSON(source)
	if err != nil {
		return nil, errors.New(yamlfile.Explain(source, err).Message)
	}
	text, err := helmyaml.JSONToYAML(asJSON)
	text = append(bytes.TrimSpace(text), '\n')
	again, _ := helmyaml.YAMLToJSON(text)
	if err != nil || !bytes.Equal(again, asJSON) || bytes.Contains(text, []byte("<no value>")) || bytes.Contains(text, []byte("\n---")) {
		// The comment keeps readers from taking the stream for JSON alone.
		text = fmt.Appendf(nil, "# JSON\n%s\n", asJSON)
	}
	if len(text) > maxObjectSize {
		return nil, fmt.Errorf("the object is larger than the limit of %d MiB: split it", maxObjectSize>>20)
	}
	return text, nil
}

// pack writes no times or owners, so that the same files give the same bytes.
func pack(files []chartFile) ([]byte, error) {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	archive := tar.NewWriter(zipped)
	for _, f := range files {
		if err := archive.WriteHeader(&tar.Header{Name: "manifests/" + f.name, Mode: 0o644, Size: int64(len(f.data))}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f.data); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), zipped.Close())
	return out.Bytes(), err
}
