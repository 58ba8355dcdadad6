package record

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/precedence"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// markAnnotation holds a Mark. It is an annotation because the Helm CLI
	// hands labels on to later revisions, but wipes annotations when it writes.
	markAnnotation = "helmflow.io/revision"
	markVersion    = 1
)

// Mark is what helmflow notes on a record: enough to resume the revision with
// no workflow history.
type Mark struct {
	Version int   `json:"version"`
	Owner   Owner `json:"owner"`
	Claim   Claim `json:"claim,omitzero"`
	// Verb is what the owner is doing or did.
	Verb protocol.Verb `json:"operation,omitempty"`
	// Digest identifies the input that was rendered. Compare it with SameInput.
	Digest string `json:"digest,omitempty"`
	// ServerSide repeats the payload's apply_method, for those who read only metadata.
	ServerSide bool `json:"serverSide,omitempty"`
	// Made says how that input came about, and Origin who has started the run.
	Made   protocol.Made `json:"made,omitzero"`
	Origin api.Origin    `json:"origin,omitzero"`
	// Run has made the revision, whoever has owned it since.
	Run string `json:"run,omitempty"`
	// Chart and Images are for the ledger, which outlasts the record.
	Chart  string   `json:"chart,omitempty"`
	Images []string `json:"images,omitempty"`
	// Verdicts are only in marks that are older than their ledger, which takes them over.
	Verdicts Verdicts `json:"proof,omitzero"`
	// Orders are those that have led to the revision, or have reached it.
	Orders []api.Order `json:"orders,omitempty"`
	// SecretPaths lead to the values that came from secret sources.
	SecretPaths [][]string `json:"secretPaths,omitempty"`
	// LookedUp names the Secrets that its templates have read, as NAMESPACE/NAME.
	LookedUp []string `json:"lookedUp,omitempty"`
	// Source is the revision that a rollback or a retry copied.
	Source int `json:"source,omitempty"`
	// Undoes says that the rollback takes back a failure, or a whole run.
	Undoes bool `json:"undoes,omitempty"`
	// Automatic says that the run which has failed has made it, and no command of its own.
	Automatic bool `json:"automatic,omitempty"`
	// Recreates says that objects may be replaced to bring it about, and so to take it back.
	Recreates bool `json:"recreates,omitempty"`
	// Outlasting is the earlier revision whose hook still ran when this one was made.
	Outlasting int `json:"outlasting,omitempty"`
	// Description is the one to give the revision when it succeeds.
	Description string `json:"description,omitempty"`

	// Absent lists, by position in the manifest, the objects that did not exist at the start.
	Absent []int `json:"absent,omitempty"`
	// Adopted has the keys of the objects that existed, though no deployed revision had them.
	Adopted []string `json:"adopted,omitempty"`
	// Shipped has the keys of the objects that earlier manifests had, and that the chart now ships in crds/.
	Shipped []string `json:"shipped,omitempty"`
	// Repeats says that the revision is an install that follows a failed one.
	Repeats bool `json:"repeats,omitempty"`
	// Random has, by the key of a hook's object, the paths to the fields that differ from one render to the next.
	Random map[string][][]string `json:"random,omitempty"`
	// Round counts the times that hooks were started anew on this record, as tests are.
	Round int `json:"round,omitempty"`
	// Hooks is keyed by "EVENT/POSITION".
	Hooks map[string]HookRun `json:"hooks,omitempty"`
	Tests Tests              `json:"tests,omitempty"`
	// Reach says how far a failed revision got.
	Reach Reach `json:"reach,omitempty"`
	// Was is the status that an uninstall found.
	Was release.Status `json:"was,omitempty"`
	// Partly says that an earlier uninstall has failed halfway. Was is then what that one found.
	Partly bool `json:"partly,omitempty"`
}

// BeginUninstall notes the status that an uninstall finds.
func (m *Mark) BeginUninstall(found release.Status) {
	m.Partly = found == release.StatusFailed && m.Verb == protocol.VerbUninstall && m.Was != ""
	if !m.Partly {
		m.Was = found
	}
	m.Verb = protocol.VerbUninstall
}

// Verdicts are what soaks have found of a revision. Together is equal for those that were rejected as a set.
type Verdicts struct {
	protocol.Proof
	Together string `json:"together,omitempty"`
	// Due says that it was made to be soaked.
	Due bool `json:"due,omitempty"`
}

