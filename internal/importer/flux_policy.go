package importer

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
)

const oneForBoth = "a release has one setting for installs and upgrades, and gets that of upgrade"

// fluxActions converts what Flux sets for installs and upgrades apart.
func fluxActions(r *release, spec node) {
	install, upgrade := spec.get("install"), spec.get("upgrade")
	both := func(key string) bool {
		value := upgrade.get(key).flag(false)
		if install.get(key).flag(false) != value {
			written(install.get(key), upgrade.get(key)).lose(oneForBoth)
		}
		return value
	}
	noWait, noJobs := both("disableWait"), both("disableWaitForJobs")
	r.putFlag("wait", !noWait, true)
	r.putFlag("waitForJobs", !noWait && !noJobs, false)
	r.putFlag("takeOwnership", !both("disableTakeOwnership"), false)
	r.putFlag("disableHooks", both("disableHooks"), false)
	r.putFlag("skipSchemaValidation", both("disableSchemaValidation"), false)
	r.putFlag("cleanupOnFail", upgrade.get("cleanupOnFail").flag(false), false)
	r.putFlag("test", spec.get("test", "enable").flag(false), false)
	if r.text("test") == "" {
		spec.ignore("test")
	}

	general := cmp.Or(spec.get("timeout").duration(), 5*time.Minute)
	timeout := func(action string) time.Duration { return cmp.Or(spec.get(action, "timeout").duration(), general) }
	longest := max(timeout("install"), timeout("upgrade"))
	for _, action := range []string{"test", "rollback", "uninstall"} {
		longest = max(longest, spec.get(action, "timeout").duration())
	}
	if longest != timeout("install") || longest != timeout("upgrade") {
		spec.get("timeout").warn("a release has one timeout for all actions, and gets the longest")
	}
	r.putTimeout(longest)
}

// written returns the first of the nodes that the source has.
func written(first, second node) node {
	if first.exists() {
		return first
	}
	return second
}

func fluxRemediation(r *release, spec node) {
	install, upgrade := fluxRemedy(spec.get("install")), fluxRemedy(spec.get("upgrade"))
	retries := upgrade.get("retries").number(0)
	if retries < 0 {
		upgrade.get("retries").lose("helmflow does not retry without end: set retries to a number, or deploy again")
	}
	if install.get("retries").number(0) != retries {
		written(install.get("retries"), upgrade.get("retries")).lose(oneForBoth)
	}
	r.putNumber("retries", max(retries, 0), 0)
	if install.get("remediateLastFailure").flag(false) {
		r.putText("onInstallFailure", string(api.FailureUninstall))
	}
	remediates := upgrade.get("remediateLastFailure").flag(retries != 0)
	if upgrade.get("strategy").text() == "uninstall" && (remediates || retries != 0) {
		upgrade.get("strategy").lose("helmflow never uninstalls a release after a failed upgrade, which could delete its data: it keeps the failed revision")
	} else if remediates {
		r.putText("onUpgradeFailure", string(api.FailureRollback))
	}
	ignored := spec.get("test", "ignoreFailures")
	for _, setting := range []node{install.get("ignoreTestFailures"), upgrade.get("ignoreTestFailures")} {
		if setting.flag(ignored.flag(false)) && r.text("test") != "" {
			written(setting, ignored).lose("a failed test fails the release: set test: false to run none")
		}
	}
}

// fluxRemedy returns an action's remediation, which the strategy RetryOnFailure turns off.
func fluxRemedy(action node) node {
	remediation := action.get("remediation")
	action.get("strategy").ignore("retryInterval")
	if action.get("strategy", "name").text() == "RetryOnFailure" {
		action.object.conversion.warn("with Flux's strategy RetryOnFailure a failed release is kept as it is; the next deploy tries it again")
		remediation.whole()
		remediation.Node = nil
	}
	return remediation
}

