package importer

import "github.com/helmflow/helmflow/api"

const noLegacyWait = "helmflow has one way to wait, which unlike Helm's legacy strategy also waits for custom resources: a health rule changes that for a kind"

// isForHelm4 notes a setting that its tool has only with Helm 4. The first one warns, if the stack is for Helm 3.
func (n node) isForHelm4() {
	const advice = "is a setting for Helm 4, but the stack gets Helm 3's rendering and defaults: import with --helm-version 4"
	if c := n.object.conversion; c.helm != api.Helm4 && c.first(advice) {
		n.warn(advice)
	}
}

// putMethod carries the values of Helm 4's --server-side and --force-conflicts.
func (r *release) putMethod(serverSide, forceConflicts node) {
	method := api.ServerSide(serverSide.text())
	switch method {
	case "":
	case api.ServerSideTrue, api.ServerSideFalse, api.ServerSideAuto:
		serverSide.isForHelm4()
	default:
		serverSide.fail("expected true, false or auto")
	}
	if forceConflicts.flag(false) {
		forceConflicts.isForHelm4()
		r.putFlag("forceConflicts", true, false)
		if method == "" && r.from.object.conversion.helm != api.Helm4 {
			method = api.ServerSideAuto // The tool's default, without which there is nothing to force.
		}
	}
	r.put("serverSideApply", plain(string(method)))
}
