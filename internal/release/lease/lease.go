// Package lease is the Lease beside a release, which is its lock and carries its ledger. The lock only shows that its
// holder is alive; what keeps a former holder from doing harm is the record's fence.
package lease

import (
	"context"
	"encoding/json"
	"maps"
	"strconv"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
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
	release  string
	name     string
	owner    record.Owner
	duration time.Duration

	mu sync.Mutex
	// last is the Lease as this handle last saw it, or nil if there was none. known says that it has seen either.
	last  *coordinationv1.Lease
	known bool
	// confirmed is when it was last found to be the owner's.
	confirmed time.Time
	renewal
}

// New returns the owner's handle on the Lease of a release.
func New(cluster *kube.Cluster, namespace, release string, owner record.Owner, duration time.Duration) *Lock {
	client := cluster.Typed.CoordinationV1().Leases(namespace)
	return &Lock{client: client, release: release, name: prefix + release, owner: owner, duration: duration}
}

// Listing is the Leases of one namespace, as one request has found them.
type Listing struct {
	// Stamp is the cluster's count of writes at that moment.
	Stamp  uint64
	byName map[string]*coordinationv1.Lease
}

var ours = metav1.ListOptions{LabelSelector: kube.ManagedByLabel + "=helmflow,!" + archiveLabel}

// List reads the Leases of a namespace's releases, and its Notes.
func List(ctx context.Context, cluster *kube.Cluster, namespace string) (Listing, error) {
	list, err := cluster.Typed.CoordinationV1().Leases(namespace).List(ctx, ours)
	if err != nil {
		return Listing{}, redact.Errorf("list the locks: %w", err)
	}
	listing := Listing{stampOf(list.ResourceVersion), map[string]*coordinationv1.Lease{}}
	for i, lease := range list.Items {
		listing.byName[lease.Name] = &list.Items[i]
	}
	return listing, nil
}

// stampOf returns 0 for a resourceVersion that is no number. Kubernetes' are, and grow with each write to a resource.
func stampOf(resourceVersion string) uint64 {
	stamp, _ := strconv.ParseUint(resourceVersion, 10, 64)
	return stamp
}

// Has reports whether the namespace has a Lease of that name.
func (l Listing) Has(name string) bool { return l.byName[name] != nil }

// Listed takes the place of a Peek.
func (l *Lock) Listed(listing Listing) *Holder {
	l.saw(listing.byName[l.name])
	return holderOf(listing.byName[l.name])
}

func (l *Lock) saw(lease *coordinationv1.Lease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// The answer to a renewal may be overtaken by that to a later write.
	if lease == nil || l.last == nil || stampOf(lease.ResourceVersion) >= stampOf(l.last.ResourceVersion) {
		l.last, l.known = lease, true
	}
}

func (l *Lock) seen() (lease *coordinationv1.Lease, known bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last, l.known
}

// Doubt makes the handle forget what it has seen, as somebody may have written since.
func (l *Lock) Doubt() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last, l.known = nil, false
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

// Renewed is the holder's last sign of life, by its own clock.
func (h *Holder) Renewed() time.Time {
	return ptr.Deref(h.lease.Spec.RenewTime, metav1.MicroTime{}).Time
}

// holderOf returns nil for a Lease that nobody holds, and for none.
func holderOf(lease *coordinationv1.Lease) *Holder {
	if lease == nil || ptr.Deref(lease.Spec.HolderIdentity, "") == "" {
		return nil
	}
	holder := &Holder{lease: lease, since: time.Now(), Yields: lease.Annotations[yieldsAnnotation] == "true"}
	_ = json.Unmarshal([]byte(lease.Annotations[ownerAnnotation]), &holder.Owner) // An unreadable owner is a stranger.
	return holder
}

