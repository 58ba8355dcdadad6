package protocol

import (
	"encoding/json"

	"github.com/helmflow/helmflow/api"
)

// Restart is what a Stack or a Rollout is told of its execution in an earlier format, which it replaces.
type Restart struct {
	// Restarted says that the start of the run has been announced already.
	Restarted bool     `json:"restarted,omitempty"`
	Unread    []Unread `json:"unread,omitempty"`
	// Ended are a Stack's releases that have an outcome, and Resumed those that were under way, by their IDs.
	Ended   []api.ReleaseStatus `json:"ended,omitempty"`
	Resumed map[string]*Resumed `json:"resumed,omitempty"`
}

// Unread is a signal that the new workflow is to take as if it had just come.
type Unread struct {
	Name    string          `json:"name"`
	Payload json.RawMessage `json:"payload,omitempty"`
}

// Resumed is how far a release's workflow had come before a restart. The cluster knows the rest.
type Resumed struct {
	// Lock is what its last attempt was for. It has no goal if there was none.
	Lock    LockStep `json:"lock,omitzero"`
	Retries int      `json:"retries,omitempty"`
	Chart   Chart    `json:"chart,omitzero"`
	// Decision is that attempt's, if it has got its revision, and Previous the last good revision before all attempts.
	Decision *Decision `json:"decision,omitempty"`
	Previous int       `json:"previous,omitempty"`
	// Failed is the last revision that it has closed, for the Failure. Closed says that no attempt has followed.
	// Cancelled says that a cancel had come before that.
	Failed    int        `json:"failed,omitempty"`
	Failure   string     `json:"failure,omitempty"`
	Reason    api.Reason `json:"reason,omitempty"`
	Closed    bool       `json:"closed,omitempty"`
	Cancelled bool       `json:"cancelled,omitempty"`
	Unread    []Unread   `json:"unread,omitempty"`
}
