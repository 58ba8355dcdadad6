package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/plaintext"
	"github.com/helmflow/helmflow/internal/run/hold"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/packing"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// maxInput and maxPacked leave room for carried state within Temporal's limit for a payload. JSON makes packed bytes a third larger.
	maxInput, maxPacked = 1800 << 10, 1000 << 10
	// maxClusters lets the statuses of all fit one payload.
	maxClusters = 2500
)

// Request is a run to start. Its charts must have been packed.
type Request struct {
	Operation api.Operation
	// Settings are those of a rollout. Waves and Notify stand in for its waves and receivers.
	Settings    api.Rollout
	Waves       []Wave
	Concurrency int
	Redeploy    bool
	Origin      api.Origin
	Asked       api.Signal
	Selection   api.Selection
	protocol.Restraint
	Notify
}

// Wave is a group of stacks that run side by side.
type Wave struct {
	Number        int
	NeedsApproval bool
	MaxParallel   int
	Stacks        []*Stack
	// approvers is how many people a cluster's policy wants.
	approvers int
}

// OverrideFor lets the run go through freezes and windows, in the name of its origin, unless the reason is empty.
func (r *Request) OverrideFor(reason string) {
	if reason != "" {
		r.Override = &api.Signal{By: Words(r.Origin.Actor), Reason: Words(reason)}
	}
}

// Words returns a name or a reason as it goes on record, where Helm and others print it as it is.
func Words(text string) string { return protocol.Brief(plaintext.Clean(text)) }

func (r *Request) tidyWords() {
	r.Origin.Verified = false
	for _, text := range []*string{&r.Origin.Actor, &r.Origin.Reason, &r.Origin.Commit, &r.Asked.By, &r.Asked.Reason} {
		*text = Words(*text)
	}
}

// Stacks returns the stacks of all waves.
func (r Request) Stacks() (stacks []*Stack) {
	for _, wave := range r.Waves {
		stacks = append(stacks, wave.Stacks...)
	}
	return stacks
}

func (r Request) check() error {
	names := map[string]bool{}
	policies := []api.RolloutFailure{"", api.RolloutStop, api.RolloutPause, api.RolloutRollbackWave, api.RolloutRollback}
	if !slices.Contains(policies, r.Settings.OnFailure) || r.Settings.MaxFailures < 0 || slices.ContainsFunc(r.Waves, func(w Wave) bool { return w.MaxParallel < 0 }) {
		return Inputf("onFailure must be one of %q, and maxFailures and maxParallel cannot be negative", policies[1:])
	}
	if _, err := hold.Read(r.Settings.Windows); err != nil {
		return Inputf("windows: %w", err)
	}
	for i, wave := range r.Waves {
		if len(wave.Stacks) == 0 || i > 0 && wave.Number <= r.Waves[i-1].Number {
			return Inputf("wave %d: every wave needs a cluster, and a higher number than the one before", wave.Number)
		}
		for _, stack := range wave.Stacks {
			if names[stack.Target.Name] {
				return Inputf("the cluster %s is listed twice", stack.Target.Name)
			}
			if err := stack.Soak.Validate(); err != nil {
				return Inputf("the cluster %s: %w", stack.Target.Name, err)
			}
			names[stack.Target.Name] = true
		}
	}
	if len(names) == 0 {
		return Inputf("the run has no cluster")
	}
	if len(names) > maxClusters {
		return Inputf("the run has %d clusters, and may have %d: deploy them as several environments", len(names), maxClusters)
	}
	return nil
}

// maxListedBundles keeps a memo far below the 64 KiB that MySQL lists.
const maxListedBundles = 100

