// Package shelf keeps, in a Secret beside a release's records, what is too large or too secret for its ledger.
package shelf

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

// maxUnpacked bounds what is read of a Secret, which holds a mebibyte.
const maxUnpacked = 64 << 20

// Names of these Secrets begin so, and go on with the release's.
const (
	LogsPrefix      = "helmflow.logs."
	DisplacedPrefix = "helmflow.displaced."
)

// Shelf is one Secret, which holds a list as gzipped JSON.
type Shelf[T any] struct {
	Cluster            *kube.Cluster
	Namespace, Release string
	// Type has the version of the format, and Key is the entry in the Secret's data.
	Prefix, Key string
	Type        corev1.SecretType
}

func (s Shelf[T]) name() string { return s.Prefix + s.Release }

// Load returns what is kept.
func (s Shelf[T]) Load(ctx context.Context) ([]T, error) {
	_, kept, err := s.load(ctx)
	return kept, err
}

func (s Shelf[T]) load(ctx context.Context) (_ *corev1.Secret, kept []T, _ error) {
	secret, err := s.Cluster.Typed.CoreV1().Secrets(s.Namespace).Get(ctx, s.name(), metav1.GetOptions{})
	switch {
	case fault.Absent(err):
		return nil, nil, nil
	case err != nil:
		return nil, nil, redact.Errorf("read the Secret %s: %w", s.name(), err)
	case secret.Type != s.Type:
		return nil, nil, fault.Permanentf("the Secret %s is not of the type %s", s.name(), s.Type)
	}
	// What is damaged counts as empty, and is replaced.
	if packed, err := gzip.NewReader(bytes.NewReader(secret.Data[s.Key])); err == nil {
		_ = json.NewDecoder(io.LimitReader(packed, maxUnpacked)).Decode(&kept)
	}
	return secret, kept, nil
}

// Edit keeps what a function makes of the list. It goes when its owner does, if it has one.
func (s Shelf[T]) Edit(ctx context.Context, owners []metav1.OwnerReference, edit func([]T) []T) error {
	secret, kept, err := s.load(ctx)
	if err != nil {
		return err
	}
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	if err := errors.Join(json.NewEncoder(zipped).Encode(edit(kept)), zipped.Close()); err != nil {
		return err
	}
	client := s.Cluster.Typed.CoreV1().Secrets(s.Namespace)
	next := &corev1.Secret{Type: s.Type, Data: map[string][]byte{s.Key: packed.Bytes()}}
	next.Name, next.Labels, next.OwnerReferences = s.name(), map[string]string{"owner": "helmflow", "name": s.Release}, owners
	if secret == nil {
		_, err = client.Create(ctx, next, metav1.CreateOptions{})
	} else {
		next.ResourceVersion = secret.ResourceVersion
		_, err = client.Update(ctx, next, metav1.UpdateOptions{})
	}
	if apierrors.IsAlreadyExists(err) {
		return fault.Transientf(fault.CauseConflict, "the Secret %s was made meanwhile", s.name())
	}
	return err
}

// Delete removes what is kept.
func (s Shelf[T]) Delete(ctx context.Context) error {
	secret, _, err := s.load(ctx)
	if secret == nil {
		return err
	}
	same := metav1.NewPreconditionDeleteOptions(string(secret.UID))
	if err := s.Cluster.Typed.CoreV1().Secrets(s.Namespace).Delete(ctx, secret.Name, *same); !fault.Absent(err) {
		return err
	}
	return nil
}
