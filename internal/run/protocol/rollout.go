package protocol

import (
	"time"

	"github.com/helmflow/helmflow/api"
)

// PackedVersion is the format of a RolloutInput that lies in Packed.
const PackedVersion = 2

// RolloutInput is the input of the Rollout workflow.
type RolloutInput struct {
	Version         int           `json:"version"`
	Run             Run           `json:"run"`
	Operation       api.Operation `json:"operation"`
	Waves           []Wave        `json:"waves"`
	ApprovalTimeout api.Duration  `json:"approvalTimeout,omitempty"`
	Selection       api.Selection `json:"selection,omitzero"`
	// Carried is the state of the execution before this one.
	Carried *RolloutState `json:"carried,omitempty"`
	// Packed holds the whole input, compressed, where that is too large for a payload. Clusters mostly
	// repeat each other's lists of releases, so each adds little more than its name and its bundle's.
	Packed []byte `json:"packed,omitempty"`
}

// Wave is a group of stacks that run side by side.
type Wave struct {
	Number        int          `json:"number"`
	NeedsApproval bool         `json:"needsApproval,omitempty"`
	Stacks        []StackInput `json:"stacks"`
	// Unreachable says, by cluster, why the starter could not hand a stack over.
	Unreachable map[string]string `json:"unreachable,omitempty"`
	// Late lists those of them that the starter still tries, and will send a HandOver for.
	Late []string `json:"late,omitempty"`
}

// HandOver is what has come of a late cluster's upload.
type HandOver struct {
	Cluster string `json:"cluster"`
	// Bundle and Work are as in StackInput, unless the starter has given up and says why.
	Bundle string  `json:"bundle,omitempty"`
	Work   string  `json:"work,omitempty"`
	GaveUp *string `json:"gaveUp,omitempty"`
}

// RolloutState is a Rollout's progress.
type RolloutState struct {
	// Clusters is in the order of the waves. Those that are progressing have an open Stack.
	Clusters []api.ClusterStatus `json:"clusters"`
	Cancel   *api.Signal         `json:"cancel,omitempty"`
	// Approved says of each wave, by position, whether it may go on. ApproveBy ends the wait of the one that may not.
	Approved   []bool    `json:"approved"`
	ApprovedAt time.Time `json:"approvedAt,omitzero"`
	ApproveBy  time.Time `json:"approveBy,omitzero"`
	News       string    `json:"news,omitempty"`
	// LateBundles are those that have come by HandOver.
	LateBundles []string `json:"lateBundles,omitempty"`
}
