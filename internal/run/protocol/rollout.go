package protocol

import "github.com/helmflow/helmflow/api"

// RolloutInput is the input of the Rollout workflow.
type RolloutInput struct {
	Version   int           `json:"version"`
	Run       Run           `json:"run"`
	Operation api.Operation `json:"operation"`
	// Rollout has the settings. Waves and Audience stand in for its stacks and receivers, which no history may hold.
	api.Rollout
	Waves     []Wave        `json:"waves"`
	Audience  *Audience     `json:"audience,omitempty"`
	Selection api.Selection `json:"selection,omitzero"`
	Restraint
	Restart
}

// Wave is a group of stacks that run side by side.
type Wave struct {
	Number        int  `json:"number"`
	NeedsApproval bool `json:"needsApproval,omitempty"`
	// Approvers is how many people must give it, where a policy says so.
	Approvers   int          `json:"approvers,omitempty"`
	Stacks      []StackInput `json:"stacks"`
	MaxParallel int          `json:"maxParallel,omitempty"`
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

// Worker is the output of FindWorker.
type Worker struct {
	Version int `json:"version"`
}

// ClusterNote tells a rollout what one of its Stacks is at.
type ClusterNote struct {
	Cluster  string   `json:"cluster"`
	Standing Standing `json:"standing,omitempty"`
	Message  string   `json:"message,omitempty"`
	// Failure is set once the Stack is sure to end at fault, and Rejects if that condemns the input.
	Failure string `json:"failure,omitempty"`
	Rejects bool   `json:"rejects,omitempty"`
	// Culprit is as in Condemnation, and Works says that the Stack has something to change.
	Culprit string `json:"culprit,omitempty"`
	Works   bool   `json:"works,omitempty"`
	// Unshown asks for a Consent, and says nothing else.
	Unshown *ClusterPreview `json:"unshown,omitempty"`
}