func fluxCRDs(r *release, spec node) {
	install, upgrade := spec.get("install", "crds"), spec.get("upgrade", "crds")
	atInstall := "Create"
	if spec.get("install", "skipCRDs").flag(false) {
		atInstall = "Skip"
	}
	switch cmp.Or(install.text(), atInstall) + " " + cmp.Or(upgrade.text(), "Skip") {
	case "Create Skip", "Create Create":
	case "Skip Skip":
		r.putText("crds", string(api.CRDsSkip))
	case "Create CreateReplace", "CreateReplace CreateReplace":
		r.putText("crds", string(api.CRDsUpdate))
	case "Skip CreateReplace":
		r.putText("crds", string(api.CRDsUpdate))
		fallthrough
	case "Skip Create", "CreateReplace Skip", "CreateReplace Create":
		written(install, upgrade).lose("a release has one policy for CRDs, and gets crds: %s", cmp.Or(r.text("crds"), "create"))
	default:
		written(install, upgrade).fail("expected Skip, Create or CreateReplace, for both install and upgrade")
	}
}

func fluxPostRenderers(r *release, spec node) {
	for _, renderer := range spec.get("postRenderers").items() {
		kustomize, before := renderer.get("kustomize"), r.fields["images"] != nil
		patches := kustomize.get("patches").items()
		for _, patch := range patches {
			r.addPatch(patch.get("patch").patchScalar(), patch.get("target"))
		}
		r.addStructuredPatches(kustomize.get("patchesStrategicMerge"), kustomize.get("patchesJson6902"))
		if before && len(patches) > 0 {
			renderer.warn("its patches now run before the images of earlier post-renderers")
		}
		for _, image := range kustomize.get("images").items() {
			if image.exists() {
				r.add("images", image.whole())
			}
		}
	}
	if common := spec.get("commonMetadata"); !isBlank(common.Node) {
		metadata := fields{}
		metadata.put("labels", common.get("labels").whole())
		metadata.put("annotations", common.get("annotations").whole())
		r.addMetadataPatch(fields{"name": text(".*")}, metadata)
	}
}

func fluxDrift(r *release, detection node) {
	mode, known := map[string]api.DriftMode{"": api.DriftOff, "disabled": api.DriftOff, "warn": api.DriftWarn, "enabled": api.DriftCorrect}[detection.get("mode").text()]
	if !known {
		detection.get("mode").fail("expected enabled, warn or disabled")
	}
	if mode == api.DriftOff {
		detection.whole()
		return
	}
	drift := fields{"mode": text(string(mode))}
	addDriftIgnores(drift, detection.get("ignore"))
	r.put("drift", drift.node())
}

func addDriftIgnores(drift fields, rules node) {
	for _, rule := range rules.items() {
		entry, whole := fields{}, false
		entry.put("target", rule.get("target").whole())
		for _, path := range rule.get("paths").items() {
			entry.add("paths", text(path.text()))
			whole = whole || path.text() == ""
		}
		if whole {
			delete(entry, "paths")
		}
		drift.add("ignore", entry.node())
	}
}

// fluxHealth folds inProgress, which Flux evaluates first, into the other two expressions.
func fluxHealth(r *release, spec node) {
	for _, check := range spec.get("healthCheckExprs").items() {
		target, version := fields{}, check.get("apiVersion").text()
		target.putText("group", version[:max(strings.LastIndex(version, "/"), 0)])
		target.putText("kind", check.get("kind").text())
		entry := fields{"target": target.node()}
		for ours, theirs := range map[string]string{"ready": "current", "failed": "failed"} {
			expression := strings.TrimSpace(check.get(theirs).text())
			if busy := strings.TrimSpace(check.get("inProgress").text()); busy != "" && expression != "" {
				expression = fmt.Sprintf("!(%s) && (%s)", busy, expression)
			}
			entry.putText(ours, expression)
		}
		r.add("health", entry.node())
	}
}
