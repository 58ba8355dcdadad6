package importer

import (
	"cmp"
	"os"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// fluxMethod converts how objects are written. Flux forces conflicts in every server-side apply, and ignores force there.
func fluxMethod(c *conversion, r *release, spec node) {
	method := fluxDeployMethod(c, spec)
	r.put("serverSideApply", plain(string(method)))
	method = cmp.Or(api.Policy{HelmVersion: c.helm, ServerSideApply: method}.WithDefaults().ServerSideApply, api.ServerSideFalse)
	r.putFlag("forceConflicts", method != api.ServerSideFalse, false)

	switch force := spec.get("upgrade", "force"); {
	case !force.flag(false):
	case method == api.ServerSideTrue:
		force.warn("is left out, as Flux ignores it in a server-side apply")
	case method == api.ServerSideAuto:
		force.lose("Flux ignores it if the release is server-side, which forceReplace would make client-side: if it is client-side, add forceReplace: true and serverSideApply: false")
	default:
		r.putFlag("forceReplace", true, false)
	}

	const asItsRevision = "a rollback is applied as the revision that it restores was"
	switch rollback := spec.get("rollback", "serverSideApply"); fluxMode(rollback) {
	case "", api.ServerSideAuto:
	case method:
		rollback.warn("%s, which for an older one may be the other way", asItsRevision)
	default:
		rollback.lose(asItsRevision)
	}
}

// fluxDeployMethod makes one setting of those for installs and upgrades. It is empty if the source has neither.
func fluxDeployMethod(c *conversion, spec node) api.ServerSide {
	install, upgrade := spec.get("install", "serverSideApply"), spec.get("upgrade", "serverSideApply")
	if install.exists() {
		install.isForHelm4()
	}
	atInstall, atUpgrade := install.flag(true), fluxMode(upgrade)
	switch {
	case atUpgrade == api.ServerSideTrue, atUpgrade == api.ServerSideFalse:
		if (install.exists() || c.helm == api.Helm4) && atInstall != (atUpgrade == api.ServerSideTrue) {
			written(install, upgrade).lose(oneForBoth)
		}
	case !atInstall:
		return api.ServerSideFalse // Its upgrades follow the install.
	case install.exists():
		return api.ServerSideAuto
	}
	return atUpgrade
}

func fluxMode(setting node) api.ServerSide {
	mode, known := map[string]api.ServerSide{"": "", "enabled": api.ServerSideTrue, "disabled": api.ServerSideFalse, "auto": api.ServerSideAuto}[setting.text()]
	if !known {
		setting.fail("expected enabled, disabled or auto")
	} else if mode != "" {
		setting.isForHelm4()
	}
	return mode
}

// fluxPostRenderStrategy treats combined as separate: helmflow takes each hook through Kustomize on its own.
func fluxPostRenderStrategy(r *release, strategy node) {
	hooks, known := map[string]string{"": "", "nohooks": "false", "combined": "true", "separate": "true"}[strategy.text()]
	if !known {
		strategy.fail("expected nohooks, combined or separate")
	} else if hooks != "" {
		strategy.isForHelm4()
	}
	r.put("postRenderHooks", plain(hooks))
}

// fluxWaitStrategy also converts the health checks, which only the poller evaluates.
func fluxWaitStrategy(r *release, spec node) {
	switch strategy := spec.get("waitStrategy", "name"); strategy.text() {
	case "poller":
		strategy.isForHelm4()
		fallthrough
	case "":
		fluxHealth(r, spec)
	case "legacy":
		if strategy.isForHelm4(); r.text("wait") == "" {
			strategy.warn(noLegacyWait)
		}
		if checks := spec.get("healthCheckExprs"); !isBlank(checks.whole()) {
			checks.warn("is left out, as Flux ignores it with the legacy wait strategy")
		}
	default:
		strategy.fail("expected poller or legacy")
	}
}

// Flux reads values itself, and as Helm 3 does, whichever Helm it runs.
const fluxFirstDocument = "Flux reads only the first YAML document"

func fluxCopy(c *conversion, r *release, content node) {
	r.addValuesText(content, api.Helm3)
	if c.helm == api.Helm4 && documentsMatter([]byte(content.text())) {
		content.warn("%s, so only that is copied", fluxFirstDocument)
	}
}

// fluxReferredDocuments checks values that stay in the cluster, as far as the input shows them.
func fluxReferredDocuments(c *conversion, k *cluster, r *release, reference node, namespace string) {
	if c.helm != api.Helm4 || reference.get("targetPath").text() != "" {
		return
	}
	kind, key := reference.get("kind").text(), cmp.Or(reference.get("valuesKey").text(), "values.yaml")
	source := k.byID[kind+" "+namespace+"/"+reference.get("name").text()]
	content := yamlfile.Text(source.Node, map[string]string{"ConfigMap": "data", "Secret": "stringData"}[kind], key)
	if documentsMatter([]byte(content)) {
		r.hold(reference, "%s of this %s and Helm 4 merges all, so remove the others", fluxFirstDocument, kind)
	} else {
		c.warn("%s of a Secret or a ConfigMap in valuesFrom, and with Helm 4 helmflow merges all: remove any others before the first deploy", fluxFirstDocument)
	}
}

func fluxFileDocuments(c *conversion, r *release, entry node, path string) {
	// Loading the stack reports a file that cannot be read.
	if info, err := os.Stat(path); c.helm != api.Helm4 || err != nil || !info.Mode().IsRegular() || info.Size() > values.MaxLayerSize {
		return
	}
	if content, _ := os.ReadFile(path); documentsMatter(content) {
		r.hold(entry, "%s of this file and Helm 4 merges all, so remove the others", fluxFirstDocument)
	}
}
