package protocol

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
)

// RequestLife is how long a request may take to reach its cluster, and its workflow to start. An order has as long for its run.
const RequestLife = 15 * time.Minute

// Request is what a command signs for a cluster that has a policy. It travels sealed, and has exactly one of Input,
// Question, Schedule, Order and Announces.
type Request struct {
	Cluster string    `json:"cluster"`
	Expires time.Time `json:"expires"`
	// Run has the Grant that is asked for, or for an order the one that it adds to.
	Run Run `json:"run"`
	// Workflow is the ID of the one that it serves, or of its schedule.
	Workflow string `json:"workflow,omitempty"`
	// Chunks has the SHA-256 of each piece of the bundle that comes with it.
	Chunks [][]byte `json:"chunks,omitempty"`
	// Recipient is the key that the Admission is sealed to. Only the workers learn it, so only they can answer.
	Recipient string         `json:"recipient"`
	Receivers []api.Receiver `json:"receivers,omitempty"`

	Input *StackInput `json:"input,omitempty"`
	// NeedsApproval and Undoes say what the run's rollout has: an approval before this cluster, and a policy that takes work back.
	NeedsApproval bool `json:"needsApproval,omitempty"`
	Undoes        bool `json:"undoes,omitempty"`
	// AlwaysAsks says that the approval is needed even to change nothing. Wave is the number of the cluster's.
	AlwaysAsks bool `json:"alwaysAsks,omitempty"`
	Wave       int  `json:"wave,omitempty"`
	// Carry asks what QuestionCarry does.
	Carry *Terms `json:"carry,omitempty"`
	// OrderKey is the seed of the key that signs the receipts for the run's orders.
	OrderKey []byte `json:"orderKey,omitempty"`

	Question *InspectInput `json:"question,omitempty"`
	// Of is the grant of the run whose input the question is about, or that a purge follows.
	Of string `json:"of,omitempty"`

	Schedule *DriftInput `json:"schedule,omitempty"`

	Order *api.Order `json:"order,omitempty"`
	// Marks are those of the ClusterPreview that an approver has seen.
	Marks []string `json:"marks,omitempty"`

	Announces bool `json:"announces,omitempty"`
}

// Admission answers a Request.
type Admission struct {
	// Name is the verified one of whoever has signed.
	Name string `json:"name"`
	// Bundle and Work are as in StackInput.
	Bundle string `json:"bundle,omitempty"`
	Work   string `json:"work,omitempty"`
	// Approvers is how many people the policy wants to approve the run.
	Approvers int `json:"approvers,omitempty"`
	// Receipt goes with the order to its run.
	Receipt []byte `json:"receipt,omitempty"`
}

// Leave is what a step knows of its run's grant. It stays within one worker.
type Leave struct {
	// Secret is the grant's own.
	Secret string
	// Release returns one of a run that has no bundle.
	Release func(id string) (api.Release, bool)
}

// OrderReceipt is the key of a payload's metadata that holds the receipt of an order.
const OrderReceipt = "helmflow-receipt"

// NewGrant returns a name for a run's grants, and the key for its orders. The name is the public half.
func NewGrant() (name string, orderKey []byte) {
	public, private, _ := ed25519.GenerateKey(nil) // It reads crypto/rand, which never fails.
	return base64.RawURLEncoding.EncodeToString(public), private.Seed()
}

// Receipt shows a run's workflows that a cluster has admitted an order.
func Receipt(orderKey []byte, order api.Order) []byte {
	text, _ := json.Marshal(order) // It is plain data.
	return append(ed25519.Sign(ed25519.NewKeyFromSeed(orderKey), text), text...)
}

// Admitted returns the order of a receipt, if that is one of this run's and not too old.
func (r Run) Admitted(receipt []byte, now time.Time) (order api.Order, ok bool) {
	public, _ := base64.RawURLEncoding.DecodeString(r.Grant) // The length is checked.
	if len(public) != ed25519.PublicKeySize || len(receipt) < ed25519.SignatureSize {
		return order, false
	}
	signature, text := receipt[:ed25519.SignatureSize], receipt[ed25519.SignatureSize:]
	ok = ed25519.Verify(public, text, signature) && json.Unmarshal(text, &order) == nil
	return order, ok && now.Sub(order.At) < RequestLife
}

// OnlyStops reports whether an order needs no signature.
func OnlyStops(name string) bool {
	return name == api.SignalCancel || name == api.SignalPause || name == api.SignalReject
}

const unverified = "(unverified)"

// Unverified marks a name that is only a claim.
func Unverified(name string) string {
	if name == "" || name == Nobody || strings.HasSuffix(name, unverified) {
		return name
	}
	return name + " " + unverified
}
