package api

import (
	"cmp"
	"time"
)

// Policy says how a release is carried out. The fields are those of the stack
// file; a zero field means its default.
type Policy struct {
	// Timeout bounds each hook and the wait for readiness.
	Timeout Duration `json:"timeout,omitempty"`
	// TransientTimeout is how long one step keeps retrying transient faults.
	TransientTimeout Duration `json:"transientTimeout,omitempty"`
	// StaleAfter is the age at which another tool's pending revision counts as dead.
	StaleAfter   Duration `json:"staleAfter,omitempty"`
	PauseTimeout Duration `json:"pauseTimeout,omitempty"`

	Wait        *bool `json:"wait,omitempty"`
	WaitForJobs bool  `json:"waitForJobs,omitempty"`
	Test        bool  `json:"test,omitempty"`

	OnUpgradeFailure OnFailure `json:"onUpgradeFailure,omitempty"`
	OnInstallFailure OnFailure `json:"onInstallFailure,omitempty"`
	// OnImmutableChange is what happens to an object whose change Kubernetes refuses. Empty means ImmutableFail.
	OnImmutableChange OnImmutableChange `json:"onImmutableChange,omitempty"`
	// Retries is the number of new revisions tried after a real failure.
	Retries int `json:"retries,omitempty"`

	CRDs CRDPolicy `json:"crds,omitempty"`
	// MaxHistory is the number of revisions kept. A pointer to 0 keeps all.
	MaxHistory *int `json:"maxHistory,omitempty"`

	CreateNamespace      bool `json:"createNamespace,omitempty"`
	TakeOwnership        bool `json:"takeOwnership,omitempty"`
	ForceReplace         bool `json:"forceReplace,omitempty"`
	CleanupOnFail        bool `json:"cleanupOnFail,omitempty"`
	DisableHooks         bool `json:"disableHooks,omitempty"`
	SkipSchemaValidation bool `json:"skipSchemaValidation,omitempty"`

	// HelmVersion says whose code reads the values and renders, and whose defaults hold.
	HelmVersion     HelmVersion `json:"helmVersion,omitempty"`
	ServerSideApply ServerSide  `json:"serverSideApply,omitempty"`
	// ForceConflicts lets a server-side apply take fields from other managers.
	ForceConflicts bool `json:"forceConflicts,omitempty"`
	// PostRenderHooks lets patches, images and a post-renderer reach hooks too.
	PostRenderHooks *bool `json:"postRenderHooks,omitempty"`
}

// WithDefaults returns the policy with its zero fields set to their defaults.
func (p Policy) WithDefaults() Policy {
	p.Timeout = cmp.Or(p.Timeout, Duration(5*time.Minute))
	p.TransientTimeout = cmp.Or(p.TransientTimeout, Duration(15*time.Minute))
	p.StaleAfter = cmp.Or(p.StaleAfter, Duration(5*time.Minute))
	p.PauseTimeout = cmp.Or(p.PauseTimeout, Duration(24*time.Hour))
	p.Wait = cmp.Or(p.Wait, new(true))
	p.OnUpgradeFailure = cmp.Or(p.OnUpgradeFailure, FailureKeep)
	p.OnInstallFailure = cmp.Or(p.OnInstallFailure, FailureKeep)
	p.CRDs = cmp.Or(p.CRDs, CRDsCreate)
	p.MaxHistory = cmp.Or(p.MaxHistory, new(10))
	if p.HelmVersion == Helm4 {
		p.ServerSideApply, p.PostRenderHooks = cmp.Or(p.ServerSideApply, ServerSideAuto), cmp.Or(p.PostRenderHooks, new(true))
	}
	return p
}

// HelmVersion is a major version of Helm. Zero means Helm3.
type HelmVersion int

// The versions of Helm.
const (
	Helm3 HelmVersion = 3
	Helm4 HelmVersion = 4
)

// ServerSide says whether a release's objects are applied by the apiserver. Empty means
// ServerSideAuto under Helm 4. Under Helm 3 it makes new revisions client-side, but,
// unlike ServerSideFalse, leaves a revision alone that another tool has applied server-side.
type ServerSide string

// The settings of server-side apply.
const (
	ServerSideTrue  ServerSide = "true"
	ServerSideFalse ServerSide = "false"
	// ServerSideAuto is server-side for an install, and else as the last revision was.
	ServerSideAuto ServerSide = "auto"
)

// OnFailure is what happens after an install or an upgrade has failed.
type OnFailure string

// The reactions to a failure. FailureRollback is for upgrades only, and
// FailureUninstall for installs only.
const (
	FailureKeep      OnFailure = "keep"
	FailureRollback  OnFailure = "rollback"
	FailureUninstall OnFailure = "uninstall"
	FailurePause     OnFailure = "pause"
)

// OnImmutableChange is what happens to an object that cannot be changed in place.
type OnImmutableChange string

// The reactions to such a change. What holds data is never recreated.
const (
	ImmutableFail     OnImmutableChange = "fail"
	ImmutableRecreate OnImmutableChange = "recreate"
)

// CRDPolicy is what happens to a chart's crds/ directory. CRDs are never deleted.
type CRDPolicy string

// The policies for CRDs.
const (
	CRDsCreate CRDPolicy = "create"
	CRDsUpdate CRDPolicy = "update"
	CRDsSkip   CRDPolicy = "skip"
)
