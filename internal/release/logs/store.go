package logs

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// SecretType has the version of the format: gzipped JSON of a list of logs, oldest first.
const SecretType corev1.SecretType = "helmflow.io/logs.v1"

const (
	dataKey = "logs"
	// maxKept bounds a release's logs as JSON, so that they fit a Secret and an answer.
	maxKept = 512 << 10
)

// Store keeps one release's logs in one Secret, so that its revisions add nothing more to a quota.
type Store struct {
	Cluster         *kube.Cluster
	Namespace, Name string
}

func (s Store) secretName() string { return "helmflow.logs." + s.Name }

// Load returns what is kept.
func (s Store) Load(ctx context.Context) ([]protocol.Log, error) {
	_, kept, err := s.load(ctx)
	return kept, err
}

func (s Store) load(ctx context.Context) (_ *corev1.Secret, kept []protocol.Log, _ error) {
	secret, err := s.Cluster.Typed.CoreV1().Secrets(s.Namespace).Get(ctx, s.secretName(), metav1.GetOptions{})
	switch {
	case fault.Absent(err):
		return nil, nil, nil
	case err != nil:
		return nil, nil, redact.Errorf("read the Secret %s: %w", s.secretName(), err)
	case secret.Type != SecretType:
		return nil, nil, fault.Permanentf("the Secret %s is not of the type %s", s.secretName(), SecretType)
	}
	// What is damaged counts as empty, and is replaced.
	if packed, err := gzip.NewReader(bytes.NewReader(secret.Data[dataKey])); err == nil {
		_ = json.NewDecoder(io.LimitReader(packed, 2*maxKept)).Decode(&kept)
	}
	return secret, kept, nil
}

// Add keeps more logs, and drops the oldest beyond the bound. They go when their owner does, if they have one.
func (s Store) Add(ctx context.Context, more []protocol.Log, owners []metav1.OwnerReference) error {
	secret, kept, err := s.load(ctx)
	if err != nil {
		return err
	}
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	if err := errors.Join(json.NewEncoder(zipped).Encode(Join(kept, more)), zipped.Close()); err != nil {
		return err
	}
	client := s.Cluster.Typed.CoreV1().Secrets(s.Namespace)
	next := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: s.secretName(), Labels: map[string]string{"owner": "helmflow", "name": s.Name}, OwnerReferences: owners},
		Type:       SecretType, Data: map[string][]byte{dataKey: packed.Bytes()},
	}
	if secret == nil {
		_, err = client.Create(ctx, next, metav1.CreateOptions{})
	} else {
		next.ResourceVersion = secret.ResourceVersion
		_, err = client.Update(ctx, next, metav1.UpdateOptions{})
	}
	return err
}

// Delete removes what is kept.
func (s Store) Delete(ctx context.Context) error {
	secret, _, err := s.load(ctx)
	if secret == nil {
		return err
	}
	return s.Cluster.Typed.CoreV1().Secrets(s.Namespace).Delete(ctx, secret.Name, *metav1.NewPreconditionDeleteOptions(string(secret.UID)))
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
