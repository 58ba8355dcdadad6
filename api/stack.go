package api

// Stack is a set of releases for one cluster, ordered by their Needs.
type Stack struct {
	Name        string `json:"name"`
	Environment string `json:"environment,omitempty"`
	// Cluster selects the workers that run the stack.
	Cluster      string       `json:"cluster,omitempty"`
	Repositories []Repository `json:"repositories,omitempty"`
	Releases     []Release    `json:"releases"`
	// Dependents are releases that the run leaves alone, but that need some of its own, at any remove. A soak
	// watches them. They have no charts or values.
	Dependents []Release `json:"dependents,omitempty"`
	// Unselected are all the releases that the run leaves alone, with only their names and namespaces. What their
	// records hold is masked too.
	Unselected []Release `json:"unselected,omitempty"`
	// Soak follows the last release, and covers all that have not been verified by one yet.
	Soak *Soak `json:"soak,omitempty"`
	// Notify is left with the releases, for commands that have no stack file. Whoever may read Leases sees it, so it
	// must hold no token and no secret URL.
	Notify []Receiver `json:"notify,omitempty"`
}

// Rollout is one stack on several clusters. Each wave starts when the one
// before it has succeeded.
type Rollout struct {
	Waves []Wave `json:"waves"`
	// ApprovalTimeout bounds each wait for approval. Zero means 24 hours.
	ApprovalTimeout Duration `json:"approvalTimeout,omitempty"`
	// MaxFailures is the number of clusters, of all waves, that may fail before OnFailure acts.
	MaxFailures int            `json:"maxFailures,omitempty"`
	OnFailure   RolloutFailure `json:"onFailure,omitempty"`
	// SkipUnchanged lets a wave that has nothing to do go on without its approval.
	SkipUnchanged bool     `json:"skipUnchanged,omitempty"`
	Windows       *Windows `json:"windows,omitempty"`
	// Notify is told of the run.
	Notify []Receiver `json:"notify,omitempty"`
}

// RolloutFailure is what a rollout does when too many clusters have failed.
type RolloutFailure string

// The policies of a rollout. The empty one is RolloutStop.
const (
	// RolloutStop lets the clusters under way finish, and starts no other.
	RolloutStop RolloutFailure = "stop"
	// RolloutPause waits for a person to resume, cancel or roll back.
	RolloutPause RolloutFailure = "pause"
	// RolloutRollbackWave takes back what the run has changed in that wave, and RolloutRollback in all waves, the last first.
	RolloutRollbackWave RolloutFailure = "rollback-wave"
	RolloutRollback     RolloutFailure = "rollback"
)

// Wave is a group of clusters that deploy side by side.
type Wave struct {
	Number int `json:"number"`
	// NeedsApproval holds the wave until the approve signal arrives.
	NeedsApproval bool    `json:"needsApproval,omitempty"`
	Stacks        []Stack `json:"stacks"`
	// MaxParallel bounds the clusters at work. One that only soaks does not count. Zero means all.
	MaxParallel int `json:"maxParallel,omitempty"`
}

// Repository is an HTTP chart repository or an OCI registry path. It serves
// the charts that name it ("corp/postgres") and those whose URL lies under its own.
type Repository struct {
	Name string `json:"name,omitempty"`
	URL  string `json:"url"`
	Access
}

// Access says how to reach a repository. Certificates and keys are PEM.
type Access struct {
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
	// Token is sent as a bearer token.
	Token string `json:"token,omitempty"`
	// Secret is the NAMESPACE/NAME of a Secret in the cluster that holds the
	// credentials. A bare name lies in the release's namespace.
	Secret string `json:"secret,omitempty"`

	CA   []byte `json:"ca,omitempty"`
	Cert []byte `json:"cert,omitempty"`
	Key  []byte `json:"key,omitempty"`

	PlainHTTP             bool `json:"plainHttp,omitempty"`
	InsecureSkipTLSVerify bool `json:"insecureSkipTlsVerify,omitempty"`
	// PassCredentials also sends the credentials to another host that the
	// repository's index names. They never follow a redirect to another host.
	PassCredentials bool `json:"passCredentials,omitempty"`
}