// Start starts a run, or attaches to the stack's newest open run if that was asked to do the same.
func (c *Client) Start(ctx context.Context, request Request) (*Run, error) {
	stacks := request.Stacks()
	if err := request.check(); err != nil {
		return nil, err
	}
	request.tidyWords()
	rollout, deliveries, err := inputs(request)
	if err == nil {
		err = checkSize(rollout)
	}
	if err != nil {
		return nil, err
	}
	c.reach(ctx, stacks)
	isRollout := len(stacks) > 1 || request.Waves[0].NeedsApproval || rollout.OnFailure != "" || rollout.Waves[0].Stacks[0].Soaks
	if isRollout && request.Operation == api.OperationDeploy {
		if err := c.Pin(ctx, stacks); err != nil {
			return nil, err
		}
	}
	run := protocol.Run{ID: newRunID(stacks[0]), Stack: stacks[0].Name, Environment: stacks[0].Environment, Origin: request.Origin}
	grant, orderKey := protocol.NewGrant()
	for _, d := range deliveries {
		d.request.Run, d.request.Workflow, d.request.OrderKey = run, run.ID, orderKey
		d.request.Run.Grant = grant
	}
	late, err := c.handOver(ctx, deliveries)
	if err != nil {
		return nil, err
	}
	if request.takeDemands(deliveries) {
		return c.Start(ctx, request)
	}
	for _, d := range deliveries {
		if name := d.admission.Name; name != "" && !run.Guarded {
			run.Guarded, run.Origin.Actor, run.Origin.Verified = true, name, true
			signWith(&rollout, name)
		}
	}
	if run.Guarded || len(late) > 0 {
		run.Grant = grant
	}
	memo := protocol.Memo{Version: protocol.Version, Operation: request.Operation, Run: run}
	if request.About != nil {
		memo.About = *request.About
	}
	if !isRollout {
		memo.Cluster, memo.Work = stacks[0].Target, rollout.Waves[0].Stacks[0].Work
	}
	if memo.Input, memo.Bundles, err = fingerprint(rollout); err != nil {
		return nil, err
	}
	if len(memo.Bundles) > maxListedBundles {
		memo.Work, memo.Bundles = memo.Input, nil
	}
	if len(late) > 0 {
		memo.Input = rand.Text() // What the late clusters are to get is not in it.
	} else if open := c.attach(ctx, memo, stacks); open != nil {
		return open, nil
	}
	memo.Run.Indexed, memo.Run.IndexedMore = c.Indexed(ctx)

	if err := c.address(ctx, rollout.Audience, request.Notify, memo.Run, stacks); err != nil {
		return nil, err
	}
	options := startOptions(memo)
	options.StaticDetails = request.details(memo)
	rollout.Run, options.TaskQueue = memo.Run, c.RolloutQueue()
	kind := protocol.RolloutWorkflow
	var input json.RawMessage
	if isRollout {
		input, err = packing.Pack(rollout)
	} else {
		in := rollout.Waves[0].Stacks[0]
		in.Run, in.Selection, in.Audience = memo.Run, rollout.Selection, rollout.Audience
		in.Restraint, in.Windows = rollout.Restraint, rollout.Windows
		kind, options.TaskQueue = protocol.StackWorkflow, in.Cluster.Queue
		input, err = packing.Pack(in)
	}
	if err != nil {
		return nil, err
	}
	started, err := c.Temporal.ExecuteWorkflow(ctx, options, kind, input)
	if err != nil {
		return nil, Unreachablef("start the run in Temporal: %w", err)
	}
	handle := &Run{ID: run.ID, client: c, firstRunID: started.GetRunID(), grant: run.Grant}
	for _, d := range late {
		handle.handingOver.Go(func() { handle.handOverLate(ctx, *d) })
	}
	return handle, nil
}

// takeDemands gives the waves the approvals that their clusters' policies have asked for, and reports whether any lacked them.
func (r *Request) takeDemands(deliveries []*delivery) (changed bool) {
	r.Waves = slices.Clone(r.Waves)
	for _, d := range deliveries {
		wave := &r.Waves[slices.IndexFunc(r.Waves, func(w Wave) bool { return w.Number == d.wave.Number })]
		if d.admission.Approvers > wave.approvers {
			wave.NeedsApproval, wave.approvers, r.Settings.SkipUnchanged, changed = true, d.admission.Approvers, false, true
		}
	}
	return changed
}

