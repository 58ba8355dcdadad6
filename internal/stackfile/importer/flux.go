package importer

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/stackfile/values/yamlfile"
)

const (
	fluxHelmGroup   = "helm.toolkit.fluxcd.io"
	fluxSourceGroup = "source.toolkit.fluxcd.io"
)

var fluxReasons = map[string]string{
	"serviceAccountName": "helmflow impersonates nobody: it deploys with the rights of its kubeconfig or its worker",
	"preserveValues":     "a stack file states all values, and reuses none: copy those that only the cluster has from helm get values",
	"verify":             "helmflow checks Helm's provenance files (verify and keyring), not Cosign's or Notation's signatures",
	"filters":            "helmflow runs all of a chart's tests",
	"readyExpr":          "a need is met once its release is ready",
	"keepHistory":        "an uninstall removes the release's records",
	"proxySecretRef":     "set HTTPS_PROXY where helmflow runs",
	"semverFilter":       "only the version range selects a tag",
	"rollback":           "a rollback uses the release's own settings",
	"uninstall":          "an uninstall uses the release's own settings",
}

var substitution = regexp.MustCompile(`\$\{[A-Za-z_]`)

func convertFlux(c *conversion) {
	k := c.newCluster(fluxHelmGroup, fluxSourceGroup)
	for _, o := range k.all(fluxHelmGroup + "/HelmRelease") {
		version := strings.TrimPrefix(o.get("apiVersion").text(), fluxHelmGroup+"/")
		if !slices.Contains([]string{"v2", "v2beta2", "v2beta1"}, version) {
			o.get("apiVersion").lose("only v2, v2beta2 and v2beta1 are read; the release is left out")
			continue
		}
		convertHelmRelease(c, k, o, version)
	}
	for _, o := range k.all("kustomize.toolkit.fluxcd.io/Kustomization") {
		o.get("spec", "path").warn("a Flux Kustomization is not followed, nor are its patches, variables and order applied: pass its directory too, or the output of flux build kustomization")
	}
	k.reportRest(c, fluxHelmGroup, "HelmRelease")
	c.warn("helmflow acts when it is run, not at intervals. Before the first deploy, suspend each HelmRelease; deleting one that is not suspended uninstalls its release")
}

func convertHelmRelease(c *conversion, k *cluster, o node, version string) {
	spec := o.get("spec")
	target := spec.get("targetNamespace").text()
	r := c.newRelease(o, o.key(), cmp.Or(target, o.namespace()), fluxReleaseName(spec.get("releaseName").text(), target, o.name()))
	if storage := cmp.Or(spec.get("storageNamespace").text(), o.namespace()); storage != r.text("namespace") {
		r.putText("storageNamespace", storage)
	}
	if spec.get("suspend").flag(false) {
		r.putText("state", string(api.StateIgnored))
	}
	if remote := spec.get("kubeConfig"); remote.exists() {
		r.hold(remote, "the release is for another cluster, so it belongs in that cluster's stack")
	}
	if substitution.Match(yamlfile.Flow(o.Node)) {
		spec.warn("holds ${...}, which stays as it is: if Flux substitutes it, write the value instead")
	}
	for _, dependency := range spec.get("dependsOn").items() {
		r.needs = append(r.needs, need{cmp.Or(dependency.get("namespace").text(), o.namespace()) + "/" + dependency.get("name").text(), dependency})
	}
	declared := k.createsNamespace(r.text("namespace"))
	r.putFlag("createNamespace", spec.get("install", "createNamespace").flag(false) && target != "" || declared, false)
	r.putNumber("maxHistory", spec.get("maxHistory").number(cmp.Or(map[string]int{"v2beta1": 10}[version], 5)), 10)
	spec.ignore("interval", "persistentClient")

	fluxChart(c, k, r, o)
	fluxValues(c, k, r, o)
	fluxActions(r, spec)
	fluxMethod(c, r, spec)
	fluxRemediation(r, spec)
	fluxCRDs(r, spec)
	fluxPostRenderers(r, spec)
	fluxPostRenderStrategy(r, spec.get("postRenderStrategy"))
	fluxDrift(r, spec.get("driftDetection"))
	fluxWaitStrategy(r, spec)
	spec.loseRest(fluxReasons)
}

// fluxReleaseName follows Flux's rule, by which the release in the cluster is found.
func fluxReleaseName(explicit, targetNamespace, name string) string {
	if targetNamespace != "" {
		name = targetNamespace + "-" + name
	}
	if name = cmp.Or(explicit, name); len(name) <= 53 {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s-%x", name[:40], sum[:6])
}

// fluxValues keeps references to the cluster, but copies in the ConfigMaps of
// the input where the order allows it: without Flux nothing would update them.
func fluxValues(c *conversion, k *cluster, r *release, o node) {
	references := o.get("spec", "valuesFrom").items()
	contents := make([]node, len(references))
	copying, laterDocument := true, false
	for i, reference := range slices.Backward(references) {
		if path := reference.get("targetPath"); path.text() != "" {
			if laterDocument {
				path.warn("now wins over the documents that are listed after it")
			}
			continue
		}
		configMap, found := k.byID[reference.get("kind").text()+" "+o.namespace()+"/"+reference.get("name").text()]
		if found && configMap.groupKind() == "ConfigMap" && copying {
			contents[i] = configMap.get("data", cmp.Or(reference.get("valuesKey").text(), "values.yaml"))
		}
		copying, laterDocument = contents[i].exists(), true
	}
	for i, reference := range references {
		if reference.ignore("literal", "optional"); contents[i].exists() {
			k.taken[contents[i].object] = true
			fluxCopy(c, r, contents[i])
		} else {
			fluxReference(r, reference, o.namespace())
			fluxReferredDocuments(c, k, r, reference, o.namespace())
		}
	}
	r.addValues(o.get("spec", "values"))
}

func fluxReference(r *release, reference node, namespace string) {
	source, known := map[string]string{"ConfigMap": "configMap", "Secret": "secret"}[reference.get("kind").text()]
	if !known {
		reference.get("kind").fail("expected ConfigMap or Secret")
	}
	entry := fields{source: text(r.qualify(namespace, reference.get("name").text()))}
	entry.putText("key", reference.get("valuesKey").text())
	entry.putText("targetPath", reference.get("targetPath").text())
	entry.putFlag("optional", reference.get("optional").flag(false), false)
	if entry["targetPath"] != nil && !reference.get("literal").flag(false) {
		reference.get("targetPath").warn("gets the content as a string; Flux reads it as for --set, which makes numbers, booleans and {lists} and strips quotes")
	}
	r.add("valuesFrom", entry.node())
}
