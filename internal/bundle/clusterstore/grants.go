package clusterstore

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/fault"
)

const (
	partGrant = "grant"

	annotationUntil     = "helmflow.io/kept-until"
	annotationWorkflows = "helmflow.io/workflows"
	annotationSchedule  = "helmflow.io/schedule"
)

// Grant is what a policy has admitted, sealed. It is kept Until a time, and then while a workflow is open or a schedule exists.
type Grant struct {
	Sealed    []byte
	Until     time.Time
	Workflows []string
	Schedule  string
}

// Grant returns the sealed one of a name, or nil.
func (s *Store) Grant(ctx context.Context, name string) ([]byte, error) {
	secret, err := s.grant(ctx, name)
	if secret == nil {
		return nil, err
	}
	return secret.Data["sealed"], nil
}

func (s *Store) grant(ctx context.Context, name string) (*corev1.Secret, error) {
	secret, err := s.get(ctx, s.name(partGrant, digest(name)))
	if fault.Absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the run's grant: %w", err)
	}
	return secret, nil
}

// EditGrant stores what a function makes of a grant, which is nil if there is none. It stores nothing if that returns nil.
func (s *Store) EditGrant(ctx context.Context, name string, edit func(sealed []byte) (*Grant, error)) error {
	for range maxRaces {
		old, err := s.grant(ctx, name)
		if err != nil {
			return err
		}
		secret, sealed := s.newSecret(partGrant, digest(name)), []byte(nil)
		if old != nil {
			secret.ResourceVersion, sealed = old.ResourceVersion, old.Data["sealed"]
		}
		next, err := edit(sealed)
		if next == nil || err != nil {
			return err
		}
		secret.Data = map[string][]byte{"sealed": next.Sealed}
		secret.Annotations[annotationUntil] = next.Until.UTC().Format(time.RFC3339)
		secret.Annotations[annotationWorkflows], secret.Annotations[annotationSchedule] = strings.Join(next.Workflows, " "), next.Schedule
		if old == nil {
			_, err = s.secrets.Create(ctx, secret, metav1.CreateOptions{})
		} else {
			_, err = s.secrets.Update(ctx, secret, metav1.UpdateOptions{})
		}
		if !apierrors.IsAlreadyExists(err) && !apierrors.IsConflict(err) {
			return err
		}
	}
	return fault.Transientf(fault.CauseConflict, "other workers keep changing the run's grant")
}

func (s *Store) collectGrants(ctx context.Context, uses Uses) error {
	grants, err := s.list(ctx, partGrant)
	for _, grant := range grants {
		needed, err := s.needed(ctx, grant, uses)
		if err == nil && !needed {
			_, err = s.remove(ctx, grant)
		}
		if err != nil {
			return err
		}
	}
	return err
}

func (s *Store) needed(ctx context.Context, grant metav1.ObjectMeta, uses Uses) (bool, error) {
	const skew = 5 * time.Minute
	until, _ := time.Parse(time.RFC3339, grant.Annotations[annotationUntil]) // Without one it has no claim to be kept.
	if s.now().Before(until.Add(skew)) {
		return true, nil
	}
	if schedule := grant.Annotations[annotationSchedule]; schedule != "" {
		return uses.Scheduled(ctx, schedule)
	}
	for _, id := range strings.Fields(grant.Annotations[annotationWorkflows]) {
		if open, err := uses.Open(ctx, id); open || err != nil {
			return true, err
		}
	}
	return false, nil
}
