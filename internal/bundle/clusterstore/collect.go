package clusterstore

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/fault"
)

// pageSize bounds the memory of a listing, as a typed client also gets the chunks' data.
const pageSize = 20

// annotationRun begins the key under which a bundle names each of its runs. Beyond manyRuns, those that have ended are dropped.
const annotationRun, manyRuns = "run.helmflow.io/", 20

// Uses is what Temporal knows of bundles.
type Uses struct {
	// Listed reports whether a list of open workflows names the bundle. A list may lack any workflow.
	Listed func(id string) bool
	// Open reports whether a run is, by a consistent call.
	Open func(ctx context.Context, run string) (bool, error)
	// Scheduled reports whether a schedule exists.
	Scheduled func(ctx context.Context, id string) (bool, error)
}

// Collect removes the bundles that are not in use and were last committed more
// than olderThan ago, and the chunks of that age that belong to no bundle.
// olderThan must exceed the time from the first chunk of an upload to the
// start of its run, plus the skew of the workers' clocks.
func (s *Store) Collect(ctx context.Context, uses Uses, olderThan time.Duration) error {
	cutoff := s.now().Add(-olderThan)
	// Chunks are listed first. A commit that the list of indexes misses has then
	// either renewed its chunks before, or changes the versions listed here.
	chunks, err := s.list(ctx, partChunk)
	if err != nil {
		return err
	}
	indexes, err := s.list(ctx, partIndex)
	if err != nil {
		return err
	}
	needed := map[string]bool{}
	for _, index := range indexes {
		removed, err := s.collectOne(ctx, index, uses, cutoff)
		if err != nil {
			return err
		}
		if !removed {
			needed[index.Annotations[annotationUpload]] = true
		}
	}
	for _, chunk := range chunks {
		if usedBefore(chunk, cutoff) && !needed[chunk.Annotations[annotationUpload]] {
			if _, err := s.remove(ctx, chunk); err != nil {
				return err
			}
		}
	}
	return s.collectGrants(ctx, uses)
}

func (s *Store) collectOne(ctx context.Context, index metav1.ObjectMeta, uses Uses, cutoff time.Time) (removed bool, _ error) {
	expired := usedBefore(index, cutoff) && !uses.Listed(strings.TrimPrefix(index.Name, s.name(partIndex, "")+"-"))
	if !expired && len(index.Annotations) <= manyRuns {
		return false, nil
	}
	ended := map[string]*string{}
	for key, note := range index.Annotations {
		stamp, run, _ := strings.Cut(note, " ")
		if since, _ := time.Parse(time.RFC3339Nano, stamp); !strings.HasPrefix(key, annotationRun) || since.After(cutoff) {
			continue // A run that has only just uploaded it may be yet to start.
		}
		open, err := uses.Open(ctx, run)
		if err != nil {
			return false, err
		}
		if expired = expired && !open; !open {
			ended[key] = nil
		}
	}
	if expired {
		return s.remove(ctx, index)
	}
	if len(ended) == 0 {
		return false, nil
	}
	var patch struct {
		Metadata struct {
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.Annotations = ended
	encoded, _ := json.Marshal(patch)                                                             // It is plain data.
	_, _ = s.secrets.Patch(ctx, index.Name, types.MergePatchType, encoded, metav1.PatchOptions{}) // The next round tries again.
	return false, nil
}

func (s *Store) list(ctx context.Context, part string) (found []metav1.ObjectMeta, err error) {
	options := metav1.ListOptions{
		LabelSelector: labelStore + "=" + s.scope + "," + labelPart + "=" + part,
		FieldSelector: "type=" + secretType,
		Limit:         pageSize,
	}
	for {
		page, err := s.secrets.List(ctx, options)
		if err != nil {
			return nil, fmt.Errorf("list bundles: %w", err)
		}
		for _, secret := range page.Items {
			found = append(found, secret.ObjectMeta)
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return found, nil
		}
	}
}

func usedBefore(secret metav1.ObjectMeta, cutoff time.Time) bool {
	used, err := time.Parse(time.RFC3339Nano, secret.Annotations[annotationUsed])
	if err != nil {
		used = secret.CreationTimestamp.Time
	}
	return used.Before(cutoff)
}

// remove deletes a Secret unless it has changed since it was listed.
func (s *Store) remove(ctx context.Context, secret metav1.ObjectMeta) (removed bool, err error) {
	err = s.secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &secret.UID, ResourceVersion: &secret.ResourceVersion},
	})
	switch {
	case err == nil, fault.Absent(err):
		return true, nil
	case apierrors.IsConflict(err):
		return false, nil
	}
	return false, fmt.Errorf("delete Secret %s: %w", secret.Name, err)
}
