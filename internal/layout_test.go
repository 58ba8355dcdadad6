package internal_test

import (
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/helmflow/helmflow/"

// listed returns a field of "go list" for each of the module's packages: Imports, or Deps for all that it links.
// The module's own packages are named by their directories. Tests are left out.
func listed(t *testing.T, field string) map[string][]string {
	t.Helper()
	// The test cache sees only what this process looks at, and not what "go list" does.
	require.NoError(t, filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" {
			return fs.SkipDir
		} else if err == nil && (filepath.Ext(path) == ".go" || entry.Name() == "go.mod") {
			_, err = os.Stat(path)
		}
		return err
	}))
	format := `{{.ImportPath}} {{join .` + field + ` " "}}`
	out, err := exec.Command("go", "list", "-f", format, module+"...").Output()
	require.NoError(t, err)
	all := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(out), module, "")) {
		fields := strings.Fields(line)
		all[fields[0]] = fields[1:]
	}
	return all
}

func within(name, folder string) bool { return name == folder || strings.HasPrefix(name, folder+"/") }

func TestImportsRunInOneDirection(t *testing.T) {
	const temporal, server = "go.temporal.io", "go.temporal.io/server"
	foreign := []string{"github.com", "k8s.io", "helm.sh", temporal}
	// Code that only reads what users write needs none of these.
	beyondReading := []string{"internal/release", "internal/chart/render", "internal/local", temporal}
	// What each folder may not link, with all that is in it.
	forbidden := map[string][]string{
		"api":                      append([]string{"internal/run"}, foreign...),
		"internal/run/protocol":    append([]string{"workflows", "activities"}, foreign...),
		"internal/run/model":       {temporal, "k8s.io", "sigs.k8s.io", "helm.sh"},
		"internal/stackfile":       beyondReading,
		"internal/importer":        beyondReading,
		"internal/values":          beyondReading,
		"internal/chart":           {"internal/release", "internal/local", temporal},
		"internal/kube":            {"internal/release", "internal/chart", "internal/run", temporal},
		"internal/fault":           {"internal/kube", "internal/run", temporal},
		"internal/release":         {"internal/local", "internal/run/control", temporal},
		"internal/release/inspect": {"internal/release/steps"},
		"internal/report":          {"internal/release", "internal/run/control", temporal},
		"internal/run/control": {
			"internal/release", "internal/local", "internal/localworker", "workflows", "activities", server,
		},
		"workflows":  {"activities", "starter", "k8s.io", "helm.sh", server},
		"activities": {"workflows", "starter", "worker", server},
		"starter": {
			"workflows", "activities", "worker", server, "internal/release",
			"helm.sh/helm/v3/pkg/action", "helm.sh/helm/v3/pkg/engine", "helm.sh/helm/v4/pkg/engine",
		},
		"worker":       {"starter", "internal/cli", server},
		"internal/cli": {server, "helm.sh/helm/v3/pkg/action", "helm.sh/helm/v4/pkg/action"},
		"cmd":          {"internal/testing", "e2e"},
	}
	all := listed(t, "Deps")
	for folder, others := range forbidden {
		packages := 0
		for name, links := range all {
			if !within(name, folder) {
				continue
			}
			packages++
			if i := slices.IndexFunc(links, func(link string) bool {
				return slices.ContainsFunc(others, func(other string) bool { return within(link, other) })
			}); i >= 0 {
				t.Errorf("%s links %s", name, links[i])
			}
		}
		require.NotZero(t, packages, "there is no package in %s", folder)
	}
}

// folderOf returns a package's top-level directory, or its directory directly under internal or e2e.
func folderOf(name string) string {
	parts := strings.Split(name, "/")
	if len(parts) > 1 && (parts[0] == "internal" || parts[0] == "e2e") {
		return parts[0] + "/" + parts[1]
	}
	return parts[0]
}

// folderImports holds, for a folder and another that it imports, the imports of their packages.
type folderImports map[string]map[string][]string

func importsBetweenFolders(imports map[string][]string) folderImports {
	folders := folderImports{}
	for _, name := range slices.Sorted(maps.Keys(imports)) {
		for _, imported := range imports[name] {
			_, ours := imports[imported]
			from, to := folderOf(name), folderOf(imported)
			if !ours || from == to {
				continue
			}
			if folders[from] == nil {
				folders[from] = map[string][]string{}
			}
			folders[from][to] = append(folders[from][to], name+" imports "+imported)
		}
	}
	return folders
}

// shortestCycle returns the folders on the shortest way from start back to it, or nil if there is none.
func (f folderImports) shortestCycle(start string) []string {
	seen := map[string]bool{}
	paths := [][]string{{start}}
	for len(paths) > 0 {
		path := paths[0]
		paths = paths[1:]
		for _, next := range slices.Sorted(maps.Keys(f[path[len(path)-1]])) {
			longer := append(slices.Clone(path), next)
			if next == start {
				return longer
			}
			if !seen[next] {
				seen[next] = true
				paths = append(paths, longer)
			}
		}
	}
	return nil
}

// shortestCycles describes the shortest cycles between folders, with the imports that close each.
// Longer ones are left out, since one wrong import makes many of them.
func shortestCycles(imports map[string][]string) []string {
	folders := importsBetweenFolders(imports)
	byLength := map[int][]string{}
	for _, folder := range slices.Sorted(maps.Keys(folders)) {
		cycle := folders.shortestCycle(folder)
		if cycle == nil || folder != slices.Min(cycle) {
			continue
		}
		lines := []string{strings.Join(cycle, " -> ")}
		for i, to := range cycle[1:] {
			lines = append(lines, folders[cycle[i]][to]...)
		}
		byLength[len(cycle)] = append(byLength[len(cycle)], strings.Join(lines, "\n\t"))
	}
	if len(byLength) == 0 {
		return nil
	}
	return byLength[slices.Min(slices.Collect(maps.Keys(byLength)))]
}

func TestNoFoldersImportEachOther(t *testing.T) {
	for _, cycle := range shortestCycles(listed(t, "Imports")) {
		t.Errorf("folders import each other: %s", cycle)
	}
}

func TestACycleThroughThreeFoldersIsNamedWithItsImports(t *testing.T) {
	cycles := shortestCycles(map[string][]string{
		"api":            {"fmt", "internal/a/one"},
		"api/other":      nil,
		"internal/a/one": {"internal/a/two"},
		"internal/a/two": {"internal/b"},
		"internal/b":     {"api/other"},
	})
	require.Equal(t, []string{`api -> internal/a -> internal/b -> api
	api imports internal/a/one
	internal/a/two imports internal/b
	internal/b imports api/other`}, cycles)
}
