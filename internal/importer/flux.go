package importer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/internal/values/yamlfile"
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

var substitution = regexp.MustCompile(`\$\{([A-Za-z_]\w*)`)

const noNamespace = "is not set, and is never guessed: name the directory with the Flux Kustomization that applies this, or add it"

func convertFlux(ctx context.Context, c *conversion) {
	c.checkouts = newCheckouts(c.options)
	f := followKustomizations(ctx, c)
	if len(c.faults) > 0 || ctx.Err() != nil {
		return
	}
	k := c.newCluster(fluxHelmGroup, fluxSourceGroup)
	for _, o := range k.all(fluxHelmGroup + "/HelmRelease") {
		version := strings.TrimPrefix(o.get("apiVersion").text(), fluxHelmGroup+"/")
		if !slices.Contains([]string{"v2", "v2beta2", "v2beta1"}, version) {
			o.get("apiVersion").lose("only v2, v2beta2 and v2beta1 are read; the release is left out")
			continue
		}
		convertHelmRelease(c, k, o, version)
	}
	convertKustomizations(c, k, f)
	c.checkouts.warnOfUnused(c)
	for _, name := range slices.Sorted(maps.Keys(c.options.Vars)) {
		if !c.vars.asked[name] {
			c.warn("--var %s: no Kustomization with substitutions refers to it", name)
		}
	}
	k.reportRest(c, fluxHelmGroup, "HelmRelease")
	c.warn("helmflow acts when it is run, not at intervals. Before the first deploy, suspend each HelmRelease; deleting one that is not suspended uninstalls its release")
}

// convertKustomizations comes after the HelmReleases, which take some of the other objects as values.
func convertKustomizations(c *conversion, k *cluster, f *follower) {
	if k.all(fluxKustomization); len(f.all) == 0 {
		return
	}
	for id := range f.asked {
		if source, found := f.known[id]; found && strings.HasPrefix(id, fluxSourceGroup) {
			k.taken[source.object] = true
		}
	}
	for _, ks := range f.all {
		fluxManifests(c, k, ks)
	}
	fluxOrder(c, f)
	var releases []*release
	for _, ks := range f.all {
		fluxKustomizationRest(ks)
		releases = append(releases, ks.all()...)
	}
	c.releases = append(releases, slices.DeleteFunc(c.releases, func(r *release) bool { return r.objects != nil || r.from.object.owner != nil })...)
	c.warn("before the first deploy, suspend each Kustomization, from the top down; deleting one that is not suspended deletes what it has applied")
}

func convertHelmRelease(c *conversion, k *cluster, o node, version string) {
	spec := o.get("spec")
	target := spec.get("targetNamespace").text()
	r := c.newRelease(o, o.key(), cmp.Or(target, o.ownNamespace()), fluxReleaseName(spec.get("releaseName").text(), target, o.name()))
	if ks := o.object.owner; ks != nil {
		ks.releases = append(ks.releases, r)
	}
	storage := cmp.Or(spec.get("storageNamespace").text(), o.ownNamespace())
	if storage != r.text("namespace") {
		r.putText("storageNamespace", storage)
	}
	if spec.get("suspend").flag(false) || isLeftAlone(o) {
		r.leaveAlone()
	}
	if o.ownNamespace() == "" && (target == "" || storage == "" || len(spec.get("valuesFrom").items()) > 0) {
		r.hold(o.get("metadata", "namespace"), noNamespace)
	}
	if isEncrypted(o.Node) {
		r.hold(o.get("sops"), "the HelmRelease is encrypted, so move its secret values to a SOPS file of their own, and list that under values")
	}
	if remote := spec.get("kubeConfig"); remote.exists() {
		r.hold(remote, "the release is for another cluster, so it belongs in that cluster's stack")
	}
	if !o.object.substituted && substitution.Match(yamlfile.Flow(o.Node)) {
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
	fluxUnknowns(c, r, o)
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
