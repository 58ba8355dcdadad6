package api

// Target selects rendered objects, as a Kustomize patch target does. Empty
// fields match everything; all but the selectors are regular expressions that
// must match whole.
type Target struct {
	Group              string `json:"group,omitempty"`
	Version            string `json:"version,omitempty"`
	Kind               string `json:"kind,omitempty"`
	Name               string `json:"name,omitempty"`
	Namespace          string `json:"namespace,omitempty"`
	LabelSelector      string `json:"labelSelector,omitempty"`
	AnnotationSelector string `json:"annotationSelector,omitempty"`
}

// Patch is a Kustomize patch, strategic merge or JSON 6902, applied after rendering.
type Patch struct {
	Patch  string  `json:"patch"`
	Target *Target `json:"target,omitempty"`
}

// Image is a Kustomize image replacement, applied after rendering.
type Image struct {
	Name    string `json:"name"`
	NewName string `json:"newName,omitempty"`
	NewTag  string `json:"newTag,omitempty"`
	Digest  string `json:"digest,omitempty"`
}

// Health replaces the built-in readiness check for the objects that it targets.
// Ready and Failed are CEL expressions over the object, which is "self"; its
// metadata, spec and status are also variables of those names.
type Health struct {
	Target Target `json:"target"`
	Ready  string `json:"ready,omitempty"`
	Failed string `json:"failed,omitempty"`
	Ignore bool   `json:"ignore,omitempty"`
}

// Drift says what a deploy does about an unchanged release whose live objects
// differ from its manifest.
type Drift struct {
	Mode   DriftMode     `json:"mode,omitempty"`
	Ignore []DriftIgnore `json:"ignore,omitempty"`
}

// DriftMode is the reaction to drift.
type DriftMode string

// The reactions to drift. The empty mode is DriftOff.
const (
	DriftOff     DriftMode = "off"
	DriftWarn    DriftMode = "warn"
	DriftCorrect DriftMode = "correct"
)

// DriftIgnore exempts fields, named by JSON pointers, from drift. With no
// paths it exempts whole objects.
type DriftIgnore struct {
	Target Target   `json:"target,omitzero"`
	Paths  []string `json:"paths,omitempty"`
}