// signWith puts a verified name wherever a run's input has a claim.
func signWith(rollout *protocol.RolloutInput, name string) {
	if rollout.Override != nil {
		rollout.Override = &api.Signal{By: name, Reason: rollout.Override.Reason}
	}
	for _, wave := range rollout.Waves {
		for i := range wave.Stacks {
			if asked := &wave.Stacks[i].Asked; asked.By != "" {
				asked.By = name
			}
		}
	}
}

// checkSize says which limit a run is beyond, if any.
func checkSize(rollout protocol.RolloutInput) error {
	size := 0
	for _, wave := range rollout.Waves {
		for _, stack := range wave.Stacks {
			data, _ := json.Marshal(stack) // Packing reports the error.
			if len(data) > maxInput {
				const refusal = "the releases of the cluster %s and their needs take %d KiB, and Temporal takes %d KiB: select fewer"
				return Inputf(refusal, stack.Cluster.Name, len(data)>>10, maxInput>>10)
			}
			size += len(data)
		}
	}
	const wayOut = "select fewer, or deploy the clusters as several environments"
	if size > packing.MaxUnpacked {
		return Inputf("the run's releases and their needs take %d MiB, and may take %d MiB: %s", size>>20, packing.MaxUnpacked>>20, wayOut)
	}
	input, err := packing.Pack(rollout)
	if packed := len(input) * 3 / 4; packed > maxPacked {
		return Inputf("the run's releases and their needs take %d KiB when compressed, and may take %d KiB: %s", packed>>10, maxPacked>>10, wayOut)
	}
	return err
}

// fingerprint hashes what a run is asked to do. Values enter only through the bundles' keyed IDs.
func fingerprint(rollout protocol.RolloutInput) (hash string, bundles []string, err error) {
	rollout.Waves, rollout.Selection = slices.Clone(rollout.Waves), api.Selection{}
	if rollout.Override != nil {
		rollout.Override = &api.Signal{}
	}
	for w := range rollout.Waves {
		wave := &rollout.Waves[w]
		wave.Stacks, wave.Unreachable = slices.Clone(wave.Stacks), nil
		for i := range wave.Stacks {
			stack := &wave.Stacks[i]
			if stack.Cluster.Queue, stack.Cluster.Login, stack.Asked.By, stack.Asked.Reason = "", "", "", ""; stack.Bundle != "" {
				bundles = append(bundles, stack.Bundle)
			}
			stack.Bundle, stack.Work, stack.Besides = cmp.Or(stack.Work, stack.Bundle), "", nil
		}
	}
	data, err := json.Marshal(rollout)
	sum := sha256.Sum256(data)
	return fmt.Sprintf("%x", sum[:16]), bundles, err
}

var notInRunID = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

func newRunID(stack *Stack) string {
	name := stack.Name
	if name == "" && len(stack.Releases) == 1 {
		name = stack.Releases[0].Name
	}
	return fmt.Sprintf("%s-%s-%s", notInRunID.ReplaceAllString(cmp.Or(name, "run"), "-"), time.Now().UTC().Format("0102-150405"), strings.ToLower(rand.Text()[:4]))
}

func startOptions(memo protocol.Memo) client.StartWorkflowOptions {
	summary := strings.Join([]string{string(memo.Operation), memo.Run.Stack, memo.Run.Environment}, " ")
	return client.StartWorkflowOptions{
		ID: memo.Run.ID, EnableEagerStart: true, WorkflowExecutionErrorWhenAlreadyStarted: true,
		Memo: map[string]any{protocol.MemoRun: memo}, TypedSearchAttributes: outcome.Attributes(memo.Run.ID, memo, api.Release{}),
		StaticSummary: notInRunID.ReplaceAllString(summary, " "),
	}
}
