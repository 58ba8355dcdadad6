package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// maxInput leaves room for carried state within Temporal's limit for a payload.
const maxInput = 1800 << 10

// Request is a run to start. Its charts must have been packed.
type Request struct {
	Operation       api.Operation
	Waves           []Wave
	ApprovalTimeout api.Duration
	Concurrency     int
	Redeploy        bool
	Origin          api.Origin
	Asked           api.Signal
}

// Wave is a group of stacks that run side by side.
type Wave struct {
	Number        int
	NeedsApproval bool
	Stacks        []*Stack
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
	for i, wave := range r.Waves {
		if len(wave.Stacks) == 0 || i > 0 && wave.Number <= r.Waves[i-1].Number {
			return Inputf("wave %d: every wave needs a cluster, and a higher number than the one before", wave.Number)
		}
		for _, stack := range wave.Stacks {
			if names[stack.Target.Name] {
				return Inputf("the cluster %s is listed twice", stack.Target.Name)
			}
			names[stack.Target.Name] = true
		}
	}
	if len(names) == 0 {
		return Inputf("the run has no cluster")
	}
	return nil
}

// Start starts a run, or attaches to the stack's newest open run if that was asked to do the same.
func (c *Client) Start(ctx context.Context, request Request) (*Run, error) {
	stacks := request.Stacks()
	if err := request.check(); err != nil {
		return nil, err
	}
	isRollout := len(stacks) > 1 || request.Waves[0].NeedsApproval
	if isRollout && request.Operation == api.OperationDeploy {
		if err := c.Pin(ctx, stacks); err != nil {
			return nil, err
		}
	}
	rollout, err := c.handOver(ctx, request)
	if err != nil {
		return nil, err
	}
	memo := protocol.Memo{Operation: request.Operation, Run: protocol.Run{Stack: stacks[0].Name, Environment: stacks[0].Environment}}
	if !isRollout {
		memo.Cluster, memo.Work = stacks[0].Target, rollout.Waves[0].Stacks[0].Work
	}
	if memo.Input, memo.Bundles, err = fingerprint(rollout); err != nil {
		return nil, err
	}
	if run := c.attach(ctx, memo, stacks); run != nil {
		return run, nil
	}
	memo.Run.ID, memo.Run.Origin, memo.Run.Indexed = newRunID(stacks[0]), request.Origin, c.Indexed(ctx)

	options := startOptions(memo)
	var started client.WorkflowRun
	if memo.Cluster.ID != "" {
		in := rollout.Waves[0].Stacks[0]
		in.Run, options.TaskQueue = memo.Run, in.Cluster.Queue
		started, err = c.Temporal.ExecuteWorkflow(ctx, options, protocol.StackWorkflow, in)
	} else {
		rollout.Run, options.TaskQueue = memo.Run, c.RolloutQueue()
		started, err = c.Temporal.ExecuteWorkflow(ctx, options, protocol.RolloutWorkflow, rollout)
	}
	if err != nil {
		return nil, Unreachablef("start the run in Temporal: %w", err)
	}
	return &Run{ID: memo.Run.ID, client: c, firstRunID: started.GetRunID()}, nil
}

