package artifact

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type tree = map[string]string

// checkout writes the files into repo, which has a neighbour that nothing may read.
func checkout(t *testing.T, files tree, ignore string) *Artifact {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("outside.yaml", []byte(service("outside")), 0o600))
	for name, content := range files {
		name = filepath.Join("repo", name)
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		if target, link := strings.CutPrefix(content, "-> "); link {
			require.NoError(t, os.Symlink(target, name))
		} else {
			require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
		}
	}
	a, err := Read("repo", ignore)
	require.NoError(t, err)
	return a
}

func service(name string) string {
	return "apiVersion: v1\nkind: Service\nmetadata: {name: " + name + "}\n"
}

func TestADirectoryWithoutAKustomizationGivesWhatFluxWouldTake(t *testing.T) {
	for name, c := range map[string]struct {
		files        tree
		ignore, want string
	}{
		"YAML files at any depth, hidden ones too": {files: tree{"a.yaml": service("a"), ".b/c/d.yml": service("d"), "e.json": "{}", "README.md": ""}, want: ".b/c/d.yml a.yaml"},
		"of a kustomization only what it lists": {
			files: tree{"k/kustomization.yaml": "resources: [a.yaml]", "k/a.yaml": service("a"), "k/b.yaml": service("b"), "k/sub/kustomization.yaml": "broken: ["}, want: "k/a.yaml",
		},
		"no settings of tools": {files: tree{"a.yaml": service("a"), ".github/ci.yaml": "on: push", "x/.sops.yaml": "creation_rules: []"}, want: "a.yaml"},
		"no symbolic links":    {files: tree{"a.yaml": service("a"), "link.yaml": "-> ../outside.yaml"}, want: "a.yaml"},
		"the last rule decides, even below an excluded directory": {
			files: tree{".sourceignore": "# Only these\n/*\n!/apps/\n/apps/**/secrets/\n!/apps/**/secrets/b.yaml\n",
				"top.yaml": service("top"), "apps/a.yaml": service("a"), "apps/x/secrets/b.yaml": service("b"), "apps/x/secrets/c.yaml": service("c")},
			want: "apps/a.yaml apps/x/secrets/b.yaml",
		},
		"rules hold below their own file": {files: tree{"x/.sourceignore": "a.*", "a.yaml": service("a"), "x/y/a.yaml": service("b")}, want: "a.yaml"},
		"the source's own rules come last": {
			files: tree{".sourceignore": "*.yaml", "a.yaml": service("a"), "b.yaml": service("b")}, ignore: "!b.yaml", want: "b.yaml",
		},
		"nothing, from a directory without manifests": {files: tree{"README.md": ""}},
	} {
		t.Run(name, func(t *testing.T) {
			built, err := checkout(t, c.files, c.ignore).Build(Overlay{Path: "/"})
			require.NoError(t, err)
			var files []string
			for _, o := range built.Objects {
				files = append(files, strings.TrimPrefix(filepath.ToSlash(o.File), "repo/"))
				require.NotContains(t, string(o.YAML), "annotations")
			}
			require.Equal(t, c.want, strings.Join(files, " "))
		})
	}
}

func TestABuildStaysInsideItsSourceAndItsLimits(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the build has used the network") }))
	defer server.Close()
	large := tree{"kustomization.yaml": "configMapGenerator: [{name: a, files: [a=big, b=big, c=big, d=big, e=big]}]", "big": strings.Repeat("\xff", 15<<20)}
	only := func(kustomization string) tree { return tree{"kustomization.yaml": kustomization} }
	for name, c := range map[string]struct {
		files      tree
		components []string
		want       string
	}{
		"a resource above the root":  {files: only("resources: [../outside.yaml]"), want: "outside the source"},
		"an absolute path":           {files: only("configMapGenerator: [{name: a, files: [/no/such/file]}]"), want: "outside the source"},
		"a link that leads out":      {files: tree{"kustomization.yaml": "resources: [a.yaml]", "a.yaml": "-> ../outside.yaml"}, want: "it needs a.yaml, which the source lacks"},
		"a remote patch":             {files: only("patches:\n- path: " + server.URL), want: "kustomization.yaml:2: import runs no Helm and fetches nothing"},
		"a remote generator's file":  {files: only("configMapGenerator: [{name: a, files: ['a b=" + server.URL + "']}]"), want: "fetches nothing"},
		"a remote file of a plugin":  {files: tree{"kustomization.yaml": "transformers: [t.yaml]", "t.yaml": "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: a}, path: '" + server.URL + "'}"}, want: "t.yaml:1: "},
		"a remote component":         {files: only("namespace: a"), components: []string{server.URL}, want: "a component or a patch is remote"},
		"a chart":                    {files: only("helmCharts: [{name: a}]"), want: "runs no Helm"},
		"a cycle":                    {files: tree{"kustomization.yaml": "resources: [a]", "a/kustomization.yaml": "resources: [../b]", "b/kustomization.yaml": "resources: [../a]"}, want: "kustomize cannot build it"},
		"too much in all":            {files: large, want: "or 64 MiB"},
		"an error quotes no content": {files: tree{"a.yaml": "kind: Secret\nstringData: {a: hunter2}"}, want: "kustomize cannot build it"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := checkout(t, c.files, "").Build(Overlay{Components: c.components})
			require.ErrorContains(t, err, c.want)
			require.NotContains(t, err.Error(), "hunter2")
		})
	}
}

func TestCopyPlacesFilesAsAnArtifactGeneratorDoes(t *testing.T) {
	source := checkout(t, tree{"apps/a.yaml": "", "apps/x/b.yaml": "", "apps/x/README.md": ""}, "")
	for name, c := range map[string]struct {
		from, to, want, refusal string
		exclude                 []string
	}{
		"a directory's content":         {from: "apps/**", to: "out/", want: "out/a.yaml out/x/README.md out/x/b.yaml"},
		"a directory keeps its name":    {from: "apps/x", to: "", want: "x/README.md x/b.yaml"},
		"another pattern keeps paths":   {from: "apps/*.yaml", to: "out/", want: "out/apps/a.yaml"},
		"a file into a directory":       {from: "apps/a.yaml", to: "out/", want: "out/a.yaml"},
		"a file under a new name":       {from: "apps/a.yaml", to: "out/new.yaml", want: "out/new.yaml"},
		"excluded by name at any depth": {from: "**", exclude: []string{"*.md"}, want: "apps/a.yaml apps/x/b.yaml"},
		"excluded from the copied root": {from: "apps/**", exclude: []string{"x/**"}, want: "a.yaml"},
		"nothing to copy":               {from: "gone/**", refusal: "nothing at gone/**"},
		"a path that leaves":            {from: "apps/**", to: "../", refusal: "leaves its source"},
	} {
		t.Run(name, func(t *testing.T) {
			var made Artifact
			if err := made.Copy(source, c.from, c.to, c.exclude); c.refusal != "" {
				require.ErrorContains(t, err, c.refusal)
			} else {
				require.NoError(t, err)
			}
			require.Equal(t, c.want, strings.Join(made.under("."), " "))
		})
	}
}
