package protocol_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/helmflow/helmflow/"

// dependencies returns everything that each of the module's packages links.
func dependencies(t *testing.T) map[string][]string {
	t.Helper()
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	all := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(out), module, "")) {
		fields := strings.Fields(line)
		all[fields[0]] = fields[1:]
	}
	return all
}

func TestImportsRunInOneDirection(t *testing.T) {
	const server, temporal = "go.temporal.io/server", "go.temporal.io/"
	engine := []string{"helm.sh/helm/v3/pkg/action", "helm.sh/helm/v3/pkg/engine", "internal/engine"}
	forbidden := map[string][]string{
		"api":               {"internal/protocol", "github.com/", "k8s.io/", "helm.sh/", temporal},
		"internal/protocol": {"workflows", "activities", "github.com/", "k8s.io/", "helm.sh/", temporal},
		"starter":           append([]string{"workflows", "activities", "worker", server}, engine...),
		"workflows":         {"activities", "starter", "k8s.io/", "helm.sh/", server},
		"activities":        {"workflows", "starter", "worker", server},
		"worker":            {"starter", "internal/cli", server},
		"internal/cli":      {server},
	}
	for _, name := range []string{"apply", "chart", "decide", "deletion", "merge", "diff", "engine", "fault", "hook", "kube", "lease", "ready", "record", "render", "stackfile"} {
		forbidden["internal/"+name] = []string{temporal}
	}
	all := dependencies(t)
	for name, prefixes := range forbidden {
		if _, ok := all[name]; !ok {
			t.Errorf("there is no package %s", name)
		}
		for _, prefix := range prefixes {
			if i := slices.IndexFunc(all[name], func(linked string) bool { return strings.HasPrefix(linked, prefix) }); i >= 0 {
				t.Errorf("%s links %s", name, all[name][i])
			}
		}
	}
}
