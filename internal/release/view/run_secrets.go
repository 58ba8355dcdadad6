package view

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/pods"
	"github.com/helmflow/helmflow/internal/release/record"
)

// freshPerNamespace is how long a look at a run's records serves, for each request that it takes.
const freshPerNamespace = 100 * time.Millisecond

// RunSecrets is all that the releases of a run's stack, selected or not, hold on one cluster, now and in the revisions
// that they replace. It comes from the bundle and the cluster, so every worker finds the same. It is safe for concurrent use.
type RunSecrets struct {
	Cluster *kube.Cluster
	Driver  record.Driver
	Charts  *fetch.Fetcher
	Stack   api.Stack

	known      redact.Masker
	fromBundle sync.Once
	// learning is held for a look at the cluster. The last one has begun at lookedAt, and has read the revisions in force since back.
	learning       sync.Mutex
	lookedAt, back time.Time
	// read has the UIDs of records, the names of sources, the IDs of releases and the digests of charts that are known.
	read sync.Map
}

func (r *RunSecrets) releases() []api.Release {
	return slices.Concat(r.Stack.Releases, r.Stack.Unselected)
}

func (r *RunSecrets) masker() *redact.Masker {
	r.fromBundle.Do(func() {
		soaks := []*api.Soak{r.Stack.Soak}
		for _, spec := range r.releases() {
			soaks = append(soaks, spec.Soak)
			r.known.Name(spec.Name)
			r.known.Name(spec.Namespace)
			for _, layer := range spec.Values {
				addLayer(&r.known, spec.HelmVersion, layer)
			}
		}
		for _, repository := range r.Stack.Repositories {
			r.known.Tree([]any{repository.Password, repository.Token})
		}
		for _, soak := range soaks {
			for _, check := range cmp.Or(soak, &api.Soak{}).Checks {
				r.known.Tree([]any{check.Access.Password, check.Access.Token})
				objects, _ := kube.Parse(check.Job) // What does not parse is never run.
				for _, object := range objects {
					r.known.Object(object)
				}
				for _, value := range check.Headers {
					r.known.Text(value)
				}
			}
		}
	})
	return &r.known
}

// Learn reads what is new in the run's records and sources. After an error, nothing that a pod has printed may be
// shown. What the run may not read, it does not hold.
func (r *RunSecrets) Learn(ctx context.Context) error { return r.learn(ctx, time.Time{}) }

// learn also reads each revision that has been in force since a time, unless that is zero.
func (r *RunSecrets) learn(ctx context.Context, since time.Time) error {
	asked, namespaces := time.Now(), map[string][]api.Release{}
	for _, spec := range r.releases() {
		namespaces[spec.RecordNamespace()] = append(namespaces[spec.RecordNamespace()], spec)
	}
	r.learning.Lock()
	defer r.learning.Unlock()
	back := cmp.Or(r.back, asked)
	if !since.IsZero() && since.Before(back) {
		back = since
	} else if asked.Sub(r.lookedAt) < time.Duration(len(namespaces))*freshPerNamespace {
		return nil
	}
	began, names := time.Now(), slices.Collect(maps.Keys(namespaces))
	err := kube.Each(len(names), func(i int) error {
		specs := namespaces[names[i]]
		histories, err := record.All(ctx, r.Cluster, r.Driver, names[i])
		if err != nil {
			return ofTheRoad(err)
		}
		maps.DeleteFunc(histories, func(_ string, history record.History) bool { return !r.owns(specs, history) })
		own := slices.Collect(maps.Values(histories))
		return kube.Together(func() error {
			return kube.Each(len(own), func(j int) error { return r.readRecords(ctx, own[j], back) })
		}, func() error {
			return kube.Each(len(specs), func(j int) error {
				return cmp.Or(r.readSources(ctx, specs[j]), r.readPackedChart(ctx, specs[j]))
			})
		})
	})
	if err == nil {
		r.lookedAt, r.back = began, back
	}
	return err
}

// owns reports whether a release is among some of the stack's, or has left its file and is still there.
func (r *RunSecrets) owns(specs []api.Release, history record.History) bool {
	newest := history.Newest()
	claimed := r.Stack.Name != "" && newest.MarkOrEmpty().Claim.Stack == r.Stack.Name
	return claimed || slices.ContainsFunc(specs, func(spec api.Release) bool { return spec.Name == newest.Name })
}

func ofTheRoad(err error) error {
	if err == nil || fault.Absent(err) || errors.Is(err, record.ErrCorrupt) || !fault.Classify(err).OfTheRoad() {
		return nil
	}
	return err
}

// readPackedChart covers those defaults of the bundle's charts that no record holds.
func (r *RunSecrets) readPackedChart(ctx context.Context, spec api.Release) error {
	if _, known := r.read.Load(spec.ID()); known || len(spec.Chart.Archive) == 0 {
		return nil
	}
	err := r.readChart(ctx, spec.Chart.Archive)
	if err == nil {
		r.read.Store(spec.ID(), true)
	}
	return err
}

