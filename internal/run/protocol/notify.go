package protocol

import (
	"fmt"
	"time"

	"github.com/helmflow/helmflow/api"
)

// NotifyWorkflowID is the ID of the workflow that delivers a run's notifications.
func NotifyWorkflowID(run string) string { return "notify/" + run }

// Audience is who is told of a run, as a history may know it.
type Audience struct {
	Listeners []Listener `json:"listeners"`
	// Posts are the clusters whose workers can deliver. The first also remembers incidents.
	Posts []Post `json:"posts"`
	// Page is the Web UI's list of workflows, if that lasts.
	Page string `json:"page,omitempty"`
	// Partial says that the run has only a part of its stack, and Covers then has some of those places.
	Partial bool     `json:"partial,omitempty"`
	Covers  []string `json:"covers,omitempty"`
	// About is set unless the run is its stack's deploy or destroy, or a check for drift.
	About *About `json:"about,omitempty"`
}

// Home is the stack that a release belongs to, as a command with no stack file learns it.
type Home struct {
	About
	Receivers []api.Receiver `json:"receivers,omitempty"`
	// Cluster is the name that the environment has for the release's cluster, if that is known.
	Cluster string `json:"cluster,omitempty"`
}

// About names the stack whose releases a run changes, though it is no deploy or destroy of that stack.
type About struct {
	Stack       string `json:"stack,omitempty"`
	Environment string `json:"environment,omitempty"`
	// Commit is the one whose work the run takes back, if it does.
	Commit string `json:"commit,omitempty"`
}

// Listener is a receiver without its address and credentials.
type Listener struct {
	Kind   Kind        `json:"kind"`
	Events []api.Event `json:"events,omitempty"`
	// Line is equal for all runs of a stack and environment that tell the same receiver.
	Line string `json:"line,omitempty"`
	// Owed is the listener that a silent one stands in for, until a command comes that has its receiver.
	Owed *Listener `json:"owed,omitempty"`
}

// Name tells a receiver from the others of its kind, by their order in the stack file.
func (a Audience) Name(receiver int) string {
	kind, place, all := a.Listeners[receiver].Kind, 0, 0
	for i, other := range a.Listeners {
		if other.Kind == kind {
			if all++; i == receiver {
				place = all
			}
		}
	}
	if all == 1 {
		return string(kind)
	}
	return fmt.Sprintf("%s %d", kind, place)
}

// Backlog is what an open Notify workflow has not delivered.
type Backlog struct {
	// Due has the time of the message that is on its way on each line.
	Due  map[string]time.Time `json:"due,omitempty"`
	Lost []string             `json:"lost,omitempty"`
}

// Kind is the service that a receiver speaks.
type Kind string

// The kinds of receiver, by their names in a stack file.
const (
	KindSlack   Kind = "slack"
	KindWebhook Kind = "webhook"
	KindGitHub  Kind = "github"
	KindGitLab  Kind = "gitlab"
)

// SetsStatus reports whether the service gets a status on a commit, and no message.
func (k Kind) SetsStatus() bool { return k == KindGitHub || k == KindGitLab }

// DeliveryTime is how long a message is tried.
const DeliveryTime = 24 * time.Hour

// MaxReceivers bounds those of one run.
const MaxReceivers = 20

// Events are all that there are.
var Events = []api.Event{
	api.EventStarted, api.EventSucceeded, api.EventFailed, api.EventRolledBack, api.EventInterrupted,
	api.EventCancelled, api.EventPaused, api.EventApproval, api.EventOverride, api.EventDrift, api.EventFrozen, api.EventUnfrozen,
}

// KindOf returns a receiver's kind and its endpoint, which is nil unless it has exactly one.
func KindOf(r api.Receiver) (kind Kind, endpoint *api.Endpoint) {
	for k, e := range map[Kind]*api.Endpoint{KindSlack: r.Slack, KindWebhook: r.Webhook, KindGitHub: r.GitHub, KindGitLab: r.GitLab} {
		if e != nil && endpoint != nil {
			return "", nil
		} else if e != nil {
			kind, endpoint = k, e
		}
	}
	return kind, endpoint
}

// Post is a cluster with the receivers, sealed to its workers.
type Post struct {
	Cluster Cluster `json:"cluster"`
	Sealed  []byte  `json:"sealed"`
	// Homes are the namespaces in which an incident may be noted.
	Homes []string `json:"homes,omitempty"`
}

