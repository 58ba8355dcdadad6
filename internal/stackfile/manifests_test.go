package stackfile

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	helmyaml "sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/testing/testtool"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

const manifestStack = header + "defaults: {values: [{a: 1}]}\nreleases: [{name: plain, manifests: [k8s]}]\n"

func configMap(name string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + "}\n"
}

func TestHelmRendersManifestsExactlyAsWritten(t *testing.T) {
	helm := testtool.Path(t, "helm3")
	data := map[string]string{"template": "{{ .Values.a }}", "empty": "<no value>", "dashes": "a\n---\nb", "blank-lines": "x\n\n\n"}
	tree := files{
		"helmflow.yaml":                  manifestStack,
		"k8s/crd.json":                   `{"kind": "List", "items": [{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "crd"}}]}`,
		"k8s/overlay/kustomization.yaml": "namePrefix: my-\nresources: [../../base.yaml]\n",
		"k8s/overlay/unlisted.yaml":      "not: an object",
		"k8s/.hidden.yaml":               "not: an object",
		"k8s/README.md":                  "text",
		"base.yaml":                      configMap("base"),
	}
	want := map[string]string{"my-base": ""}
	for name, value := range data {
		field, _ := helmyaml.Marshal(map[string]string{"value": value})
		tree["k8s/deep/"+name+".yml"], want[name] = "---\n"+configMap(name)+string(field), value
	}
	tree.enter(t)
	release := mustLoad(t, Options{}).Clusters[0].Stack.Releases[0]
	equal(t, "crds", release.CRDs, api.CRDsUpdate)
	if err := os.WriteFile("chart.tgz", release.Chart.Archive, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, flag := range []string{"--skip-crds", "--include-crds"} {
		out, err := exec.CommandContext(t.Context(), helm, "template", "chart.tgz", flag).Output()
		if err != nil {
			t.Fatal(err)
		}
		roots, err := yamlfile.Documents(out)
		if err != nil {
			t.Fatal(err)
		}
		got := map[string]string{}
		for _, root := range roots {
			got[yamlfile.Text(root, "metadata", "name")] = yamlfile.Text(root, "value")
		}
		equal(t, flag, got, want)
		want["crd"] = ""
	}
}

func TestLayoutAndCommentsDoNotChangeTheManifestChart(t *testing.T) {
	archive := func(text string) []byte {
		files{"helmflow.yaml": manifestStack, "k8s/a.yaml": text}.enter(t)
		return mustLoad(t, Options{}).Clusters[0].Stack.Releases[0].Chart.Archive
	}
	equal(t, "archive", archive("\ufeff# A comment\r\nkind: ConfigMap\r\nmetadata:\r\n  name: 'a'\r\napiVersion: v1\r\n---\r\n"), archive(configMap("a")))
}

func TestBadManifestsAreRefusedAndNothingIsFetched(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s was fetched", r.URL) }))
	defer server.Close()
	builtin := "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, path: 'URL/p.yaml'}"
	for name, c := range map[string]struct{ file, text, want string }{
		"no object":        {"a.yaml", configMap("a") + "---\npassword: hunter2\n", "k8s/a.yaml:5: is not a Kubernetes object"},
		"duplicate":        {"a.yaml", configMap("a") + "---\n" + configMap("a"), "k8s/a.yaml:5: ...already defined"},
		"template":         {"a.yaml", configMap("a") + "data: {{ hunter2 }}", "k8s/a.yaml:4: ...manifests are not templated"},
		"nothing":          {"a.txt", "", "4: manifests: there are no objects"},
		"remote resource":  {"kustomization.yaml", "namespace: a\nresources: [URL/a.yaml]", "k8s/kustomization.yaml:2: ...remote"},
		"remote patch":     {"kustomization.yaml", "Patches: [{Path: URL/a.yaml}]", "k8s/kustomization.yaml:1: ...remote"},
		"remote generator": {"kustomization.yaml", "configMapGenerator: [{name: a, files: [key=URL/a]}]", "k8s/kustomization.yaml:1: ...remote"},
		"inline plugin":    {"kustomization.yaml", `transformers: ["` + builtin + `"]`, "k8s/kustomization.yaml:1: ...remote"},
		"plugin file":      {"kustomization.yaml", "transformers: [../builtin.yaml]", "builtin.yaml:1: ...remote"},
		"helm":             {"kustomization.yaml", "helmCharts: [{name: a}]", "k8s/kustomization.yaml:1: ...may not run Helm"},
		"other plugin":     {"kustomization.yaml", `generators: ["{apiVersion: example.com/v1, kind: Mine, metadata: {name: a}}"]`, "k8s: kustomize cannot build it"},
		"bad literal":      {"kustomization.yaml", "secretGenerator: [{name: a, literals: [hunter2]}]", "k8s: kustomize cannot build it"},
	} {
		t.Run(name, func(t *testing.T) {
			local := strings.NewReplacer("URL", server.URL)
			files{"helmflow.yaml": manifestStack, "k8s/" + c.file: local.Replace(c.text), "builtin.yaml": local.Replace(builtin)}.enter(t)
			expectFaults(t, Options{}, c.want)
		})
	}
}