// readRemoteChart does the same for a revision that has subcharts which its chart does not declare. Any other's record has their defaults.
func (r *RunSecrets) readRemoteChart(ctx context.Context, head record.Head, body *record.Body) error {
	at := slices.IndexFunc(r.Stack.Releases, func(spec api.Release) bool {
		return spec.Name == head.Name && spec.RecordNamespace() == head.Meta.Namespace && spec.Chart.Ref != ""
	})
	if at < 0 || !strings.Contains(body.Manifest, "# Source: "+body.ChartMetadata().Name+"/charts/") {
		return nil
	}
	if _, declares := body.CRDs(); declares {
		return nil
	}
	request := fetch.Request{Chart: r.Stack.Releases[at].Chart, Repositories: r.Stack.Repositories}
	request.Chart.Version, request.Chart.Digest = body.ChartMetadata().Version, ""
	request.ReadSecret = func(ctx context.Context, name string) (map[string][]byte, error) {
		return ReadSource(ctx, r.Cluster, r.Stack.Releases[at].Namespace, api.ValuesFrom{Secret: name})
	}
	fetched, err := r.Charts.Fetch(ctx, request)
	if err != nil {
		return ofTheRoad(err)
	}
	return r.readChart(ctx, fetched.Archive)
}

func (r *RunSecrets) readChart(ctx context.Context, archive []byte) error {
	chart, err := r.Charts.Describe(ctx, archive)
	if ofTheRoad(err) != nil {
		return err
	}
	if _, known := r.read.Load(chart.ContentDigest); !known {
		for _, defaults := range chart.SubchartDefaults {
			var tree any
			_ = json.Unmarshal([]byte(defaults), &tree) // It has been encoded from a tree.
			r.known.Passwords(tree)
		}
	}
	r.read.Store(chart.ContentDigest, true)
	return nil
}

// readRecords goes back to the last revision that has been replaced after it had worked, and on to the one that was in force at a time.
func (r *RunSecrets) readRecords(ctx context.Context, history record.History, back time.Time) error {
	for _, head := range slices.Backward(history) {
		if _, known := r.read.Load(head.Meta.UID); !known {
			body, err := record.NewStore(r.Cluster, r.Driver, head.Meta.Namespace, head.Name).Body(ctx, head)
			if err == nil {
				addRecord(&r.known, body, redact.MayHoldPassword.MatchString)
				err = cmp.Or(r.readLookedUp(ctx, head.MarkOrEmpty().LookedUp), r.readRemoteChart(ctx, head, body))
			}
			if ofTheRoad(err) != nil && fault.Classify(err).Cause != fault.CauseConflict { // That one has been pruned.
				return err
			}
			r.read.Store(head.Meta.UID, true)
		}
		if head.Status == release.StatusSuperseded && head.Meta.CreationTimestamp.Time.Before(back) {
			break
		}
	}
	return nil
}

// readSources covers the values that a release has yet to be given. Once it has them, its record tells.
func (r *RunSecrets) readSources(ctx context.Context, spec api.Release) error {
	for _, layer := range spec.Values {
		if layer.From == nil {
			continue
		}
		source := [2]any{spec.ID(), *layer.From}
		if _, known := r.read.Load(source); known {
			continue
		}
		data, err := ReadSource(ctx, r.Cluster, spec.Namespace, *layer.From)
		if ofTheRoad(err) != nil {
			return err
		} else if err == nil {
			layer.Data, layer.From = data[cmp.Or(layer.From.Key, ValuesKey)], nil
			addLayer(&r.known, spec.HelmVersion, layer)
			r.read.Store(source, true)
		}
	}
	return nil
}

// LearnOf is Learn for a pod. It fails if that may hold what a Secret no longer does.
func (r *RunSecrets) LearnOf(ctx context.Context, held pods.Holdings) error {
	var containers any
	encoded, _ := json.Marshal(held.Containers) // They have been decoded from JSON.
	_ = json.Unmarshal(encoded, &containers)
	r.known.Passwords(containers)
	uses := held.Secrets
	return kube.Together(func() error { return r.learn(ctx, held.Created) }, func() error {
		return kube.Each(len(uses), func(i int) error {
			secret, err := r.readSecret(ctx, uses[i].Namespace, uses[i].Name)
			if held.Started.Unix() <= 0 || ofTheRoad(err) != nil || fault.Absent(err) && uses[i].Optional {
				return ofTheRoad(err)
			}
			if err != nil || held.Changed(uses[i], secret) {
				return pods.RotatedError{Secret: uses[i].Name}
			}
			return nil
		})
	})
}

func (r *RunSecrets) readLookedUp(ctx context.Context, names []string) error {
	return kube.Each(len(names), func(i int) error {
		namespace, name, named := strings.Cut(names[i], "/")
		if !named {
			return nil
		}
		_, err := r.readSecret(ctx, namespace, name)
		return ofTheRoad(err)
	})
}

func (r *RunSecrets) readSecret(ctx context.Context, namespace, name string) (*corev1.Secret, error) {
	secret, err := r.Cluster.Typed.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	for _, value := range secret.Data {
		r.known.Text(string(value))
		r.known.Text(strings.TrimSpace(string(value)))
	}
	return secret, nil
}
