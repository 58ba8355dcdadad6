// Package engine gets from the references in a history to a release that can be
// worked on. Package steps changes it, and package inspect only looks. None knows of Temporal.
package engine

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/utils/lru"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/chart/render"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/lease"
	"github.com/helmflow/helmflow/internal/release/pods"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/view"
	"github.com/helmflow/helmflow/internal/run/precedence"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Engine holds what all releases share. Its fields must be set before use.
type Engine struct {
	// Cluster returns the connection for a kubeconfig's context.
	Cluster  func(name string) (*kube.Cluster, error)
	Driver   record.Driver
	Bundles  bundle.Store
	Charts   *fetch.Fetcher
	Renderer *render.Pool
	// Secret returns what only the cluster's workers know.
	Secret func(context.Context) (string, error)
	// RunsPrograms allows executable post-renderers.
	RunsPrograms bool

	// mu guards runs, which has what is known of the last ones on each cluster.
	mu   sync.Mutex
	runs *lru.Cache
}

// rememberedRuns is how many runs a worker keeps in mind. It can read any other's again.
const rememberedRuns = 256

// Release is the release that a step's input names, with all that its bundle says.
type Release struct {
	// Spec has its defaults filled in.
	Spec    api.Release
	Cluster *kube.Cluster
	// Stack is the bundle's, if there is one.
	Stack api.Stack

	engine *Engine
	call   protocol.Call
}

// Find returns the release that a step's input names, if this worker may touch it.
func (e *Engine) Find(ctx context.Context, call protocol.Call) (r *Release, err error) {
	r = &Release{Spec: call.Release, engine: e, call: call}
	if call.Bundle != "" {
		b, err := e.Bundles.Load(ctx, call.Bundle)
		if err != nil {
			return nil, err
		}
		if spec, ok := b.Release(call.Release.ID()); ok {
			r.Spec = spec
		} else if !call.Unselected {
			return nil, fault.Permanentf("the run's bundle has no release %s", call.Release.ID())
		}
		r.Stack = b.Stack
	} else if listed := call.Leave.Release; listed != nil {
		var found bool
		if r.Spec, found = listed(call.Release.ID()); !found {
			return nil, fault.Refusedf("the run's request has no release %.200q", call.Release.ID())
		}
	}
	if err := cmp.Or(r.Spec.Validate(), r.Stack.Soak.Validate()); err != nil {
		return nil, fault.Permanentf("%w", err)
	}
	r.Spec.Policy = r.Spec.WithDefaults()
	if r.Cluster, err = e.Cluster(call.Context); err != nil {
		return nil, err
	}
	if err := cmp.Or(r.Cluster.Admit(r.Spec.Namespace), r.Cluster.Admit(r.Spec.RecordNamespace())); err != nil {
		return nil, fault.Barredf(fault.CauseWorker, "%w", err) // Another worker may be allowed to.
	}
	return r, nil
}

// Memory is what is worth keeping from one step of a release to the next. It only saves requests.
type Memory struct {
	Store     *record.Store
	Lock      *lease.Lock
	Discovery *draft.Discovery
	secrets   *view.Secrets
	pods      *pods.Reader
}

// NewMemory returns an empty one. The owner's Lease outlives it by leaseDuration.
func (r *Release) NewMemory(owner record.Owner, leaseDuration time.Duration) *Memory {
	since := time.Now()
	if len(r.Spec.Needs) == 0 {
		since = since.Add(-time.Duration(r.call.RunAge)) // All such releases share one discovery.
	}
	namespace, secrets := r.Spec.RecordNamespace(), r.Run().secrets
	return &Memory{
		secrets: &view.Secrets{Run: secrets}, pods: &pods.Reader{Cluster: r.Cluster, Learn: secrets.LearnOf},
		Store: record.NewStore(r.Cluster, r.engine.Driver, namespace, r.Spec.Name), Discovery: draft.NewDiscovery(since),
		Lock: lease.New(r.Cluster, namespace, r.Spec.Name, owner, leaseDuration),
	}
}

// RunMemory is what the releases of one run share on one worker. It only saves work.
type RunMemory struct {
	secrets *view.RunSecrets
	// Manifests is for whoever holds its lock.
	Manifests Manifests
}

// Manifests is what a run's releases are to have, as far as that has been asked.
type Manifests struct {
	sync.Mutex
	// Changing has those releases that the run changes, or may. It is nil before.
	Changing []string
	// Contents are by release. Unrendered has when one could last not be rendered.
	Contents   map[string]*Contents
	Unrendered map[string]time.Time
}

// Contents are a release's objects.
type Contents struct {
	Manifest map[kube.Key]bool
	// Besides has the keys of its lasting hooks and of its crds/, and Users its objects that may need a claim.
	Besides map[string]bool
	Users   []kube.Object
}

// Run returns the memory of the release's run.
func (r *Release) Run() *RunMemory {
	e, stack, key := r.engine, r.Stack, [3]string{r.call.Run.ID + r.call.Run.StartedAt.String() + r.call.Leave.Secret, r.call.Context, r.call.Bundle}
	if r.call.Bundle == "" {
		stack.Releases, key[2] = []api.Release{r.Spec}, r.Spec.ID()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.runs == nil {
		e.runs = lru.New(rememberedRuns)
	}
	if known, found := e.runs.Get(key); found {
		return known.(*RunMemory)
	}
	memory := &RunMemory{secrets: &view.RunSecrets{Cluster: r.Cluster, Driver: e.Driver, Charts: e.Charts, Stack: stack}}
	e.runs.Add(key, memory)
	return memory
}

// Drafter returns the means to read and render the release. wait is told what it waits for.
func (r *Release) Drafter(m *Memory, turn precedence.Turn, wait ready.Wait) *draft.Drafter {
	v := &view.View{
		Cluster: r.Cluster, Spec: r.Spec, Records: m.Store, Ledgers: m.Lock, Secrets: m.secrets, Pods: m.pods, WaveSoak: r.Stack.Soak,
		Run: r.call.Run, Rules: r.call.Rules, Turn: turn, Now: time.Now, Entry: r.call.Cluster,
		Receivers: r.Stack.Notify, Address: protocol.Cluster{Name: r.call.Cluster, Context: r.call.Context}.Address(r.Spec),
	}
	return &draft.Drafter{
		Source:   draft.Source{View: v, Repositories: r.Stack.Repositories, Charts: r.engine.Charts, RunsPrograms: r.engine.RunsPrograms, Slow: wait.Slow},
		Renderer: r.engine.Renderer, Discovery: m.Discovery, Report: wait.Report,
	}
}

// Pass stands for one release's change from a revision to an input. It confirms no guess at the input's values.
func Pass(secret, release string, from int, digest string) string {
	return bundle.ID([]byte(secret), fmt.Append(nil, release, " ", from, " ", digest))[:12]
}