// Peek reads the Lease; nil means that nobody holds it. Given what the last Peek
// returned, it carries over how long the Lease has gone unrenewed.
func (l *Lock) Peek(ctx context.Context, last *Holder) (*Holder, error) {
	lease, err := l.client.Get(ctx, l.name, metav1.GetOptions{})
	if fault.Absent(err) {
		lease = nil
	} else if err != nil {
		return nil, redact.Errorf("read the lock: %w", err)
	}
	l.saw(lease)
	holder := holderOf(lease)
	if holder != nil && last != nil && last.Token == holder.Token && last.lease.Spec.RenewTime.Equal(lease.Spec.RenewTime) {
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

// Take makes the Lease the owner's, if it is still as Peek found it. It reports false if someone else was quicker.
// Without a Peek it takes a Lease that nobody holds, which spares a request.
func (l *Lock) Take(ctx context.Context, from *Holder) (bool, error) {
	owner, err := json.Marshal(l.owner)
	if err != nil {
		return false, err
	}
	now := metav1.NowMicro()
	annotations := map[string]string{
		ownerAnnotation: string(owner), yieldsAnnotation: "false", formerAnnotation: strings.Join(l.Abandoners(from), " "),
	}
	spec := coordinationv1.LeaseSpec{
		HolderIdentity: &l.owner.Token, LeaseDurationSeconds: new(int32(l.duration / time.Second)), AcquireTime: &now, RenewTime: &now,
	}
	lease, known := l.seen()
	if from != nil {
		lease, known = from.lease, true
	}
	if !known {
		lease, err = l.takeUnseen(ctx, annotations, spec)
	} else if from == nil && holderOf(lease) != nil {
		return false, nil
	}
	if known || fault.Absent(err) {
		lease = l.draft(lease)
		maps.Copy(lease.Annotations, annotations)
		lease.Spec = spec
		lease, err = l.write(ctx, lease)
	}
	switch {
	case outraced(err), !known && apierrors.IsInvalid(err):
		return false, nil
	case err != nil:
		return false, redact.Errorf("take the lock: %w", err)
	}
	l.confirm(lease, now.Time)
	return true, nil
}

// takeUnseen fails as invalid if the Lease has a holder.
func (l *Lock) takeUnseen(ctx context.Context, annotations map[string]string, spec coordinationv1.LeaseSpec) (*coordinationv1.Lease, error) {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	operations := []operation{{"test", "/spec/holderIdentity", ""}, {"add", "/spec", spec}}
	for key, value := range annotations {
		operations = append(operations, operation{"add", "/metadata/annotations/" + strings.ReplaceAll(key, "/", "~1"), value})
	}
	patch, err := json.Marshal(operations)
	if err != nil {
		return nil, err
	}
	lease, err := l.client.Patch(ctx, l.name, types.JSONPatchType, patch, metav1.PatchOptions{})
	if err != nil {
		return nil, err
	}
	return lease, nil
}

// draft returns a copy of a Lease to change and write. With none it returns a new one, which nobody holds.
func (l *Lock) draft(lease *coordinationv1.Lease) *coordinationv1.Lease {
	if lease == nil {
		lease = &coordinationv1.Lease{Spec: free}
		lease.Name, lease.Labels = l.name, map[string]string{kube.ManagedByLabel: "helmflow"}
	}
	lease = lease.DeepCopy()
	if lease.Annotations == nil {
		lease.Annotations = map[string]string{}
	}
	return lease
}

// free is the spec of a Lease that nobody holds.
var free = coordinationv1.LeaseSpec{HolderIdentity: new("")}

// write stores a draft, if the Lease is still what that was copied from.
func (l *Lock) write(ctx context.Context, draft *coordinationv1.Lease) (lease *coordinationv1.Lease, err error) {
	if draft.ResourceVersion == "" {
		lease, err = l.client.Create(ctx, draft, metav1.CreateOptions{})
	} else {
		lease, err = l.client.Update(ctx, draft, metav1.UpdateOptions{})
	}
	if draft.ResourceVersion != "" && fault.Absent(err) {
		err = apierrors.NewConflict(coordinationv1.Resource("leases"), l.name, err)
	}
	if err != nil {
		l.Doubt()
		return nil, err
	}
	l.saw(lease)
	return lease, nil
}

func outraced(err error) bool { return apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) }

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
		return fault.Supersededf("someone else has taken the lock and given it up")
	case holder.Token != l.owner.Token:
		return fault.Supersededf("run %s has taken over the lock", holder.Run)
	}
	l.confirm(holder.lease, asked)
	return nil
}

func (l *Lock) confirm(lease *coordinationv1.Lease, at time.Time) {
	l.saw(lease)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.confirmed = at
}

// Release stops the renewals, and gives the Lease up if it is the owner's. The same write carries the edit.
func (l *Lock) Release(ctx context.Context, edit Edit) error {
	l.mu.Lock()
	l.stopRenewing()
	l.confirmed = time.Time{}
	l.mu.Unlock()
	if last, _ := l.seen(); !l.owns(last) {
		l.Doubt() // Another worker may have taken it for the owner.
	}
	defer l.Doubt()
	return l.change(ctx, "release the lock", func(lease *coordinationv1.Lease) error {
		if !l.owns(lease) {
			return nil
		}
		lease.Spec = free
		for _, key := range []string{ownerAnnotation, yieldsAnnotation, formerAnnotation} {
			delete(lease.Annotations, key)
		}
		if _, unreadable := ledgerIn(lease); unreadable != nil {
			return nil //nolint:nilerr // It stays as it is, and the run has told of that.
		}
		return l.editIn(ctx, lease, edit)
	})
}

func (l *Lock) owns(lease *coordinationv1.Lease) bool {
	return lease != nil && ptr.Deref(lease.Spec.HolderIdentity, "") == l.owner.Token
}
