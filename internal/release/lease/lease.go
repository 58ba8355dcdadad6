// Package lease is the lock beside a release. It only shows that its holder is
// alive; what keeps a former holder from doing harm is the record's fence.
package lease

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/record"
)

const (
	// DefaultDuration is how long a Lease outlives its last renewal.
	DefaultDuration = 15 * time.Second

	prefix = "helmflow."

	ownerAnnotation  = "helmflow.io/owner"
	yieldsAnnotation = "helmflow.io/yields"
	// formerAnnotation lists the tokens of earlier holders who never released this Lease.
	formerAnnotation = "helmflow.io/former"
	maxFormer        = 16
	// maxSkew is the most that two machines' clocks are believed to differ.
	maxSkew = 5 * time.Minute
)

// Lock is one owner's handle on a release's Lease.
type Lock struct {
	client   coordination.LeaseInterface
	name     string
	owner    record.Owner
	duration time.Duration

	mu sync.Mutex
	// held is the Lease as this process last wrote or read it as its own, at confirmed.
	held      *coordinationv1.Lease
	confirmed time.Time
	renewal
}

// New returns the owner's handle on the Lease of a release.
func New(cluster *kube.Cluster, namespace, release string, owner record.Owner, duration time.Duration) *Lock {
	return &Lock{client: cluster.Typed.CoordinationV1().Leases(namespace), name: prefix + release, owner: owner, duration: duration}
}

// Existing returns the names of the releases in a namespace that have a Lease, live or left behind, and those of its Notes.
func Existing(ctx context.Context, cluster *kube.Cluster, namespace string) (map[string]bool, error) {
	ours := metav1.ListOptions{LabelSelector: kube.ManagedByLabel + "=helmflow"}
	list, err := cluster.Typed.CoordinationV1().Leases(namespace).List(ctx, ours)
	if err != nil {
		return nil, fmt.Errorf("list the locks: %w", err)
	}
	releases := map[string]bool{}
	for _, lease := range list.Items {
		releases[strings.TrimPrefix(lease.Name, prefix)] = true
	}
	return releases, nil
}

// Holder is the Lease as one read found it.
type Holder struct {
	record.Owner
	// Yields says that the holder only waits for readiness, and gives way to different input.
	Yields bool

	lease *coordinationv1.Lease
	// since is when this version of the Lease was first seen.
	since time.Time
}

// Peek reads the Lease; nil means that there is none. Given what the last Peek
// returned, it carries over how long the Lease has gone unrenewed.
func (l *Lock) Peek(ctx context.Context, last *Holder) (*Holder, error) {
	lease, err := l.client.Get(ctx, l.name, metav1.GetOptions{})
	if fault.Absent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the lock: %w", err)
	}
	holder := &Holder{lease: lease, since: time.Now(), Yields: lease.Annotations[yieldsAnnotation] == "true"}
	_ = json.Unmarshal([]byte(lease.Annotations[ownerAnnotation]), &holder.Owner) // An unreadable owner is a stranger.
	if last != nil && last.lease.ResourceVersion == lease.ResourceVersion {
		holder.since = last.since
	}
	return holder, nil
}

// Abandoners returns the tokens of those who will have left the Lease unreleased
// once the owner has taken it from h. The Lease carries them, so that they
// outlive a successor who dies too.
func (l *Lock) Abandoners(h *Holder) []string {
	if h == nil {
		return nil
	}
	tokens := strings.Fields(h.lease.Annotations[formerAnnotation])
	if h.Token != l.owner.Token {
		tokens = append(tokens, h.Token)
	}
	return tokens[max(len(tokens)-maxFormer, 0):]
}

// Free reports whether the owner may take the Lease from the holder unasked.
func (l *Lock) Free(h *Holder) bool {
	if h == nil || h.Token == l.owner.Token {
		return true
	}
	// Temporal runs one workflow under an ID at a time, so an earlier one has ended.
	if h.Workflow != "" && h.Workflow == l.owner.Workflow && h.Realm == l.owner.Realm {
		return true
	}
	spec := h.lease.Spec
	if spec.LeaseDurationSeconds == nil || spec.RenewTime == nil {
		return true
	}
	// Watching the Lease stand still needs no trust in the holder's clock.
	duration := time.Duration(*spec.LeaseDurationSeconds) * time.Second
	return time.Since(h.since) >= duration || time.Since(spec.RenewTime.Time) >= duration+maxSkew
}

// Take makes the Lease the owner's, if it is still as Peek found it. It
// reports false if someone else was quicker.
func (l *Lock) Take(ctx context.Context, from *Holder) (bool, error) {
	owner, err := json.Marshal(l.owner)
	if err != nil {
		return false, err
	}
	now := metav1.NowMicro()
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name:        l.name,
			Labels:      map[string]string{kube.ManagedByLabel: "helmflow"},
			Annotations: map[string]string{ownerAnnotation: string(owner), yieldsAnnotation: "false"},
		},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &l.owner.Token, LeaseDurationSeconds: new(int32(l.duration / time.Second)), AcquireTime: &now, RenewTime: &now,
		},
	}
	if from == nil {
		lease, err = l.client.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		lease.Annotations[formerAnnotation] = strings.Join(l.Abandoners(from), " ")
		lease.UID, lease.ResourceVersion = from.lease.UID, from.lease.ResourceVersion
		lease, err = l.client.Update(ctx, lease, metav1.UpdateOptions{})
	}
	switch {
	case apierrors.IsAlreadyExists(err), apierrors.IsConflict(err), from != nil && fault.Absent(err):
		return false, nil
	case err != nil:
		return false, fmt.Errorf("take the lock: %w", err)
	}
	l.confirm(lease, now.Time)
	return true, nil
}

// Confirm returns a superseded error unless the Lease is the owner's. It guards
// the writes that come before there is a record to fence them.
func (l *Lock) Confirm(ctx context.Context) error {
	l.mu.Lock()
	fresh := record.Fresh(l.confirmed, l.duration/8)
	l.mu.Unlock()
	if fresh {
		return nil
	}
	asked := time.Now()
	holder, err := l.Peek(ctx, nil)
	switch {
	case err != nil:
		return err
	case holder == nil:
		return fault.Supersededf("someone else has taken the lock and removed it")
	case holder.Token != l.owner.Token:
		return fault.Supersededf("run %s has taken over the lock", holder.Run)
	}
	l.confirm(holder.lease, asked)
	return nil
}

func (l *Lock) confirm(lease *coordinationv1.Lease, at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held, l.confirmed = lease, at
}

// Release stops the renewals and deletes the Lease, if it is the owner's.
func (l *Lock) Release(ctx context.Context) error {
	l.mu.Lock()
	l.stopRenewing()
	lease := l.held
	l.held, l.confirmed = nil, time.Time{}
	l.mu.Unlock()
	if lease != nil && l.delete(ctx, lease) == nil {
		return nil
	}
	holder, err := l.Peek(ctx, nil)
	if err != nil || holder == nil || holder.Token != l.owner.Token {
		return err
	}
	return l.delete(ctx, holder.lease)
}

func (l *Lock) delete(ctx context.Context, lease *coordinationv1.Lease) error {
	err := l.client.Delete(ctx, l.name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &lease.UID, ResourceVersion: &lease.ResourceVersion}})
	if err != nil && !fault.Absent(err) {
		return fmt.Errorf("release the lock: %w", err)
	}
	return nil
}
