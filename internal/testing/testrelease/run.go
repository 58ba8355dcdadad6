package testrelease

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/engine"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/precedence"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

// Step names one step of a run.
type Step string

// The steps.
const (
	AcquireLock   Step = "acquire lock"
	InstallCRDs   Step = "install CRDs"
	RecordPending Step = "record pending"
	RunHook       Step = "run hook"
	Apply         Step = "apply"
	Wait          Step = "wait"
	RecordStatus  Step = "record status"
	DeleteObjects Step = "delete objects"
	Purge         Step = "purge"
	Unlock        Step = "unlock"
)

// stepTime ends a step that hangs, well before the test binary's own timeout.
const stepTime = time.Minute

// Run is one workflow with its worker. All runs of a release share a workflow ID, so none waits for another's Lease.
type Run struct {
	Engine *engine.Engine
	Call   protocol.Call
	Owner  record.Owner
	// Proxy carries this run's requests and no others.
	Proxy *testcluster.Proxy
	// Lock is the input of AcquireLock, but for its Call. Its goal is to deploy, unless the test changes it.
	Lock protocol.LockStep

	// Decision and Revision are the results of AcquireLock and RecordPending.
	Decision protocol.Decision
	Revision protocol.Revision

	release  *Release
	sessions *steps.Sessions
	done     int
}

// NewRun returns a run of the release's present Spec, which has taken no step.
func (r *Release) NewRun() *Run {
	r.t.Helper()
	proxy, err := cluster.NewProxy(nil)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = proxy.Close() })
	connection, err := kube.New(proxy.RESTConfig(), nil)
	require.NoError(r.t, err)

	encoded, err := bundle.Encode(api.Stack{Name: "shop", Releases: []api.Release{r.Spec}})
	require.NoError(r.t, err)
	bundles := bundle.NewDirStore(r.t.TempDir(), []byte("key"))
	stored, err := bundles.Put(r.t.Context(), encoded)
	require.NoError(r.t, err)

	r.runs++
	id := fmt.Sprint("run-", r.runs)
	run := &Run{
		Engine: &engine.Engine{
			Cluster:  func(string) (*kube.Cluster, error) { return connection, nil },
			Driver:   r.driver,
			Bundles:  bundles,
			Charts:   fetch.NewFetcher(fetch.Options{Parser: renderer}),
			Renderer: renderer,
		},
		Call: protocol.Call{
			Release: api.Release{Name: r.Spec.Name, Namespace: r.Spec.Namespace},
			Bundle:  stored.ID,
			Run:     protocol.Run{ID: id, Stack: "shop"},
			Rules:   protocol.Rules{Provisional: r.Spec.Soak != nil},
		},
		Owner:   record.Owner{Token: id, Workflow: r.Spec.ID(), Turn: precedence.Turn{Run: id, Realm: "test", RunStarted: time.Now()}},
		Proxy:   proxy,
		Lock:    protocol.LockStep{Goal: protocol.GoalDeploy},
		release: r,
	}
	run.ChangeWorker()
	return run
}

// ChangeWorker gives the next steps to a worker that remembers nothing of the earlier ones.
func (r *Run) ChangeWorker() { r.sessions = &steps.Sessions{Engine: r.Engine} }

// Steps returns the steps of the run's goal, in order.
func (r *Run) Steps() []Step {
	if r.Lock.Goal == protocol.GoalUninstall {
		return []Step{AcquireLock, RecordPending, RunHook, DeleteObjects, Purge, Unlock}
	}
	return []Step{AcquireLock, InstallCRDs, RecordPending, RunHook, Apply, Wait, RecordStatus, Unlock}
}

// StopBefore takes the steps that come before this one, and fails the test if one fails.
func (r *Run) StopBefore(step Step) {
	r.release.t.Helper()
	r.advance(slices.Index(r.Steps(), step))
}

// Finish takes the steps that StopBefore has left, and fails the test if one fails.
func (r *Run) Finish() {
	r.release.t.Helper()
	r.advance(len(r.Steps()))
}

func (r *Run) advance(end int) {
	r.release.t.Helper()
	for _, step := range r.Steps()[r.done:end] {
		require.NoError(r.release.t, r.Try(step), step)
	}
	r.done = end
}

// Try makes one attempt at a step. It does nothing if a workflow would leave the step out.
func (r *Run) Try(step Step) error {
	if r.Decision.Work == protocol.WorkNone && step != AcquireLock && step != Unlock {
		return nil
	}
	return r.Attempt(func(ctx context.Context, a *steps.Attempt) error { return r.take(ctx, a, step) })
}

// Attempt calls do as a worker calls a step.
func (r *Run) Attempt(do func(context.Context, *steps.Attempt) error) error {
	ctx, cancel := context.WithTimeout(r.release.t.Context(), stepTime)
	defer cancel()
	attempt, err := r.sessions.Begin(ctx, r.Call, r.Owner, ready.Silent)
	if err != nil {
		return err
	}
	err = do(ctx, attempt)
	attempt.End(err)
	return err
}

func (r *Run) take(ctx context.Context, a *steps.Attempt, step Step) (err error) {
	decided := protocol.DecisionStep{Call: r.Call, Chart: r.Decision.Chart, Decision: r.Decision}
	owned := protocol.RevisionStep{Call: r.Call, Revision: r.Revision.Ref}
	switch step {
	case AcquireLock:
		r.Lock.Call = r.Call
		r.Decision, err = steps.AcquireLock(ctx, a, r.Lock)
	case InstallCRDs:
		if r.Decision.NeedsCRDs(api.Policy{}) {
			_, err = steps.InstallCRDs(ctx, a, decided)
		}
	case RecordPending:
		r.Revision, err = steps.RecordPending(ctx, a, decided)
	case RunHook:
		if len(r.Revision.Pre.Hooks) > 0 {
			_, err = steps.RunHook(ctx, a, protocol.HookStep{RevisionStep: owned, Event: r.Revision.Pre.Name})
		}
	case Apply:
		_, err = steps.Apply(ctx, a, protocol.ApplyStep{RevisionStep: owned})
	case Wait:
		_, err = steps.Wait(ctx, a, owned)
	case RecordStatus:
		_, err = steps.RecordStatus(ctx, a, protocol.StatusStep{RevisionStep: owned})
	case DeleteObjects:
		_, err = steps.DeleteObjects(ctx, a, owned)
	case Purge:
		_, err = steps.Purge(ctx, a, owned)
	case Unlock:
		_, err = steps.Unlock(ctx, a, protocol.UnlockStep{Call: r.Call})
	}
	return err
}

// Writes returns the run's writes that the apiserver has accepted, as in "create configmaps/settings".
// It leaves out the changes of Leases, among which are the renewals, and the logs, on which no step depends.
func (r *Run) Writes() []string {
	var writes []string
	for _, request := range r.Proxy.Requests() {
		renews := request.Resource == "leases" && request.Verb != "create" && request.Verb != "delete"
		logs := strings.HasPrefix(request.Name, "helmflow.logs.")
		if request.IsWrite() && request.Code < 300 && !renews && !logs {
			writes = append(writes, request.Verb+" "+request.Resource+"/"+request.Name)
		}
	}
	return writes
}
