package offline

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/internal/redact"
)

// treeMark is the file by which a folder is known to hold only what WriteTree has written.
const (
	treeMark     = ".helmflow-template"
	treeMarkText = "helmflow template replaces the .yaml files under this folder.\n"
)

// Text returns an object as YAML, with its keys sorted, after a line that names its template.
func (o Object) Text() string {
	text, _ := yaml.Marshal(o.Content) // It came from JSON.
	if o.Template == "" {
		return string(text)
	}
	return "# Source: " + strings.Join(strings.Fields(o.Template), " ") + "\n" + string(text)
}

var notInFileName = regexp.MustCompile(`[^a-z0-9.-]+`)

func (o Object) fileName(namespace string) string {
	const longest = 200
	object := unstructured.Unstructured{Object: o.Content}
	name := object.GetKind() + "-" + cmp.Or(object.GetName(), object.GetGenerateName())
	if own := object.GetNamespace(); own != "" && own != namespace {
		name += "." + own
	}
	name = notInFileName.ReplaceAllString(strings.ToLower(name), "_")
	return filepath.Join(o.Part, name[:min(len(name), longest)]+".yaml")
}

func (r Rendered) folder() string { return filepath.Join(r.Cluster, r.Namespace, r.Name) }

// CheckTree refuses a folder that holds anything but an earlier tree.
func CheckTree(dir string) error {
	entries, err := os.ReadDir(dir)
	if _, unmarked := os.Stat(filepath.Join(dir, treeMark)); err == nil && len(entries) > 0 && unmarked != nil {
		return redact.Errorf("%s holds files that helmflow template has not written: name an empty or a new folder", dir)
	} else if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// claim notes in the tree's mark which environment each cluster's folder is of, and refuses one that is another's.
func claim(dir, environment string, releases []Rendered) error {
	mark := filepath.Join(dir, treeMark)
	text, _ := os.ReadFile(mark) // A new tree has none.
	lines := strings.Split(strings.TrimPrefix(string(text), treeMarkText), "\n")
	for _, r := range releases {
		own := r.Cluster + ": " + environment
		if i := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, r.Cluster+": ") }); i < 0 {
			lines = append(lines, own)
		} else if lines[i] != own {
			return redact.Errorf("%s holds the environment %q: give each of the two a folder of its own", filepath.Join(dir, r.Cluster), lines[i][len(r.Cluster)+2:])
		}
	}
	slices.Sort(lines)
	return errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(mark, []byte(treeMarkText+strings.TrimLeft(strings.Join(lines, "\n"), "\n")+"\n"), 0o644))
}

// WriteTree writes a file for each object, in CLUSTER/NAMESPACE/RELEASE. It first removes the earlier files of those
// releases, or with whole of their clusters. A release that could not be rendered keeps its files: it has not lost its objects.
func WriteTree(dir, environment string, releases []Rendered, whole bool) error {
	if err := claim(dir, environment, releases); err != nil {
		return err
	}
	files, spared := map[string]string{}, map[string]bool{}
	for _, r := range releases {
		spared[filepath.Join(dir, r.folder())] = r.Error != "" || r.Unrendered != ""
	}
	for _, r := range releases {
		stale := filepath.Join(dir, r.folder())
		if whole {
			stale = filepath.Join(dir, r.Cluster)
		}
		if err := removeYAML(stale, spared); err != nil {
			return err
		}
		spared[stale] = true
		for _, object := range r.Objects {
			files[filepath.Join(dir, r.folder(), object.fileName(r.Namespace))] += "---\n" + object.Text()
		}
	}
	for path, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			return err
		}
	}
	return nil
}

// removeYAML removes the .yaml files under a folder, and the folders that this empties.
func removeYAML(dir string, spared map[string]bool) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) || spared[dir] {
		return nil
	}
	for i := 0; i < len(entries) && err == nil; i++ {
		switch path := filepath.Join(dir, entries[i].Name()); {
		case strings.HasPrefix(entries[i].Name(), "."):
		case entries[i].IsDir():
			err = removeYAML(path, spared)
		case filepath.Ext(path) == ".yaml":
			err = os.Remove(path)
		}
	}
	_ = os.Remove(dir) // It stays if it holds anything else.
	return err
}
