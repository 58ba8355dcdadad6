package internal_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/helmflow/helmflow/"

// linked returns everything that each of the module's packages links.
func linked(t *testing.T) map[string][]string {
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
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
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
	// What each folder may not link, with all that is in it.
	forbidden := map[string][]string{
		"api":                      append([]string{"internal/run"}, foreign...),
		"internal/run/protocol":    append([]string{"workflows", "activities"}, foreign...),
		"internal/stackfile":       {"internal/release", "internal/chart/render", "internal/local", temporal},
		"internal/chart":           {"internal/release", "internal/local", temporal},
		"internal/kube":            {"internal/release", "internal/chart", "internal/run", temporal},
		"internal/fault":           {"internal/kube", "internal/run", temporal},
		"internal/release":         {"internal/local", "internal/run/control", temporal},
		"internal/release/inspect": {"internal/release/steps"},
		"internal/report":          {"internal/release", "internal/run/control", temporal},
		"internal/run/control":     {"internal/release", "internal/local", "workflows", "activities", server},
		"workflows":                {"activities", "starter", "k8s.io", "helm.sh", server},
		"activities":               {"workflows", "starter", "worker", server},
		"starter":                  {"workflows", "activities", "worker", server, "internal/release", "helm.sh/helm/v3/pkg/action", "helm.sh/helm/v3/pkg/engine", "helm.sh/helm/v4/pkg/engine"},
		"worker":                   {"starter", "internal/cli", server},
		"internal/cli":             {server, "helm.sh/helm/v3/pkg/action", "helm.sh/helm/v4/pkg/action"},
		"cmd":                      {"internal/testing", "e2e"},
	}
	all := linked(t)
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
