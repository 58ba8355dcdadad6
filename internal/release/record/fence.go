package record

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

// trustFor is how long a look at the record stands in for the next one. It is
// far below a Lease's duration, so a frozen process always looks again.
const trustFor = time.Second

// Fence guards one owner's work on one revision: the record must be the same
// object, carry the owner's token, and be the newest.
type Fence struct {
	store    *Store
	owner    Owner
	revision int
	uid      string

	mu   sync.Mutex
	head Head
	seen time.Time
}

// NewFence returns the fence of a revision.
func NewFence(store *Store, owner Owner, revision int, uid string) *Fence {
	return &Fence{store: store, owner: owner, revision: revision, uid: uid}
}

// Check returns the record's head if the revision is still the owner's, and a
// superseded error if not.
func (f *Fence) Check(ctx context.Context) (Head, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if Fresh(f.seen, trustFor) {
		return f.head, nil
	}
	asked := time.Now()
	var head, next Head
	if err := kube.Together(
		func() (err error) { head, err = f.store.Head(ctx, f.revision); return err },
		func() (err error) { next, err = f.store.Head(ctx, f.revision+1); return err },
	); err != nil {
		return Head{}, err
	}
	if err := f.verify(head, next); err != nil {
		return Head{}, err
	}
	f.head, f.seen = head, asked
	return head, nil
}

// Unmoved is Check for a write. It also demands that the record says what it said when the step last read or
// wrote it: a worker that was frozen has the same owner as the one that has since done its step.
func (f *Fence) Unmoved(ctx context.Context, known Head) error {
	head, err := f.Check(ctx)
	if err == nil && (head.Status != known.Status || head.Meta.Annotations[markAnnotation] != known.Meta.Annotations[markAnnotation]) {
		return fault.Transientf(fault.CauseConflict, "revision %d has moved on since this step looked at it", f.revision)
	}
	return err
}

// Last is Check, but content with any earlier look.
func (f *Fence) Last(ctx context.Context) (Head, error) {
	f.mu.Lock()
	head := f.head
	f.mu.Unlock()
	if head.Revision > 0 {
		return head, nil
	}
	return f.Check(ctx)
}

// History lists the records and checks the fence against that list.
func (f *Fence) History(ctx context.Context) (History, error) {
	asked := time.Now()
	history, err := f.store.History(ctx)
	if err != nil {
		return nil, err
	}
	head, _ := history.Find(f.revision)
	if err := f.verify(head, history.Newest()); err != nil {
		return nil, err
	}
	f.Saw(head, asked)
	return history, nil
}

// Saw tells the fence of a head that the owner has read or written since asked.
func (f *Fence) Saw(head Head, asked time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.head, f.seen = head, asked
}

// Wrote tells the fence of the owner's own write, which says nothing about newer revisions.
func (f *Fence) Wrote(head Head) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.head = head
}

// Doubt makes the next Check look again.
func (f *Fence) Doubt() { f.Saw(Head{}, time.Time{}) }

func (f *Fence) verify(head, newest Head) error {
	switch {
	case newest.Revision > f.revision:
		return fault.Supersededf("%s has since made revision %d", redact.Own(writerOf(newest)), newest.Revision)
	case string(head.Meta.UID) != f.uid:
		return fault.Supersededf("revision %d has been deleted by someone else", f.revision)
	case !head.OwnedBy(f.owner):
		return fault.Supersededf("%s has taken over revision %d", redact.Own(writerOf(head)), f.revision)
	}
	return nil
}

func writerOf(head Head) string {
	if head.Mark == nil {
		return "another tool"
	}
	return fmt.Sprintf("run %s", head.Mark.Owner.Run)
}

// Fresh reports whether less than limit has passed since then, by both clocks:
// the monotonic one stands still while a machine sleeps.
func Fresh(then time.Time, limit time.Duration) bool {
	return time.Since(then) < limit && time.Since(then.Round(0)) < limit
}
