package protocol

import (
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
)

// PackedVersion is the format of a RolloutInput that lies in Packed.
const PackedVersion = 2

// RolloutInput is the input of the Rollout workflow.
type RolloutInput struct {
	Version         int                `json:"version"`
	Run             Run                `json:"run"`
	Operation       api.Operation      `json:"operation"`
	Waves           []Wave             `json:"waves"`
	ApprovalTimeout api.Duration       `json:"approvalTimeout,omitempty"`
	Selection       api.Selection      `json:"selection,omitzero"`
	MaxFailures     int                `json:"maxFailures,omitempty"`
	OnFailure       api.RolloutFailure `json:"onFailure,omitempty"`
	// Vets says that a cluster may have rejected the input, which must be known before the first wave.
	Vets bool `json:"vets,omitempty"`
	// SkipUnchanged lets a wave with nothing to do go without its approval.
	SkipUnchanged bool `json:"skipUnchanged,omitempty"`
	Restraint
	Audience *Audience `json:"audience,omitempty"`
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
	MaxParallel   int          `json:"maxParallel,omitempty"`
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
	// Soaking names the clusters that only soak.
	Soaking []string `json:"soaking,omitempty"`
	Course  Course   `json:"course,omitzero"`
}

// Course is what failures and people have made of a rollout so far.
type Course struct {
	// Wave is the position of the one under way.
	Wave int `json:"wave,omitempty"`
	// Paused says why no cluster may start. A pause that has followed a failure ends at PausedUntil, and has then Lapsed.
	Paused      string    `json:"paused,omitempty"`
	PausedUntil time.Time `json:"pausedUntil,omitzero"`
	Lapsed      bool      `json:"lapsed,omitempty"`
	// Excused is the number of failed clusters that a person has let pass.
	Excused int `json:"excused,omitempty"`
	// Cause is that of the first failure since then. Rejects and Forebears gather those of the Stacks' results.
	Cause     string   `json:"cause,omitempty"`
	Rejects   bool     `json:"rejects,omitempty"`
	Forebears []string `json:"forebears,omitempty"`
	// Rejection is that of an earlier run, if it has kept this one from shipping anything.
	Rejection string `json:"rejection,omitempty"`
	// Undoes is the policy that has been set off, and Undoing says that all forward work has ended since.
	Undoes  api.RolloutFailure `json:"undoes,omitempty"`
	Undoing bool               `json:"undoing,omitempty"`
	// Short counts the clusters whose undoing has not finished.
	Short int `json:"short,omitempty"`
	// Asking is set while a wave waits for approval, and Verdicts has the last approval or rejection of each wave that has had one.
	Asking   *Asking           `json:"asking,omitempty"`
	Verdicts map[int]api.Order `json:"verdicts,omitempty"`
	// Asked counts the times that the wave has asked, once it has begun. Unshown then has the clusters that it has yet to ask for, and Refusal why it goes no further.
	Asked   int                       `json:"asked,omitempty"`
	Unshown map[string]ClusterPreview `json:"unshown,omitempty"`
	Refusal string                    `json:"refusal,omitempty"`
	// Stuck says that the audience has been told of a pause.
	Stuck bool `json:"stuck,omitempty"`
}

// ClusterNote tells a rollout what one of its Stacks is at.
type ClusterNote struct {
	Cluster string `json:"cluster"`
	Message string `json:"message,omitempty"`
	Paused  bool   `json:"paused,omitempty"`
	Soaking bool   `json:"soaking,omitempty"`
	Held    bool   `json:"held,omitempty"`
	// Unshown asks for a Consent.
	Unshown *ClusterPreview `json:"unshown,omitempty"`
}

// Guarded reports whether the input has anything that GuardedVersion is for.
func (in RolloutInput) Guarded() bool {
	return in.Vets || in.Windows != nil || in.Audience != nil || in.MaxFailures > 0 || in.OnFailure != "" || slices.ContainsFunc(in.Waves, func(w Wave) bool {
		return w.MaxParallel > 0 || slices.ContainsFunc(w.Stacks, func(s StackInput) bool { return s.Soaks })
	})
}
