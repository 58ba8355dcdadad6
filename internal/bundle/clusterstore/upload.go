package clusterstore

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/fault"
)

const (
	// maxSealedChunk allows for age's header and tags.
	maxSealedChunk = bundle.ChunkSize + 4<<10
	// maxRaces bounds how often a write starts over because another worker's came first.
	maxRaces = 20
)

// PutChunk stores one piece of an encoded bundle: at most bundle.ChunkSize
// bytes, sealed to Recipient on their own. The upload is any text that is unique
// to this upload, and indexes start at 0. A chunk that exists is left as it is.
func (s *Store) PutChunk(ctx context.Context, upload string, index int, sealedChunk []byte) error {
	if index < 0 || index >= bundle.MaxChunks || len(sealedChunk) > maxSealedChunk {
		return fault.Permanentf("chunk %d of %d bytes is beyond the limit of %d chunks of %d KiB", index, len(sealedChunk), bundle.MaxChunks, bundle.ChunkSize>>10)
	}
	k, err := s.readKeys(ctx)
	if err != nil {
		return err
	}
	if _, err := k.identity.Open(sealedChunk); err != nil {
		return fmt.Errorf("chunk %d: %w", index, err)
	}
	secret := s.newSecret(partChunk, chunkSuffix(digest(upload), index))
	secret.Annotations[annotationUpload] = digest(upload)
	secret.Data = map[string][]byte{"sealed": sealedChunk}
	if _, err := s.secrets.Create(ctx, secret, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("store chunk %d: %w", index, err)
	}
	return nil
}

func chunkSuffix(upload string, index int) string { return upload + "-" + strconv.Itoa(index) }

// Commit checks that an upload's chunks make a bundle, and names it. The
// bundle counts as used just now. If an equal one exists, this upload takes its
// place, which also heals it, and Collect removes the earlier chunks.
func (s *Store) Commit(ctx context.Context, upload string, chunks int) (none bundle.Stored, _ error) {
	if chunks < 1 || chunks > bundle.MaxChunks {
		return none, fault.Permanentf("a bundle has 1 to %d chunks, not %d", bundle.MaxChunks, chunks)
	}
	k, err := s.readKeys(ctx)
	if err != nil {
		return none, err
	}
	encoded, err := s.assemble(ctx, k, digest(upload), chunks, s.renew)
	if fault.Absent(err) {
		return none, fault.Permanentf("the upload is incomplete or has expired: start the run again: %w", err)
	}
	if err != nil {
		return none, err
	}
	stored, err := bundle.Identify(k.hash, encoded)
	if err != nil {
		return none, err
	}
	if err := s.writeIndex(ctx, stored.ID, digest(upload), chunks); err != nil {
		return none, fmt.Errorf("record bundle %s: %w", stored.ID, err)
	}
	return stored, nil
}

// Put implements bundle.Store, for a bundle that a worker has made itself.
func (s *Store) Put(ctx context.Context, encoded []byte) (bundle.Stored, error) {
	recipient, err := s.Recipient(ctx)
	upload, chunks := rand.Text(), slices.Collect(slices.Chunk(encoded, bundle.ChunkSize))
	for i := 0; i < len(chunks) && err == nil; i++ {
		var sealed []byte
		if sealed, err = bundle.Seal(recipient, chunks[i]); err == nil {
			err = s.PutChunk(ctx, upload, i, sealed)
		}
	}
	if err != nil {
		return bundle.Stored{}, err
	}
	return s.Commit(ctx, upload, len(chunks))
}

func (s *Store) writeIndex(ctx context.Context, id, upload string, chunks int) (err error) {
	index := s.newSecret(partIndex, id)
	index.Annotations[annotationUpload] = upload
	index.Annotations[annotationChunks] = strconv.Itoa(chunks)
	for range maxRaces {
		if _, err = s.secrets.Create(ctx, index, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
			return err
		}
		// Unconditional: whichever of two equal uploads wins, the index is right.
		if err = s.annotate(ctx, index.Name, index.Annotations); !fault.Absent(err) {
			return err
		}
	}
	return fault.Transientf(fault.CauseConflict, "%w", err)
}

// KeepFor notes that a run uses a bundle. Collect then leaves it until Temporal itself says that the run has ended.
func (s *Store) KeepFor(ctx context.Context, id, run string) error {
	now := s.stamp()
	return s.annotate(ctx, s.name(partIndex, id), map[string]string{annotationRun + digest(run): now + " " + run, annotationUsed: now})
}

func (s *Store) annotate(ctx context.Context, name string, annotations map[string]string) error {
	patch, _ := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: annotations}}) // It is plain data.
	_, err := s.secrets.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

type reader func(ctx context.Context, name string) (*corev1.Secret, error)

func (s *Store) get(ctx context.Context, name string) (*corev1.Secret, error) {
	return s.secrets.Get(ctx, name, metav1.GetOptions{})
}

// renew reads a Secret and marks it as used, which voids any verdict that a
// running Collect has reached on it.
func (s *Store) renew(ctx context.Context, name string) (*corev1.Secret, error) {
	return s.secrets.Patch(ctx, name, types.MergePatchType,
		fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, annotationUsed, s.stamp()), metav1.PatchOptions{})
}

func (s *Store) assemble(ctx context.Context, k *keys, upload string, chunks int, read reader) (encoded []byte, err error) {
	for i := range chunks {
		secret, err := read(ctx, s.name(partChunk, chunkSuffix(upload, i)))
		if err != nil {
			return nil, fmt.Errorf("read chunk %d: %w", i, err)
		}
		chunk, err := k.identity.Open(secret.Data["sealed"])
		if err != nil {
			return nil, fmt.Errorf("chunk %d: %w", i, err)
		}
		encoded = append(encoded, chunk...)
	}
	return encoded, nil
}

// fetch reads a bundle for the cache.
func (s *Store) fetch(ctx context.Context, id string) ([]byte, error) {
	k, err := s.readKeys(ctx)
	if err != nil {
		return nil, err
	}
	// An equal upload may replace the chunks while they are read, so a chunk is
	// only missing if the index still points to it.
	for tried := ""; ; {
		index, err := s.get(ctx, s.name(partIndex, id))
		if err != nil && !fault.Absent(err) {
			return nil, fmt.Errorf("read bundle %s: %w", id, err)
		}
		if err != nil || index.Annotations[annotationUpload] == tried {
			return nil, bundle.Missing(id)
		}
		tried = index.Annotations[annotationUpload]
		chunks, _ := strconv.Atoi(index.Annotations[annotationChunks]) // A wrong number fails the check of the ID.
		switch encoded, err := s.assemble(ctx, k, tried, min(chunks, bundle.MaxChunks), s.get); {
		case fault.Absent(err):
		case err != nil:
			return nil, fmt.Errorf("bundle %s: %w", id, err)
		case bundle.ID(k.hash, encoded) != id:
			return nil, fault.Permanentf("bundle %s has been altered: start the run again", id)
		default:
			return encoded, nil
		}
	}
}
