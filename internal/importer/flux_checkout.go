package importer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/internal/importer/artifact"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

const (
	fluxArtifactGenerator = "source.extensions.fluxcd.io/ArtifactGenerator"
	// ownSource is the name that flux bootstrap and the Flux Operator give the repository that they follow.
	ownSource = "flux-system"
)

// checkouts knows the directories that hold Flux's sources.
type checkouts struct {
	// root is the repository of the input, with its remotes and its branch.
	root, branch string
	remotes      []string
	named        map[string]string
	// used marks the names that have found a source.
	used      map[string]bool
	artifacts map[string]artifactOrError
}

type artifactOrError struct {
	*artifact.Artifact
	err error
}

var remoteURL = regexp.MustCompile(`(?m)^\s*url\s*=\s*(\S+)`)

func newCheckouts(options Options) *checkouts {
	s := &checkouts{root: ".", named: options.Sources, used: map[string]bool{}, artifacts: map[string]artifactOrError{}}
	start := "."
	if i := slices.IndexFunc(options.Paths, func(path string) bool { return path != "-" }); i >= 0 {
		start = options.Paths[i]
	}
	for dir := realPath(start); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, ".git")); err == nil {
			relative, _ := filepath.Rel(realPath("."), dir)
			s.root = cmp.Or(relative, dir)
			break
		}
	}
	// Without these files, only its name or --source tells that a source is this repository.
	const maxSize = 1 << 20
	head, _ := yamlfile.ReadFile(filepath.Join(s.root, ".git", "HEAD"), maxSize)
	config, _ := yamlfile.ReadFile(filepath.Join(s.root, ".git", "config"), maxSize)
	s.branch = strings.TrimPrefix(strings.TrimSpace(string(head)), "ref: refs/heads/")
	for _, match := range remoteURL.FindAllSubmatch(config, -1) {
		s.remotes = append(s.remotes, hostAndPath(string(match[1])))
	}
	return s
}

var aroundHostAndPath = regexp.MustCompile(`^(\w+://)?([^@/]*@)?|(\.git)?/*$`)

// hostAndPath is what the SSH and the HTTPS address of a repository share.
func hostAndPath(url string) string {
	return strings.ToLower(strings.Replace(aroundHostAndPath.ReplaceAllString(url, ""), ":", "/", 1))
}

// dirOf returns the checkout of a source, or "". declared may be missing.
func (s *checkouts) dirOf(namespace, name string, declared node) string {
	for _, given := range []string{namespace + "/" + name, name} {
		if dir, found := s.named[given]; found {
			s.used[given] = true
			return dir
		}
	}
	ref := func(key string) string { return yamlfile.Text(declared.Node, "spec", "ref", key) }
	branch := cmp.Or(ref("commit"), strings.TrimPrefix(ref("name"), "refs/heads/"), ref("semver"), ref("tag"), ref("branch"), "master")
	if name == ownSource && declared.groupKind() != fluxArtifactGenerator || branch == s.branch && slices.Contains(s.remotes, hostAndPath(yamlfile.Text(declared.Node, "spec", "url"))) {
		return s.root
	}
	return ""
}

func (s *checkouts) warnOfUnused(c *conversion) {
	for _, name := range slices.Sorted(maps.Keys(s.named)) {
		if !s.used[name] {
			c.warn("--source %s: nothing in the input uses a source of that name", name)
		}
	}
}

func (s *checkouts) once(key string, read func() (*artifact.Artifact, error)) (*artifact.Artifact, error) {
	result, done := s.artifacts[key]
	if !done {
		result.Artifact, result.err = read()
		s.artifacts[key] = result
	}
	return result.Artifact, result.err
}

// source returns the files that a sourceRef names. depth counts the generators that have led here.
func (f *follower) source(reference node, namespace string, depth int) (*artifact.Artifact, error) {
	reference.ignore("apiVersion")
	kind, name := reference.get("kind").text(), reference.get("name").text()
	namespace = cmp.Or(reference.get("namespace").text(), namespace)
	declared, found := f.lookUp(fluxSourceGroup+"/"+kind, namespace+"/"+name)
	dir := f.c.checkouts.dirOf(namespace, name, declared)
	switch {
	case dir == "" && declared.groupKind() == fluxArtifactGenerator:
		return f.generated(declared, name, depth)
	case name == "" || kind == "":
		return nil, errors.New("a source needs a kind and a name: add them")
	case dir == "":
		return nil, fmt.Errorf("import does not fetch %s %s/%s: check it out and pass --source %s=DIR, with . for this repository", kind, namespace, name, name)
	case found && !isBlank(yamlfile.Get(declared.Node, "spec", "include")):
		declared.get("spec", "include").lose("the other repositories are not added: copy them into %s, and import again", dir)
	}
	f.c.warn("%s %s is read from the directory %s: check that this is the revision that Flux has applied", kind, name, dir)
	ignore := yamlfile.Text(declared.Node, "spec", "ignore")
	return f.c.checkouts.once(dir+"\x00"+ignore, func() (*artifact.Artifact, error) {
		files, err := artifact.Read(dir, ignore)
		if err != nil {
			return nil, fmt.Errorf("cannot read the source in %s: %w", dir, err)
		}
		return files, nil
	})
}

// generated returns the artifact that an ArtifactGenerator makes under a name.
func (f *follower) generated(generator node, name string, depth int) (*artifact.Artifact, error) {
	if depth >= maxNesting {
		return nil, fmt.Errorf("the ArtifactGenerator at %s is among its own sources, or they are nested deeper than the limit of %d", generator.place(), maxNesting)
	}
	var copies []node
	for _, made := range generator.get("spec", "artifacts").items() {
		if made.get("name").text() == name {
			copies = made.get("copy").items()
		}
	}
	refuse := func(at node, cause error) error {
		return fmt.Errorf("%s: %s: %w; or put the artifact together yourself and pass --source %s=DIR", at.place(), at.field(), cause, name)
	}
	key, sources := name+string(asJSON(generator.Node)), map[string]*artifact.Artifact{}
	for _, reference := range generator.get("spec", "sources").items() {
		alias := "@" + reference.get("alias").text()
		if !slices.ContainsFunc(copies, func(operation node) bool { return strings.HasPrefix(operation.get("from").text(), alias+"/") }) {
			continue
		}
		files, err := f.source(reference, generator.namespace(), depth+1)
		if err != nil {
			return nil, err
		}
		key, sources[alias] = fmt.Sprintf("%s %p", key, files), files
	}
	return f.c.checkouts.once(key, func() (*artifact.Artifact, error) {
		made := &artifact.Artifact{}
		for _, operation := range copies {
			if err := copyInto(made, operation, sources); err != nil {
				return nil, refuse(operation, err)
			}
		}
		return made, nil
	})
}

func copyInto(made *artifact.Artifact, operation node, sources map[string]*artifact.Artifact) error {
	alias, from, _ := strings.Cut(operation.get("from").text(), "/")
	to, intoArtifact := strings.CutPrefix(operation.get("to").text(), "@artifact/")
	var exclude []string
	for _, pattern := range operation.get("exclude").items() {
		exclude = append(exclude, pattern.text())
	}
	switch {
	case sources[alias] == nil || !intoArtifact:
		return errors.New("from must start with the alias of a source, and to with @artifact/")
	case cmp.Or(operation.get("strategy").text(), "Overwrite") != "Overwrite":
		return errors.New("only the strategy Overwrite is read")
	}
	return made.Copy(sources[alias], from, to, exclude)
}
