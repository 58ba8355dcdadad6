package importer

import (
	"cmp"
	"regexp"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

const noRecreate = "helmflow recreates objects by release, and not one by one: set onImmutableChange: recreate"

var kustomizationReasons = map[string]string{
	"serviceAccountName": fluxReasons["serviceAccountName"],
	"readyExpr":          "a need is met once its releases are ready",
	"healthCheckExprs":   "no release waits for these objects as Flux does: add a rule to the health of the one that makes them",
}

// fluxManifestsPolicy has the release treat its objects as kustomize-controller does, which adopts them and undoes drift.
func fluxManifestsPolicy(c *conversion, r *release, ks *kustomization) {
	spec := ks.get("spec")
	r.putFlag("takeOwnership", true, false)
	r.putFlag("forceConflicts", c.helm == api.Helm4, false)
	recreates := spec.get("force").flag(false)
	if recreates {
		r.put("onImmutableChange", text(string(api.ImmutableRecreate)))
	}
	drift := fields{"mode": text(string(api.DriftCorrect))}
	addDriftIgnores(drift, spec.get("ignore"))
	r.put("drift", drift.node())
	fluxManifestsWait(c, r, ks)
	fluxPrune(r, spec)
	for _, o := range r.objects {
		if !recreates && o.hasMark("force", "enabled") {
			o.get("metadata").lose(noRecreate)
		}
		c.vars.warnOfUnsubstituted(o)
		if hook := o.get("metadata", "annotations", "helm.sh/hook"); hook.exists() {
			hook.warn("makes %s a hook of release %s, where Flux applies it like any object: remove the annotation to keep that", o.name(), r.text("name"))
		}
	}
}

// fluxManifestsWait lets no release wait for what may need a later one, as a claim needs its pod.
func fluxManifestsWait(c *conversion, r *release, ks *kustomization) {
	spec := ks.get("spec")
	all, checked := spec.get("wait").flag(false), map[string]bool{}
	for _, check := range spec.get("healthChecks").items() {
		checked[check.get("kind").text()] = true
	}
	waits := slices.ContainsFunc(r.objects, func(o node) bool { return all || checked[o.kind()] })
	if before := len(ks.releases)+len(ks.children) > 0; !waits || before {
		if r.putFlag("wait", false, true); waits {
			c.warn("objects beside a HelmRelease or a nested Kustomization are applied before it and not waited for, as they may need it to get ready")
		}
		return
	}
	r.putFlag("waitForJobs", true, false)
	r.putTimeout(cmp.Or(spec.get("timeout").duration(), spec.get("interval").duration()))
	fluxHealth(r, spec)
	for _, o := range r.objects {
		if !all && !checked[o.kind()] {
			checked[o.kind()] = true
			r.add("health", fields{"target": fields{"kind": text(regexp.QuoteMeta(o.kind()))}.node(), "ignore": plain("true")}.node())
		}
	}
}

// fluxPrune keeps what Flux would never delete.
func fluxPrune(r *release, spec node) {
	keep := func(target fields) {
		r.addMetadataPatch(target, fields{"annotations": fields{"helm.sh/resource-policy": text("keep")}.node()})
	}
	// Patches do not reach CRDs, which are never deleted.
	objects := slices.DeleteFunc(slices.Clone(r.objects), func(o node) bool { return o.kind() == "CustomResourceDefinition" })
	if !spec.get("prune").flag(false) && len(objects) > 0 {
		keep(fields{"name": text(".*")})
		return
	}
	if policy := spec.get("deletionPolicy"); policy.text() == "Orphan" {
		policy.lose("uninstalling release %s deletes its objects: annotate those that must stay with helm.sh/resource-policy: keep", r.text("name"))
	}
	for _, by := range [][2]string{{"labels", "labelSelector"}, {"annotations", "annotationSelector"}} {
		seen := map[string]bool{}
		for _, o := range objects {
			if value := yamlfile.Text(o.Node, "metadata", by[0], fluxMarkPrefix+"prune"); value != "" && o.hasMark("prune", "disabled") && !seen[value] {
				seen[value] = true
				keep(fields{by[1]: text(fluxMarkPrefix + "prune=" + value)})
			}
		}
	}
}

// fluxKustomizationRest accounts for the fields of a Kustomization that no release has used.
func fluxKustomizationRest(ks *kustomization) {
	spec := ks.get("spec")
	spec.ignore("interval", "retryInterval", "timeout", "prune", "deletionPolicy", "wait", "healthChecks", "decryption", "validation")
	if ks.manifests == nil {
		spec.ignore("force", "ignore")
	}
	checks := spec.get("healthChecks").items()
	if all := spec.get("wait").flag(false); all {
		checks = nil
	} else if len(checks) == 0 {
		spec.ignore("healthCheckExprs")
	}
	for _, check := range checks {
		// What a release makes is waited for with it.
		if kind := check.get("kind").text(); len(ks.releases) == 0 && kind != "HelmRelease" && kind != "Kustomization" &&
			!slices.ContainsFunc(ks.objects, func(o node) bool { return o.kind() == kind }) {
			check.lose("a release waits only for its own objects: add a need on the release that makes this %s", kind)
		}
	}
	if ks.suspended {
		if ks.parent == nil || !ks.parent.suspended {
			spec.get("suspend").warn("Flux does not apply Kustomization %s now, so the releases in and below it are written with state: ignored", ks.key())
		}
		for _, r := range ks.all() {
			r.leaveAlone()
		}
	}
	spec.loseRest(kustomizationReasons)
}
