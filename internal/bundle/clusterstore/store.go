// Package clusterstore keeps the bundles of shared mode, sealed, in Secrets in
// the workers' namespace. Any number of workers may use it at once.
//
// An upload is a set of chunk Secrets. Committing it creates an index Secret,
// named after the bundle's ID, that points to those chunks; nothing is copied.
// Commit rewrites whatever it relies on, and Collect deletes only the very
// versions that it has judged, so that one of the two always notices the other.
package clusterstore

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
)

const (
	secretType = "helmflow.io/bundle-store.v1"

	labelStore = "helmflow.io/bundle-store"
	labelPart  = "helmflow.io/bundle-part"

	partKeys  = "keys"
	partIndex = "bundle"
	partChunk = "chunk"

	annotationCluster = "helmflow.io/cluster"
	annotationUsed    = "helmflow.io/used-at"
	annotationUpload  = "helmflow.io/upload"
	annotationChunks  = "helmflow.io/chunks"

	hashKeySize = 32
)

// Store is the bundle.Store of one cluster's workers. They need to get, list,
// create, update, patch and delete Secrets in their namespace.
type Store struct {
	*bundle.Cache
	secrets typedcorev1.SecretInterface
	cluster string
	// scope stands for the cluster in names and labels, which allow few characters.
	scope         string
	now           func() time.Time
	readNamespace func(context.Context) error
	last          atomic.Pointer[bundle.Identity]
}

// Open returns the store in a namespace, on a connection of its own: a confined worker's runs may not reach that namespace.
func Open(config *rest.Config, namespace, cluster string) (*Store, error) {
	connection, err := kube.New(config, nil)
	if err != nil {
		return nil, err
	}
	core := connection.Typed.CoreV1()
	s := New(core.Secrets(namespace), cluster)
	s.readNamespace = func(ctx context.Context) error {
		_, err := core.Namespaces().Get(ctx, namespace, metav1.GetOptions{})
		return err
	}
	return s, nil
}

// LacksNamespace is true only if the cluster says so, and not if it is down or does not let the worker ask. It needs a store from Open.
func (s *Store) LacksNamespace(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return fault.Absent(s.readNamespace(ctx))
}

type keys struct {
	identity *bundle.Identity
	hash     []byte
}

// New returns the store for a cluster's name. It makes no request.
func New(secrets typedcorev1.SecretInterface, cluster string) *Store {
	s := &Store{secrets: secrets, cluster: cluster, scope: digest(cluster)[:10], now: time.Now}
	s.Cache = bundle.NewCache(s.fetch)
	return s
}

// Recipient is the public key that starters seal their chunks to.
func (s *Store) Recipient(ctx context.Context) (string, error) {
	k, err := s.readKeys(ctx)
	if err != nil {
		return "", err
	}
	return k.identity.Recipient(), nil
}

// Identity opens what was sealed to Recipient.
func (s *Store) Identity(ctx context.Context) (*bundle.Identity, error) {
	k, err := s.readKeys(ctx)
	if err != nil {
		return nil, err
	}
	return k.identity, nil
}

// LastIdentity is the one that was last read, or nil.
func (s *Store) LastIdentity() *bundle.Identity { return s.last.Load() }

// Key is the secret for keyed hashes that all the cluster's workers share.
func (s *Store) Key(ctx context.Context) ([]byte, error) {
	k, err := s.readKeys(ctx)
	if err != nil {
		return nil, err
	}
	return k.hash, nil
}

// readKeys asks the apiserver each time, so that workers agree again at once after
// someone has deleted the Secret to replace them. The first to miss it creates it.
func (s *Store) readKeys(ctx context.Context) (*keys, error) {
	name := s.name(partKeys, "")
	secret, err := s.secrets.Get(ctx, name, metav1.GetOptions{})
	if fault.Absent(err) {
		if secret, err = s.createKeys(ctx); apierrors.IsAlreadyExists(err) {
			secret, err = s.secrets.Get(ctx, name, metav1.GetOptions{})
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the workers' keys in Secret %s: %w", name, err)
	}
	identity, err := bundle.ParseIdentity(string(secret.Data["identity"]))
	if err != nil || len(secret.Data["hash"]) != hashKeySize {
		return nil, fault.Permanentf("Secret %s/%s does not hold the workers' keys: delete it, and they make new ones", secret.Namespace, name)
	}
	s.last.Store(identity)
	return &keys{identity: identity, hash: secret.Data["hash"]}, nil
}

func (s *Store) createKeys(ctx context.Context) (*corev1.Secret, error) {
	identity, err := bundle.NewIdentity()
	if err != nil {
		return nil, err
	}
	hash := make([]byte, hashKeySize)
	_, _ = rand.Read(hash) // It never fails.
	secret := s.newSecret(partKeys, "")
	secret.Immutable = new(true)
	secret.Data = map[string][]byte{"identity": []byte(identity.Secret()), "hash": hash}
	return s.secrets.Create(ctx, secret, metav1.CreateOptions{})
}

func (s *Store) name(part, suffix string) string {
	name := "helmflow-" + s.scope + "-" + part
	if suffix != "" {
		name += "-" + suffix
	}
	return name
}

func (s *Store) newSecret(part, suffix string) *corev1.Secret {
	return &corev1.Secret{Type: secretType, ObjectMeta: metav1.ObjectMeta{
		Name:        s.name(part, suffix),
		Labels:      map[string]string{kube.ManagedByLabel: "helmflow", labelStore: s.scope, labelPart: part},
		Annotations: map[string]string{annotationCluster: s.cluster, annotationUsed: s.stamp()},
	}}
}

func (s *Store) stamp() string { return s.now().UTC().Format(time.RFC3339Nano) }

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}
