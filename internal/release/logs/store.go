package logs

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/shelf"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// SecretType has the version of the format: gzipped JSON of a list of logs, oldest first.
const SecretType corev1.SecretType = "helmflow.io/logs.v1"

// maxKept bounds a release's logs as JSON, so that they fit a Secret and an answer.
const maxKept = 512 << 10

// Store keeps one release's logs in one Secret, so that its revisions add nothing more to a quota.
type Store struct{ shelf.Shelf[protocol.Log] }

// NewStore returns that of a release, whose records lie in the namespace.
func NewStore(cluster *kube.Cluster, namespace, release string) Store {
	return Store{shelf.Shelf[protocol.Log]{
		Cluster: cluster, Namespace: namespace, Release: release, Prefix: shelf.LogsPrefix, Key: "logs", Type: SecretType,
	}}
}

// Add keeps more logs, and drops the oldest beyond the bound. They go when their owner does, if they have one.
func (s Store) Add(ctx context.Context, more []protocol.Log, owners []metav1.OwnerReference) error {
	return s.Edit(ctx, owners, func(kept []protocol.Log) []protocol.Log { return Join(kept, more) })
}

// Join puts newer logs after older ones or in their place, and returns the last of them that fit the bound.
func Join(older, newer []protocol.Log) []protocol.Log {
	all := append(slices.DeleteFunc(slices.Clone(older), func(old protocol.Log) bool {
		return slices.ContainsFunc(newer, func(log protocol.Log) bool { return log.ID == old.ID })
	}), newer...)
	size := 0
	for i, log := range slices.Backward(all) {
		encoded, _ := json.Marshal(log) // It has only strings and times.
		if size += len(encoded); size > maxKept {
			return all[i+1:]
		}
	}
	return all
}