// handOver checks every stack, and then gives each cluster's workers their bundle.
func (c *Client) handOver(ctx context.Context, request Request) (protocol.RolloutInput, error) {
	rollout := protocol.RolloutInput{Version: protocol.Version, Operation: request.Operation, ApprovalTimeout: request.ApprovalTimeout}
	for _, wave := range request.Waves {
		inputs := protocol.Wave{Number: wave.Number, NeedsApproval: wave.NeedsApproval, Unreachable: map[string]string{}}
		for _, stack := range wave.Stacks {
			in, err := stack.input(request.Operation)
			if err != nil {
				return rollout, err
			}
			in.Concurrency, in.Redeploy, in.Asked = request.Concurrency, request.Redeploy, request.Asked
			inputs.Stacks = append(inputs.Stacks, in)
		}
		rollout.Waves = append(rollout.Waves, inputs)
	}
	var mu sync.Mutex
	var running sync.WaitGroup
	var refusals, outages []error
	for w, wave := range request.Waves {
		for i, stack := range wave.Stacks {
			running.Go(func() {
				stored, err := c.put(ctx, stack, request.Operation == api.OperationDeploy)
				if later := w > 0 || wave.NeedsApproval; err == nil && later && stored.Work != "" {
					stored.ID, err = c.carry(ctx, stack, stored.ID)
				}
				mu.Lock()
				defer mu.Unlock()
				in := &rollout.Waves[w].Stacks[i]
				if in.Bundle, in.Work = stored.ID, stored.Work; errors.Is(err, ErrUnreachable) {
					rollout.Waves[w].Unreachable[stack.Target.Name], outages = err.Error(), append(outages, err)
				} else {
					refusals = append(refusals, err)
				}
			})
		}
	}
	running.Wait()
	// One cluster being down does not hold up the others.
	if len(refusals) == 0 {
		return rollout, errors.Join(outages...)
	}
	return rollout, errors.Join(refusals...)
}

// put uploads the stack if it is needed, and otherwise only makes sure of a worker.
func (c *Client) put(ctx context.Context, stack *Stack, needed bool) (none bundle.Stored, _ error) {
	if stack.outage != nil {
		return none, stack.outage
	}
	var encoded []byte
	if needed {
		var err error
		if encoded, err = bundle.Encode(stack.Stack); err != nil {
			return none, Inputf("%w", err)
		}
	}
	return c.Put(ctx, stack.Target, encoded)
}

// carry has the charts fetched into a bundle now, while the passwords and tokens in it still work.
func (c *Client) carry(ctx context.Context, stack *Stack, id string) (string, error) {
	identity, err := bundle.NewIdentity() // An older worker answers as if asked for the status.
	if err != nil {
		return "", err
	}
	page, err := runShort[protocol.InspectPage](ctx, c.Temporal, stack.Target, protocol.InspectWorkflow, []string{id}, stack.inspection(protocol.QuestionCarry, id, identity))
	return cmp.Or(page.Bundle, id), err
}

// fingerprint hashes what a run is asked to do. Values enter only through the bundles' keyed IDs.
func fingerprint(rollout protocol.RolloutInput) (hash string, bundles []string, err error) {
	rollout.Waves = slices.Clone(rollout.Waves)
	for w := range rollout.Waves {
		wave := &rollout.Waves[w]
		wave.Stacks, wave.Unreachable = slices.Clone(wave.Stacks), nil
		for i := range wave.Stacks {
			stack := &wave.Stacks[i]
			if stack.Cluster.Queue, stack.Asked.By, stack.Asked.Reason = "", "", ""; stack.Bundle != "" {
				bundles = append(bundles, stack.Bundle)
			}
			stack.Bundle, stack.Work = cmp.Or(stack.Work, stack.Bundle), ""
		}
	}
	data, err := json.Marshal(rollout)
	if len(data) > maxInput {
		return "", nil, Inputf("the run's releases and their needs take %d KiB, and Temporal takes %d KiB: select fewer, or deploy the clusters one by one", len(data)>>10, maxInput>>10)
	}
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
	options := client.StartWorkflowOptions{
		ID: memo.Run.ID, EnableEagerStart: true, WorkflowExecutionErrorWhenAlreadyStarted: true, Memo: map[string]any{protocol.MemoRun: memo},
		StaticSummary: notInRunID.ReplaceAllString(strings.Join([]string{string(memo.Operation), memo.Run.Stack, memo.Run.Environment}, " "), " "),
	}
	if !memo.Run.Indexed {
		return options
	}
	var attributes []temporal.SearchAttributeUpdate
	for name, value := range map[string]string{
		protocol.AttributeStack: memo.Run.Stack, protocol.AttributeCluster: memo.Cluster.Name, protocol.AttributePhase: string(api.PhaseProgressing),
	} {
		if value != "" {
			attributes = append(attributes, temporal.NewSearchAttributeKeyKeyword(name).ValueSet(value))
		}
	}
	options.TypedSearchAttributes = temporal.NewSearchAttributes(attributes...)
	return options
}
