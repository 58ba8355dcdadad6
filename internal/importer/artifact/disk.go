package artifact

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/helmflow/helmflow/internal/stackfile/manifest"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// mount is where Kustomize sees the artifact. It is not the root, where a .. would go unnoticed.
const mount = "/flux-source"

// maxReads bounds a build whose kustomizations include each other many times over.
const maxReads = 20_000

var errMissing = errors.New("not in the source")

// disk shows an artifact to one build, and sees each file before Kustomize does.
// It has only the methods that a build without plugins calls.
type disk struct {
	filesys.FileSystem
	artifact *Artifact
	built    *Built
	// topText stands for the file topFile.
	topFile string
	topText []byte

	reads, size int
	ownSchema   bool
	refused     error
	// missing and malformed count only if the build fails: Kustomize tries names, and generators take any file.
	missing   string
	malformed *manifest.Error
}

// name turns Kustomize's path into the artifact's.
func (d *disk) name(absolute string) (string, error) {
	name, below := strings.CutPrefix(path.Clean(filepath.ToSlash(absolute))+"/", mount+"/")
	if !below {
		d.refused = cmp.Or(d.refused, errors.New("a kustomization names a path outside the source, which Flux refuses too: move that file into the repository"))
	}
	return path.Clean(name), d.refused
}

func (d *disk) lacks(absolute string) error {
	if !isKustomization(absolute) {
		d.missing = absolute
	}
	return fmt.Errorf("%s: %w", absolute, errMissing)
}

func (d *disk) IsDir(absolute string) bool {
	name, err := d.name(absolute)
	return err == nil && d.artifact.dirs[name]
}

func (d *disk) Exists(absolute string) bool {
	_, _, err := d.CleanedAbs(absolute)
	return err == nil
}

func (d *disk) CleanedAbs(absolute string) (filesys.ConfirmedDir, string, error) {
	switch name, err := d.name(absolute); {
	case err != nil:
		return "", "", err
	case d.artifact.dirs[name]:
		return filesys.ConfirmedDir(path.Join(mount, name)), "", nil
	case d.artifact.files[name] != "":
		return filesys.ConfirmedDir(path.Join(mount, path.Dir(name))), path.Base(name), nil
	}
	return "", "", d.lacks(absolute)
}

func (d *disk) ReadFile(absolute string) ([]byte, error) {
	name, err := d.name(absolute)
	file := d.artifact.files[name]
	switch {
	case err != nil:
		return nil, err
	case name == d.topFile:
		return d.topText, nil
	case d.artifact.dirs[name]:
		return nil, errors.New("is a directory")
	case file == "":
		return nil, d.lacks(absolute)
	}
	data, err := yamlfile.ReadFile(file, manifest.MaxFileSize)
	d.reads, d.size = d.reads+1, d.size+len(data)
	switch {
	case err != nil:
		d.refused = &manifest.Error{File: file, Message: err.Error()}
	case d.reads > maxReads || d.size > manifest.MaxSize:
		d.refused = fmt.Errorf("it reads more than the limit of %d files or %d MiB: split it", maxReads, manifest.MaxSize>>20)
	default:
		data, d.refused = d.inspect(file, isKustomization(name), data)
	}
	if d.refused != nil {
		return nil, d.refused
	}
	return data, nil
}

// inspect records a file, and returns what Kustomize may see of it.
func (d *disk) inspect(file string, kustomization bool, data []byte) ([]byte, error) {
	text, err := yamlfile.Normalize(data)
	if err == nil {
		_, err = yamlfile.Documents(text)
	}
	d.built.Files[file] = nil
	if err != nil {
		located := &manifest.Error{File: file, Message: "is not YAML"}
		textErr, ok := errors.AsType[*yamlfile.Error](err)
		if ok {
			located.Line, located.Message = textErr.Line, textErr.Message
		}
		// What cannot be parsed here cannot be searched for remote names either.
		if kustomization || ok && textErr.OverLimit || builtinPlugin.Match(data) {
			return nil, located
		}
		if ext := filepath.Ext(file); ext == ".yaml" || ext == ".yml" {
			d.malformed = cmp.Or(d.malformed, located)
		}
		return data, nil
	}
	var reader manifest.Reader
	reader.Add(file, text)
	d.built.Files[file] = reader.Documents
	for i, document := range reader.Documents {
		if kustomization && i == 0 {
			d.ownSchema = d.ownSchema || yamlfile.Get(document.Root, "openapi") != nil
			data = d.withoutRemoteResources(document)
		}
		if kustomization || yamlfile.Text(document.Root, "apiVersion") == konfig.BuiltinPluginApiVersion {
			if found := remoteIn(document.Root, ""); found != nil {
				return nil, &manifest.Error{File: file, Line: found.Line, Message: "import runs no Helm and fetches nothing for a kustomization: download or render this, and name the copy"}
			}
		}
	}
	return data, nil
}

func isKustomization(name string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), path.Base(name))
}