// Awaited reports whether a soak has yet to give its verdict.
func (v Verdicts) Awaited() bool { return v.Due && v.Proof == protocol.Proof{} }

// maxOrders bounds a mark's. The first are kept, as they say why the revision was made, and so is the last.
const maxOrders = 10

// With returns the mark with those of the orders that it lacks. Who has let a change through has not asked for its undoing.
func (m Mark) With(orders []api.Order) Mark {
	for _, order := range orders {
		if m.Undoes && (order.Name == api.SignalApprove || order.Name == api.OrderOverride) {
			continue
		}
		if !slices.ContainsFunc(m.Orders, func(o api.Order) bool {
			return o.Name == order.Name && o.Signal == order.Signal && o.At.Equal(order.At)
		}) {
			m.Orders = append(slices.Clip(m.Orders[:min(len(m.Orders), maxOrders-1)]), order)
		}
	}
	return m
}

// Stackless reports whether no stack has rendered the revision. An older mark shows that only until a stack has had it.
func (m Mark) Stackless() bool { return m.Made.Stackless || m.Made.Overridden && m.Claim.Stack == "" }

// Ordered is what the orders add to the revision's description, where Helm shows it.
func (m Mark) Ordered() string {
	var words []string
	for _, order := range m.Orders {
		if text := protocol.InDescription(order); text != "" && !slices.Contains(words, text) {
			words = append(words, text)
		}
	}
	if words == nil {
		return ""
	}
	return " (" + strings.Join(words, "; ") + ")"
}

// Owner is one workflow execution, as the holder of a Lease or a record.
type Owner struct {
	Token string `json:"token"`
	// Workflow is its ID within the realm of its run.
	Workflow string `json:"workflow,omitempty"`
	precedence.Turn
}

// Claim names the stack that a release belongs to.
type Claim struct {
	Stack       string `json:"stack,omitempty"`
	Environment string `json:"environment,omitempty"`
	// Cluster is the environment's entry. Several may stand for one real cluster.
	Cluster string   `json:"cluster,omitempty"`
	Needs   []string `json:"needs,omitempty"`
	// Namespace is the release's own, where its records lie in another.
	Namespace string `json:"namespace,omitempty"`
}

// String names the stack for people.
func (c Claim) String() string {
	if c.Environment == "" {
		return c.Stack
	}
	return c.Stack + " (environment " + c.Environment + ")"
}

// HookRun is the progress of one hook.
type HookRun struct {
	// UIDs are those of the hook's objects, once they have been created.
	UIDs      []string          `json:"uids,omitempty"`
	Phase     release.HookPhase `json:"phase"`
	Started   time.Time         `json:"started,omitzero"`
	Completed time.Time         `json:"completed,omitzero"`
}

// Tests is the state of a revision's chart tests. Empty means never asked for.
type Tests string

// The states of tests.
const (
	// TestsDue are part of the install or upgrade, and have not ended.
	TestsDue Tests = "due"
	// TestsAgain are being run on a revision that was finished before.
	TestsAgain Tests = "again"
	// TestsPassed is also the state of a chart that has no tests.
	TestsPassed Tests = "passed"
	TestsFailed Tests = "failed"
)

// Open reports whether the tests have been asked for and have not ended.
func (t Tests) Open() bool { return t == TestsDue || t == TestsAgain }

// Reach is how much of a failed revision's manifest was applied. Empty means
// that some of it may have been.
type Reach string

// The known reaches.
const (
	ReachNothing Reach = "nothing"
	ReachAll     Reach = "all"
)

// parseMark returns nil for a record that is not ours, or is marked in a
// format that this version cannot read: both are treated as another tool's.
func parseMark(annotations map[string]string) *Mark {
	var stored storedMark
	if json.Unmarshal([]byte(annotations[markAnnotation]), &stored) != nil || stored.Version != markVersion {
		return nil
	}
	stored.Digest = WithShape(stored.Digest, stored.Shape)
	return &stored.Mark
}

// storedMark keeps a digest's parts apart, so that a version which knows only the first finds its input unchanged.
type storedMark struct {
	Mark
	Shape string `json:"shape,omitempty"`
}

func (m Mark) encode() (string, error) {
	m.Version = markVersion
	stored := storedMark{Mark: m}
	stored.Digest, stored.Shape = SplitDigest(m.Digest)
	data, err := json.Marshal(stored)
	return string(data), err
}
