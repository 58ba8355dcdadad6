package view

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/pods"
	"github.com/helmflow/helmflow/internal/release/record"
)

// freshPerNamespace is how long a look at a run's records serves, for each request that it takes.
const freshPerNamespace = 100 * time.Millisecond

// mayBeSecret spares parsing a whole manifest.
var mayBeSecret = regexp.MustCompile(`\bSecret\b`)

// RunSecrets is all that a run's releases hold on one cluster, now and in the revisions that they replace.
// It comes from the bundle and the cluster, so every worker finds the same. It is safe for concurrent use.
type RunSecrets struct {
	Cluster *kube.Cluster
	Driver  record.Driver
	Stack   api.Stack

	known      redact.Masker
	fromBundle sync.Once
	// learning is held for a look at the cluster. The last one has begun at lookedAt.
	learning sync.Mutex
	lookedAt time.Time
	// read has the UIDs of records, and the names of sources, that are known.
	read sync.Map
}

func (r *RunSecrets) masker() *redact.Masker {
	r.fromBundle.Do(func() {
		soaks := []*api.Soak{r.Stack.Soak}
		for _, spec := range r.Stack.Releases {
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
				for _, value := range check.Headers {
					r.known.Text(value)
				}
			}
		}
	})
	return &r.known
}

// Learn reads what is new in the run's records and sources, and the named Secrets, each NAMESPACE/NAME.
// It takes in all that those have held since a time, unless that is zero.
// After an error, nothing that a pod has printed may be shown. What the run may not read, it does not hold.
func (r *RunSecrets) Learn(ctx context.Context, since time.Time, secrets ...string) error {
	return kube.Together(func() error { return r.look(ctx) }, func() error { return r.readSecrets(ctx, secrets, since) })
}

func (r *RunSecrets) look(ctx context.Context) error {
	asked, namespaces := time.Now(), map[string][]api.Release{}
	for _, spec := range r.Stack.Releases {
		namespaces[spec.RecordNamespace()] = append(namespaces[spec.RecordNamespace()], spec)
	}
	r.learning.Lock()
	defer r.learning.Unlock()
	if asked.Sub(r.lookedAt) < time.Duration(len(namespaces))*freshPerNamespace {
		return nil
	}
	began, names := time.Now(), slices.Collect(maps.Keys(namespaces))
	err := kube.Each(len(names), func(i int) error {
		specs := namespaces[names[i]]
		histories, err := record.All(ctx, r.Cluster, r.Driver, names[i])
		if err != nil {
			return ofTheRoad(err)
		}
		return kube.Each(len(specs), func(j int) error {
			return cmp.Or(r.readRecords(ctx, histories[names[i]+"/"+specs[j].Name], time.Now()), r.readSources(ctx, specs[j]))
		})
	})
	if err == nil {
		r.lookedAt = began
	}
	return err
}

func ofTheRoad(err error) error {
	if err == nil || fault.Absent(err) || errors.Is(err, record.ErrCorrupt) || !fault.Classify(err).OfTheRoad() {
		return nil
	}
	return err
}

// readRecords goes back to the last revision that has been replaced after it had worked, and is older than a time.
func (r *RunSecrets) readRecords(ctx context.Context, history record.History, since time.Time) error {
	for _, head := range slices.Backward(history) {
		if _, known := r.read.Load(head.Meta.UID); !known {
			body, err := record.NewStore(r.Cluster, r.Driver, head.Meta.Namespace, head.Name).Body(ctx, head)
			if err == nil {
				addRecord(&r.known, body, mayBeSecret.MatchString)
				err = r.readSecrets(ctx, head.MarkOrEmpty().LookedUp, time.Time{})
			}
			if ofTheRoad(err) != nil && fault.Classify(err).Cause != fault.CauseConflict { // That one has been pruned.
				return err
			}
			r.read.Store(head.Meta.UID, true)
		}
		if head.Status == release.StatusSuperseded && !head.Meta.CreationTimestamp.After(since) {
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

func (r *RunSecrets) readSecrets(ctx context.Context, names []string, since time.Time) error {
	return kube.Each(len(names), func(i int) error {
		at := Locate("", api.ValuesFrom{Secret: names[i]})
		secret, err := r.Cluster.Typed.CoreV1().Secrets(at.Namespace).Get(ctx, at.Name, metav1.GetOptions{})
		if err != nil {
			return ofTheRoad(err)
		}
		for _, value := range secret.Data {
			r.known.Text(string(value))
			r.known.Text(strings.TrimSpace(string(value)))
		}
		if since.IsZero() {
			return nil
		}
		return r.readPast(ctx, secret, since)
	})
}

// readPast learns what a Secret has held since a time. Only the records of its release can tell.
func (r *RunSecrets) readPast(ctx context.Context, secret *corev1.Secret, since time.Time) error {
	changed, unknown := secret.CreationTimestamp.After(since), pods.RotatedError{Secret: secret.Name}
	for _, entry := range secret.ManagedFields {
		if entry.Time != nil && entry.Time.After(since) && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:data"`)) {
			if changed = true; entry.Manager != kube.FieldManager {
				return unknown
			}
		}
	}
	if !changed {
		return nil
	}
	name, namespace := secret.Annotations["meta.helm.sh/release-name"], secret.Annotations["meta.helm.sh/release-namespace"]
	if name == "" {
		return unknown
	}
	if i := slices.IndexFunc(r.Stack.Releases, func(spec api.Release) bool { return spec.ID() == namespace+"/"+name }); i >= 0 {
		namespace = r.Stack.Releases[i].RecordNamespace()
	}
	history, err := record.NewStore(r.Cluster, r.Driver, namespace, name).History(ctx)
	if err != nil || len(history) == 0 || history[0].Meta.CreationTimestamp.After(since) {
		return cmp.Or(ofTheRoad(err), error(unknown))
	}
	return r.readRecords(ctx, history, since)
}
