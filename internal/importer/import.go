// Package importer turns the files of Flux, k3s and helmfile, and the releases of Helm, into a stack file,
// and lists what it could not carry over. It runs none of those tools.
package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/importer/installed"
	"github.com/helmflow/helmflow/internal/stackfile"
	"github.com/helmflow/helmflow/internal/stackfile/manifest"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// The tools that Import reads.
const (
	Flux     = "flux"
	K3s      = "k3s"
	Helmfile = "helmfile"
	Helm     = "helm"
)

// Options say what to import.
type Options struct {
	Tool string
	// Paths are files, directories and kustomizations. "-" reads Stdin.
	Paths []string
	Stdin io.Reader
	// Name is the stack's name. Empty means the tool's.
	Name string
	// HelmVersion is the Helm that the tool runs, and that the stack will. Zero means Helm 3.
	HelmVersion api.HelmVersion

	// Installed are Helm's releases, in the place of Paths. ValuesDir is where their values go.
	Installed []installed.Release
	ValuesDir string

	// HelmfileEnvironment is the one that helmfile build was run for, which its output does not say.
	HelmfileEnvironment string

	// ManifestsDir is where Result.Files go. Without it, objects of Flux that need a new file are a loss.
	ManifestsDir string
	// Sources maps Flux's sources, by NAME or NAMESPACE/NAME, to their checkouts.
	Sources map[string]string
	// Vars win over the variables of Flux's substitutions. A nil one is declared with no value, for each deploy to give.
	Vars map[string]*string
}

func (o Options) checkFlags() error {
	switch {
	case o.Tool != Helmfile && o.HelmfileEnvironment != "":
		return errors.New("--helmfile-environment is only for helmfile: leave it out")
	case o.Tool != Flux && (o.ManifestsDir != "" || len(o.Sources)+len(o.Vars) > 0):
		return errors.New("--manifests-dir, --source and --var are only for flux: leave them out")
	}
	for _, name := range slices.Sorted(maps.Keys(o.Sources)) {
		if info, err := os.Stat(o.Sources[name]); err != nil || !info.IsDir() {
			return fmt.Errorf("--source %s: %q is no directory: write NAME=DIR, with the root of that source's checkout", name, o.Sources[name])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(o.Vars)) {
		if !variableName.MatchString(name) {
			return fmt.Errorf(`--var: %q is not the name of a variable of Flux: use letters, digits and "_"`, name)
		}
	}
	return nil
}

// Result is a stack file that loads from the working directory, once WriteFiles has been called.
type Result struct {
	YAML   []byte `json:"-"`
	Files  []File `json:"files,omitempty"`
	Losses []Loss `json:"losses,omitempty"`
	// Warnings need the user's attention, but lose nothing.
	Warnings []string `json:"warnings,omitempty"`
}

// Loss is something in the source that the stack file does not do.
type Loss struct {
	File   string `json:"file"`
	Line   int    `json:"line,omitempty"`
	Field  string `json:"field"`
	Reason string `json:"reason"`
}

func (l Loss) String() string {
	return stackfile.Fault{File: l.File, Line: l.Line, Message: l.Field + ": " + l.Reason}.String()
}

// Import converts the files. Every error is the input's, unless ctx ends; one
// that lies in a file is stackfile.Faults.
func Import(ctx context.Context, options Options) (Result, error) {
	convert, known := map[string]func(*conversion){Flux: func(c *conversion) { convertFlux(ctx, c) }, K3s: convertK3s, Helmfile: convertHelmfile, Helm: convertHelm}[options.Tool]
	name := cmp.Or(options.Name, options.Tool)
	switch {
	case !known:
		return Result{}, fmt.Errorf("cannot import from %q: choose helm, flux, helmfile or k3s", options.Tool)
	case validation.IsDNS1123Label(name) != nil:
		return Result{}, fmt.Errorf(`%q is not a valid stack name: use up to 63 lower-case letters, digits and "-"`, name)
	case !slices.Contains([]api.HelmVersion{0, api.Helm3, api.Helm4}, options.HelmVersion):
		return Result{}, fmt.Errorf("cannot import for Helm %d: choose 3 or 4", options.HelmVersion)
	case len(options.Paths) == 0 && options.Tool != Helm:
		return Result{}, errors.New("nothing to import: name files or directories, or - for stdin")
	}
	if err := options.checkFlags(); err != nil {
		return Result{}, err
	}
	c := &conversion{options: options, name: name, tool: options.Tool, helm: cmp.Or(options.HelmVersion, api.Helm3), texts: map[string][]byte{},
		notes: newNotes(), vars: variables{round: newVarsRound(), asked: map[string]bool{}, declared: fields{}}}
	if c.read(options); len(c.faults) == 0 {
		convert(c)
	}
	if ctx.Err() != nil {
		return Result{}, ctx.Err()
	}
	if len(c.faults) > 0 {
		return Result{}, c.faults
	}
	text, err := c.finish(ctx)
	if err != nil {
		return Result{}, err
	}
	slices.SortStableFunc(c.losses, func(a, b Loss) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)) })
	return Result{YAML: text, Files: c.namedFiles(), Losses: c.losses, Warnings: c.allWarnings()}, nil
}

// conversion holds the state of one Import.
type conversion struct {
	options    Options
	name, tool string
	helm       api.HelmVersion
	// objects are the documents of the input, and texts its plain files.
	objects []node
	texts   map[string][]byte

	repositories []*repository
	releases     []*release
	// kubeContext is the one that the source pins, if any. The stack keeps it in environment.
	kubeContext, environment string
	// helmRepositories are those that only Helm's own configuration has.
	helmRepositories []string
	checkouts        *checkouts
	vars             variables
	// files lie in stagingDir while the stack is tried.
	files      []*generatedFile
	stagingDir string

	notes
}

func (c *conversion) read(options Options) {
	reader := manifest.Reader{Decode: func(path string, data []byte) ([]byte, error) {
		text, err := yamlfile.Normalize(data)
		c.texts[path] = text
		return text, err
	}}
	for _, path := range options.Paths {
		if path != "-" {
			reader.Read(path)
			continue
		}
		data, err := yamlfile.ReadAll(cmp.Or[io.Reader](options.Stdin, strings.NewReader("")), manifest.MaxFileSize)
		if err != nil {
			c.faults = append(c.faults, stackfile.Fault{File: "stdin", Message: err.Error()})
		}
		c.texts["stdin"], _ = yamlfile.Normalize(data) // Add reports what is no text.
		reader.Add("stdin", data)
	}
	for _, err := range reader.Errors {
		c.faults = append(c.faults, stackfile.Fault(*err).Printable())
	}
	for _, document := range reader.Documents {
		c.objects = append(c.objects, node{Node: document.Root, object: &object{Document: document, conversion: c, marks: map[string]mark{}}})
	}
}
