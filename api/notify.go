package api

// Receiver is told of runs. It has one of Slack, Webhook, GitHub and GitLab.
type Receiver struct {
	// Events is all if it is empty.
	Events  []Event   `json:"events,omitempty"`
	Slack   *Endpoint `json:"slack,omitempty"`
	Webhook *Endpoint `json:"webhook,omitempty"`
	GitHub  *Endpoint `json:"github,omitempty"`
	GitLab  *Endpoint `json:"gitlab,omitempty"`
}

// Endpoint is where a receiver's messages go. It reaches the workers sealed.
type Endpoint struct {
	// URL is the webhook's, or the root of GitHub's or GitLab's API.
	URL string `json:"url,omitempty"`
	// Project is GitHub's OWNER/NAME, or GitLab's ID or path.
	Project string `json:"project,omitempty"`
	// Pipeline is the ID of GitLab's pipeline that gets the status. Without it, that is the commit's newest.
	Pipeline string `json:"pipeline,omitempty"`
	// Token is GitHub's or GitLab's, or the key in base64 that signs a webhook's messages.
	Token string `json:"token,omitempty"`
	// Secret is the NAMESPACE/NAME of a Secret in the cluster, whose keys url and token fill in what is empty here.
	Secret string `json:"secret,omitempty"`
}

// Event is what a notification tells of. Later versions may know more.
type Event string

// The events.
const (
	EventStarted     Event = "started"
	EventSucceeded   Event = "succeeded"
	EventFailed      Event = "failed"
	EventRolledBack  Event = "rolled-back"
	EventInterrupted Event = "interrupted"
	// EventCancelled also stands for a run that a newer one has superseded.
	EventCancelled Event = "cancelled"
	EventPaused    Event = "paused"
	EventApproval  Event = "approval"
	EventOverride  Event = "override"
	EventDrift     Event = "drift"
	EventFrozen    Event = "frozen"
	EventUnfrozen  Event = "unfrozen"
)
