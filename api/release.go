package api

import "cmp"

// Release is the wanted state of one Helm release. The zero value of every
// field but Name, Namespace and Chart is its default.
type Release struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	// StorageNamespace holds the release's records, if not Namespace.
	StorageNamespace string `json:"storageNamespace,omitempty"`
	Chart            Chart  `json:"chart,omitzero"`
	// Needs lists the IDs of the releases that must succeed first.
	Needs []string `json:"needs,omitempty"`
	// Requires are releases of other stacks, or of Helm, that must be deployed before this one changes.
	Requires []Requirement `json:"requires,omitempty"`
	// Labels are what selectors match. They are not written to the cluster.
	Labels map[string]string `json:"labels,omitempty"`
	State  State             `json:"state,omitempty"`

	// Values are merged in order; later ones win.
	Values []Values `json:"values,omitempty"`
	// RequiredValues are paths that Values must set, such as "image.tag".
	RequiredValues []string `json:"requiredValues,omitempty"`
	Patches        []Patch  `json:"patches,omitempty"`
	Images         []Image  `json:"images,omitempty"`
	Health         []Health `json:"health,omitempty"`
	Drift          Drift    `json:"drift,omitzero"`
	// Soak must pass before the release counts as deployed.
	Soak *Soak `json:"soak,omitempty"`

	Policy
	Helm HelmOptions `json:"helm,omitzero"`

	Provenance Provenance `json:"provenance,omitzero"`
	// KeptVars names those of its variables that were left to what runs. It is not deployed if one has been given another value since.
	KeptVars []string `json:"keptVars,omitempty"`
	// KeptInstalled says that it was installed when they were read. It is not brought back if it has been uninstalled since.
	KeptInstalled bool `json:"keptInstalled,omitempty"`
}

// Provenance says how a stack file has led to a release. It goes into the release's
// record, for "helmflow list" and for promotion, and changes nothing that is deployed.
type Provenance struct {
	// Vars are the variables that the release uses, and Given names those that came from outside the file.
	Vars  map[string]string `json:"vars,omitempty"`
	Given []string          `json:"given,omitempty"`
	// Overridden says that flags have set some of its values.
	Overridden bool `json:"overridden,omitempty"`
	// Files is the digest of its manifests as they were written, if variables have changed them.
	Files string `json:"files,omitempty"`
	// Sources has digests of what its values come from, by name, if some are encrypted or lie outside the checkout.
	// Of a secret they cover only its name or its ciphertext.
	Sources map[string]string `json:"sources,omitempty"`
}

// ID is the release's NAMESPACE/NAME.
func (r Release) ID() string { return r.Namespace + "/" + r.Name }

// RecordNamespace is the namespace of the release's records and its lock.
func (r Release) RecordNamespace() string { return cmp.Or(r.StorageNamespace, r.Namespace) }

// State says whether a release should exist.
type State string

// The states of a release. The empty state is StatePresent.
const (
	StatePresent State = "present"
	StateIgnored State = "ignored"
	StateAbsent  State = "absent"
)

// Present reports whether the state asks for the release to be deployed.
func (s State) Present() bool { return s == "" || s == StatePresent }

// Chart names a chart by exactly one of Ref, Path and Archive.
type Chart struct {
	// Ref is "repository/name", an oci:// or http(s):// URL, or a name in Repo.
	Ref  string `json:"ref,omitempty"`
	Repo string `json:"repo,omitempty"`
	// Version is a version or a semver range. Empty means the newest.
	Version string `json:"version,omitempty"`
	// Digest pins the "sha256:" digest of the chart's archive.
	Digest string `json:"digest,omitempty"`

	// Path is a chart directory or archive on the starter's disk.
	Path string `json:"path,omitempty"`
	// Archive is a packed chart.
	Archive []byte `json:"archive,omitempty"`
	// UpdateDependencies resolves a local chart's dependencies anew, whatever
	// its Chart.lock says.
	UpdateDependencies bool `json:"updateDependencies,omitempty"`
	// Dependencies are empty, or are all those that the chart lacks in charts/, in the order of its Chart.yaml.
	Dependencies []Dependency `json:"dependencies,omitempty"`

	// Verify checks the chart's provenance against Keyring, which holds
	// OpenPGP public keys. An empty Keyring means the user's default one.
	Verify  bool   `json:"verify,omitempty"`
	Keyring []byte `json:"keyring,omitempty"`
}

