package estate_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

func TestAStackThatHelmfileDeployedMovesInWithNoNewRevision(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Write("web.yaml.gotmpl", "message: from {{ .Environment.Name }}\nmigration: {enabled: true}\n")
	e.Write("helmfile.yaml", `environments: {production: {}}
---
releases:
  - {name: db, namespace: `+e.Namespace+`, chart: ./app, set: [{name: message, value: 1000000}, {name: extra, value: true}]}
  - {name: web, namespace: `+e.Namespace+`, chart: ./app, needs: [db], values: [web.yaml.gotmpl], atomic: true}
  - {name: gone, namespace: `+e.Namespace+`, chart: ./app, installed: false}
`)
	helmfile := func(args ...string) string {
		return e.Tool("helmfile", append([]string{"--helm-binary", testtool.Path(t, "helm3"), "-e", "production"}, args...)...).Exits(0).Stdout
	}
	helmfile("sync", "--skip-deps")
	imported := e.Spawn(strings.NewReader(helmfile("build", "--embed-values")), harness.Binary, "import", "helmfile", "-", "--name", e.Namespace).Wait().Exits(0).Says("plain text")
	t.Log(imported.Stderr, imported.Stdout)
	piped := func(args ...string) harness.Result {
		return e.Spawn(strings.NewReader(imported.Stdout), harness.Binary, append(args, "-f", "-")...).Wait().Exits(0)
	}
	piped("plan", "--exit-code")
	piped("deploy", "-o", "json").Phases("db:unchanged web:unchanged gone:unchanged")
	e.WantHistory("db", installed)
	e.WantHistory("web", installed)
	if writes := e.Writes(); len(writes) > 0 {
		t.Errorf("moving in wrote %v", writes)
	}

	piped("deploy", "--set", "db:message=next")
	e.WantHistory("db", upgraded)
}

func TestImportRefusesToLoseASettingUnlessAllowed(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	const flux = `apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata: {name: corp, namespace: shop}
spec: {url: "https://charts.example.com"}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: api, namespace: shop}
spec:
  chart: {spec: {chart: api, sourceRef: {kind: HelmRepository, name: corp}}}
`
	e.Write("flux/api.yaml", flux)
	e.Write("helmflow.yaml", e.Must("import", "flux", "flux", "--name", "shop").Stdout)
	e.Must("validate").Says("shop is valid: 1 release")

	e.Write("flux/api.yaml", flux+"  serviceAccountName: tenant\n")
	if refused := e.Run("import", "flux", "flux").Exits(2).Says("api.yaml", "serviceAccountName", "--allow-lossy"); refused.Stdout != "" {
		t.Errorf("a refused import printed a stack: %s", refused)
	}
	e.Must("import", "flux", "flux", "--allow-lossy").Says("not carried over", "name: api")
	e.Run("import", "argo", "flux").Exits(2).Says("helmfile")
	e.Run("import", "flux", "missing").Exits(2).Says("missing")

	const k3s = `{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "helm.cattle.io/v1", "kind": "HelmChart",
"metadata": {"name": "api", "namespace": "kube-system"}, "spec": {"chart": "api", "repo": "https://charts.example.com"}}]}`
	e.Spawn(strings.NewReader(k3s), harness.Binary, "import", "k3s", "-").Wait().Exits(0).Says("reinstall", "wait: false")
}

func TestImportTakesTheHelmVersionFromItsFlagOrItsVariable(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Write("k3s.yaml", `{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: api}, spec: {chart: "oci://example.com/api", serverSide: "true"}}`)
	e.Must("import", "k3s", "k3s.yaml").Says("serverSideApply: true", "--helm-version 4")
	e.Must("import", "k3s", "k3s.yaml", "--helm-version", "4").Says("helmVersion: 4")
	e.With("HELMFLOW_HELM_VERSION=4").Must("import", "k3s", "k3s.yaml").Says("helmVersion: 4")
	e.Run("import", "k3s", "k3s.yaml", "--helm-version", "5").Exits(2).Says("3, 4")
}

func TestAReleaseOfFluxsIsFoundByItsRulesAndLosesItsLabelsInOneRevision(t *testing.T) {
	t.Parallel()
	e, repo := harness.New(t), testrepo.HTTP(t, testrepo.Options{})
	repo.Publish(testrepo.Files("db", "1.0.0"))
	// Flux's part is played by Helm, with the name and the label that Flux would give.
	name := e.Namespace + "-db"
	e.Write("label", "#!/bin/sh\nawk '{print} /^metadata:/ {print \"  labels: {helm.toolkit.fluxcd.io/name: db}\"}'\n")
	e.Check(os.Chmod(filepath.Join(e.Dir, "label"), 0o755))
	e.Helm("install", name, "db", "--repo", repo.URL, "--post-renderer", "./label")
	e.Write("flux.yaml", fmt.Sprintf(`apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata: {name: corp, namespace: %[1]s}
spec: {url: %[2]q}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: db, namespace: %[1]s}
spec: {targetNamespace: %[1]s, chart: {spec: {chart: db, sourceRef: {kind: HelmRepository, name: corp}}}}
`, e.Namespace, repo.URL))
	e.Write("helmflow.yaml", e.Must("import", "flux", "flux.yaml", "--name", e.Namespace).Stdout)
	e.Must("plan").Says(name+": upgrade", "-     helm.toolkit.fluxcd.io/name: db")
	e.Must("deploy")
	e.Must("plan", "--exit-code")
	e.WantHistory(name, upgraded)
}

func TestAFluxKustomizationMovesInWithItsNamespaceOrderAndVariables(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Write("cluster/shop.yaml", `apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: shop, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: fleet}
  path: ./shop
  prune: true
  targetNamespace: `+e.Namespace+`
  postBuild: {substitute: {greeting: hello}}
`)
	e.Write("shop/all.yaml", `apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: web}
spec:
  chart: {spec: {chart: ./app, sourceRef: {kind: GitRepository, name: fleet, namespace: flux-system}}}
  values: {message: "${greeting}"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: motd}
data: {text: "${greeting}, $${name}"}
`)
	line := []string{"import", "flux", "cluster", "--name", e.Namespace}
	e.Run(line...).Exits(2).Says("--source fleet=DIR")
	line = append(line, "--source", "fleet=.")
	e.Run(line...).Exits(2).Says("--manifests-dir")
	e.Write("helmflow.yaml", e.Must(append(line, "--manifests-dir", "manifests")...).Stdout)
	e.Must("deploy", "--var", "greeting=hi", "-o", "json").Phases("shop-manifests:deployed web:deployed")
	if got := e.Kubectl("get", "configmap", "motd", "-o", "jsonpath={.data.text}"); got != "hi, ${name}" || e.Message("web") != "hi" {
		t.Errorf("the ConfigMap has %q, and the release %q", got, e.Message("web"))
	}
}

func TestAHelmCommandLineMovesInByChangingOneWord(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Write("values/api.yaml", "extra: true\n")
	line := []string{"upgrade", "--install", "api", "./app", "-n", e.Namespace, "-f", "values/api.yaml", "--atomic", "--set"}
	e.Helm(append(line, "message=one")...)
	e.Must(append(line, "message=two")...)
	e.Stack(`releases: [{name: api, chart: ./app, values: [values/api.yaml], set: [message=two]}]`)
	e.Must("deploy", "-o", "json").Phases("api:unchanged")
	e.WantHistory("api", upgraded)
}
