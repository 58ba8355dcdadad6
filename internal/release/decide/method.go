package decide

import "github.com/helmflow/helmflow/api"

// Method is what decides whether a new revision is applied server-side.
type Method struct {
	// Asked is the release's setting, and Replace its forceReplace.
	Asked   api.ServerSide
	Replace bool
	// First says that the release has no revision, and Last that its newest one is server-side.
	First, Last bool
}

// ServerSide is Helm 4's rule, but for Replace. Helm fails there; an apply cannot replace, so that revision is client-side.
func (m Method) ServerSide() bool {
	if m.Asked == api.ServerSideAuto {
		return m.First || m.Last && !m.Replace
	}
	return m.Asked == api.ServerSideTrue
}