// Dependency is a remote chart that another chart is completed with. Version and Digest pin it, as in Chart.
type Dependency struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	Digest  string `json:"digest,omitempty"`
}

// Values is one layer of a release's values. Its content is Data, or the key
// that From names in the cluster. It travels as source text, so that numbers
// keep the types that Helm would give them.
type Values struct {
	// Name says in messages where the layer came from.
	Name   string       `json:"name,omitempty"`
	Format ValuesFormat `json:"format,omitempty"`
	Data   []byte       `json:"data,omitempty"`
	From   *ValuesFrom  `json:"from,omitempty"`
	// TargetPath, in the syntax of --set, stores the content there as one
	// string instead of parsing it.
	TargetPath string `json:"targetPath,omitempty"`
	// Sensitive masks the layer's values in plans. A Secret always is.
	Sensitive bool `json:"sensitive,omitempty"`
}

// ValuesFormat is the syntax of a layer of values.
type ValuesFormat string

// The formats of values: YAML, or the argument of the Helm flag of that name.
const (
	FormatYAML       ValuesFormat = ""
	FormatSet        ValuesFormat = "set"
	FormatSetString  ValuesFormat = "set-string"
	FormatSetJSON    ValuesFormat = "set-json"
	FormatSetLiteral ValuesFormat = "set-literal"
)

// ValuesFrom names a key of one Secret or ConfigMap, as NAMESPACE/NAME or as a
// name in the release's namespace.
type ValuesFrom struct {
	Secret    string `json:"secret,omitempty"`
	ConfigMap string `json:"configMap,omitempty"`
	// Key is values.yaml when empty.
	Key string `json:"key,omitempty"`
	// Optional skips the layer when the object or the key is missing.
	Optional bool `json:"optional,omitempty"`
}

// HelmOptions are the flags of "helm upgrade" that a stack file has no field for.
type HelmOptions struct {
	// UpgradeOnly fails instead of installing a release that does not exist.
	UpgradeOnly bool        `json:"upgradeOnly,omitempty"`
	Reuse       ValuesReuse `json:"reuse,omitempty"`
	Description string      `json:"description,omitempty"`
	// Labels go on the release's record. The value "null" removes one.
	Labels    map[string]string `json:"labels,omitempty"`
	SubNotes  bool              `json:"subNotes,omitempty"`
	EnableDNS bool              `json:"enableDns,omitempty"`
	// PostRenderer is a program and its arguments. Only local mode runs one.
	PostRenderer []string `json:"postRenderer,omitempty"`
}

// ValuesReuse says what an upgrade takes from the deployed revision's values.
type ValuesReuse string

// The rules for earlier values.
const (
	// ReuseNone is --reset-values, and what a stack does.
	ReuseNone ValuesReuse = ""
	// ReuseIfEmpty is Helm's default: keep the old values when none are given.
	ReuseIfEmpty ValuesReuse = "if-empty"
	// ReuseAll is --reuse-values.
	ReuseAll ValuesReuse = "all"
	// ReuseOverrides is --reset-then-reuse-values.
	ReuseOverrides ValuesReuse = "overrides"
)

// Requirement is a release that another waits for.
type Requirement struct {
	// Release is NAMESPACE/NAME, with the namespace of its records.
	Release string `json:"release"`
	// Version is a range that its chart's version must lie in. Empty means any.
	Version string `json:"version,omitempty"`
}
