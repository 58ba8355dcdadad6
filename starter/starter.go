// Package starter deploys stacks through a shared Temporal, as "helmflow
// deploy" does. It needs no cluster credentials, and links neither a Temporal
// server nor Helm's engine.
package starter

import (
	"context"
	"slices"

	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/access/proof"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/ci"
	"github.com/helmflow/helmflow/internal/run/control"
	"golang.org/x/crypto/ssh"
)

// Errors wrap one of these where it applies. A release that fails is no error: it is in the status.
var (
	// ErrInput means that the request was refused and nothing was touched.
	ErrInput = control.ErrInput
	// ErrUnreachable means that Temporal, a worker or the cluster was out of reach.
	ErrUnreachable = control.ErrUnreachable
	// ErrAccess means that a cluster's policy has refused the request.
	ErrAccess = control.ErrAccess
)

// Client starts and finds runs. It is safe for concurrent use.
type Client struct{ control *control.Client }

// New returns a client on a connection that stays the caller's to close. The
// connection must use Temporal's default data converter, as the workers do.
func New(temporal client.Client) *Client { return &Client{control.NewShared(temporal, 0)} }

// Access says how a client stands to the clusters that have a policy.
type Access struct {
	// Key signs its requests. Without one, Token returns an ID token for a cluster. With neither, the client signs as the
	// command does: with HELMFLOW_IDENTITY, HELMFLOW_ID_TOKEN or a GitHub job's own token.
	Key   ssh.Signer
	Token func(ctx context.Context, cluster string) (string, error)
	// WorkerKeys has, by cluster, the only key to seal to. A token goes to no cluster that has none.
	WorkerKeys map[string]string
}

// WithAccess returns a client on the same connection that signs and seals so.
func (c *Client) WithAccess(access Access) *Client {
	other := New(c.control.Temporal)
	other.control.Access.WorkerKey = func(cluster string) string { return access.WorkerKeys[cluster] }
	if access.Key != nil || access.Token != nil {
		other.control.Access.Signer = func() (proof.Signer, error) { return proof.Signer{Key: access.Key, Token: access.Token}, nil }
	}
	return other
}

// Options adjust a run. The zero value is the default.
type Options struct {
	// Origin is read from the CI system's environment when empty.
	Origin api.Origin
	// Concurrency bounds each cluster's open releases, waiting ones included.
	Concurrency int
	// Redeploy makes a new revision of unchanged releases too.
	Redeploy bool
	// Override is the reason to go through freezes and closed windows. NoWait has those cancel the run, where it would wait.
	Override string
	NoWait   bool
}

// Deploy starts a run for one cluster, or attaches to the stack's newest open
// run if that has the same input. Charts and values reach the workers sealed.
func (c *Client) Deploy(ctx context.Context, stack api.Stack, options Options) (*Run, error) {
	return c.Rollout(ctx, api.Rollout{Waves: []api.Wave{{Stacks: []api.Stack{stack}}}}, options)
}

// Rollout is Deploy for several clusters, wave after wave. Each remote chart is resolved once for all.
// A cluster that is slow to answer holds up the return for up to a minute, but not the other clusters.
func (c *Client) Rollout(ctx context.Context, rollout api.Rollout, options Options) (*Run, error) {
	request := control.Request{
		Operation: api.OperationDeploy, Settings: rollout,
		Origin: options.Origin, Concurrency: options.Concurrency, Redeploy: options.Redeploy,
	}
	if request.Origin == (api.Origin{}) {
		request.Origin = ci.Origin()
	}
	request.NoWait, request.Receivers = options.NoWait, rollout.Notify
	request.OverrideFor(options.Override)
	for _, wave := range rollout.Waves {
		prepared := control.Wave{Number: wave.Number, NeedsApproval: wave.NeedsApproval, MaxParallel: wave.MaxParallel}
		for _, stack := range wave.Stacks {
			cluster, err := c.control.Cluster(stack.Cluster, "")
			if err != nil {
				return nil, err
			}
			stack.Releases, stack.Repositories = slices.Clone(stack.Releases), slices.Clone(stack.Repositories)
			if err := pack.Prepare(ctx, &stack); err != nil {
				return nil, control.Inputf("%w", err)
			}
			prepared.Stacks = append(prepared.Stacks, &control.Stack{Stack: stack, Target: cluster})
		}
		request.Waves = append(request.Waves, prepared)
	}
	run, err := c.control.Start(ctx, request)
	if err == nil {
		run.AwaitHandOver()
	}
	return wrap(run, err)
}

// Run finds a run by its ID.
func (c *Client) Run(ctx context.Context, id string) (*Run, error) {
	return wrap(c.control.Run(ctx, id))
}

func wrap(run *control.Run, err error) (*Run, error) {
	if err != nil {
		return nil, err
	}
	return &Run{run}, nil
}

// Run is a handle on a run, which goes on whatever happens to the handle.
type Run struct{ run *control.Run }

// ID is the run's ID, which is also that of its workflow.
func (r *Run) ID() string { return r.run.ID }

// Attached reports whether the run was already open.
func (r *Run) Attached() bool { return r.run.Attached }

// Status returns where the run stands now.
func (r *Run) Status(ctx context.Context) (api.RunStatus, error) { return r.run.Status(ctx) }

// Follow waits for the run's end and returns its final status. Meanwhile it
// calls update, which may be nil, whenever the status has changed.
func (r *Run) Follow(ctx context.Context, update func(api.RunStatus)) (api.RunStatus, error) {
	return r.run.Follow(ctx, func(status api.RunStatus) bool {
		if update != nil {
			update(status)
		}
		return true
	})
}

// Signal sends one of the signals of package api.
func (r *Run) Signal(ctx context.Context, name string, signal api.Signal) error {
	return r.run.Signal(ctx, name, signal)
}