// NotifyInput is the input of the Notify workflow.
type NotifyInput struct {
	Version   int           `json:"version,omitempty"`
	Audience  Audience      `json:"audience"`
	Run       Run           `json:"run"`
	Operation api.Operation `json:"operation,omitempty"`
	// First is what there is to tell at the start. The rest comes by NewsSignal.
	First []News `json:"first"`
	// Settled names the messages that have arrived before a restart. Its entries come from Delivery.
	Settled []string `json:"settled,omitempty"`
	// Tracked is set if the last news had been compared with earlier runs' by then, which cannot be done twice.
	Tracked *Tracked `json:"tracked,omitempty"`
}

// News is one thing that has happened.
type News struct {
	Event api.Event `json:"event"`
	At    time.Time `json:"at"`
	// Summary follows the run's title, as in "has failed". Cause has been masked.
	Summary string `json:"summary"`
	Cause   string `json:"cause,omitempty"`
	// Troubles has some of the releases that it is about, or Changed if all is well. More counts the others.
	Troubles []Trouble     `json:"troubles,omitempty"`
	Changed  []Trouble     `json:"changed,omitempty"`
	More     int           `json:"more,omitempty"`
	Approval *api.Approval `json:"approval,omitempty"`
	// Next is the command to run.
	Next string `json:"next,omitempty"`
	// Last says that no news follows. Unsure says that a check for drift has not seen every release.
	Last   bool `json:"last,omitempty"`
	Unsure bool `json:"unsure,omitempty"`
}

// Delivery names one message to one receiver.
func Delivery(messageID string, receiver int) string { return fmt.Sprint(messageID, "/", receiver) }

// MaxTroubles bounds the releases that one message names.
const MaxTroubles = 10

// FewTroubles cuts a list down to that, and counts the rest.
func FewTroubles(all []Trouble) (_ []Trouble, more int) {
	more = max(len(all)-MaxTroubles, 0)
	return all[:len(all)-more], more
}

// Trouble is a release that has not succeeded, or has drifted.
type Trouble struct {
	Cluster string `json:"cluster,omitempty"`
	// Release is empty if the trouble is the whole cluster's.
	Release string `json:"release,omitempty"`
	// State is a phase, or the answer of a check for drift.
	State   string `json:"state"`
	Message string `json:"message,omitempty"`
	// Address names the release to other machines, if they cannot know its run.
	Address string `json:"address,omitempty"`
}

// Place names a release on a cluster as all machines do. Without an environment, a cluster's name is only a kubeconfig's.
func (r Run) Place(cluster, release string) string {
	if r.Environment == "" {
		return release
	}
	return cluster + ":" + release
}

// Incident is a failure or a drift that nothing has mended yet.
type Incident struct {
	// Run is the one that has met it first, at Since.
	Run    string      `json:"run"`
	Since  time.Time   `json:"since"`
	Events []api.Event `json:"events"`
}

// TrackInput is the input of TrackIncident.
type TrackInput struct {
	Call     Call     `json:"job"`
	Audience Audience `json:"audience"`
	News     News     `json:"news"`
	// Told says that the news has since reached people.
	Told bool `json:"told,omitempty"`
}

// Tracked is how the last news of a run stands to earlier runs'.
type Tracked struct {
	// Mends is the incident that it ends, and Repeats the one that it adds nothing to.
	Mends   *Incident `json:"mends,omitempty"`
	Repeats *Incident `json:"repeats,omitempty"`
	// Leaves is one of the same commit that a success has not covered.
	Leaves *Incident `json:"leaves,omitempty"`
}

// Message is news on its way to a receiver.
type Message struct {
	// ID is the same for every try.
	ID        string        `json:"id"`
	Run       Run           `json:"run"`
	Operation api.Operation `json:"operation,omitempty"`
	Link      string        `json:"link,omitempty"`
	// TakesBack is the commit whose work the run has taken back.
	TakesBack string `json:"takesBack,omitempty"`
	News
	Tracked
}

// DeliverInput is the input of Deliver.
type DeliverInput struct {
	Post Post `json:"post"`
	// Receiver is a position in what the post has sealed.
	Receiver int     `json:"receiver"`
	Line     string  `json:"line,omitempty"`
	Message  Message `json:"message"`
	// Others says that another post can try if this one cannot.
	Others bool `json:"others,omitempty"`
}

// NotifyResult has a line for each message that has not arrived.
type NotifyResult struct {
	Delivered int      `json:"delivered"`
	Lost      []string `json:"lost,omitempty"`
}
