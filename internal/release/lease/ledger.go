package lease

import (
	"context"
	"reflect"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/ledger"
)

const ledgerAnnotation, archivePrefix = "helmflow.io/ledger", "helmflow-ledger."

// Edit changes a ledger. It is called again, with a newer one, if somebody else was quicker.
type Edit func(*ledger.Ledger) error

func ledgerIn(lease *coordinationv1.Lease) (*ledger.Ledger, error) {
	stored := &ledger.Ledger{}
	if lease == nil {
		return stored, nil
	}
	if _, has := lease.Annotations[ledgerAnnotation]; has {
		var err error
		if stored, err = parse[ledger.Ledger](lease, ledgerAnnotation); err != nil {
			return nil, err
		}
	}
	stored.Stamp = stampOf(lease.ResourceVersion)
	if holder := holderOf(lease); holder != nil {
		stored.Holder = holder.Run
	}
	return stored, nil
}

// current returns the Lease as it was last seen, and reads it only if it never was.
func (l *Lock) current(ctx context.Context) (*coordinationv1.Lease, error) {
	if lease, known := l.seen(); known {
		return lease, nil
	}
	_, err := l.Peek(ctx, nil)
	lease, _ := l.seen()
	return lease, err
}

// Seen reports whether Ledger needs no request.
func (l *Lock) Seen() bool {
	_, known := l.seen()
	return known
}

// Ledger returns a copy of the release's ledger, as it was last seen. That is empty if there is none.
func (l *Lock) Ledger(ctx context.Context) (*ledger.Ledger, error) {
	lease, err := l.current(ctx)
	if err != nil {
		return nil, err
	}
	return ledgerIn(lease)
}

// Edit changes the ledger. That needs no lock, as the write is conditional.
func (l *Lock) Edit(ctx context.Context, edit Edit) error {
	return l.change(ctx, "write the ledger", func(lease *coordinationv1.Lease) error { return l.editIn(ctx, lease, edit) })
}

// change writes what a function makes of the Lease, if that is anything new. A Lease that says nothing is deleted.
func (l *Lock) change(ctx context.Context, purpose string, change func(*coordinationv1.Lease) error) error {
	for {
		was, err := l.current(ctx)
		if err != nil {
			return err
		}
		lease := l.draft(was)
		if err := change(lease); err != nil || reflect.DeepEqual(lease, l.draft(was)) {
			return err
		}
		if len(lease.Annotations) == 0 {
			l.Doubt()
			unchanged := metav1.Preconditions{UID: &lease.UID, ResourceVersion: &lease.ResourceVersion}
			err = l.client.Delete(ctx, l.name, metav1.DeleteOptions{Preconditions: &unchanged})
		} else {
			_, err = l.write(ctx, lease)
		}
		switch {
		case outraced(err):
		case err == nil, fault.Absent(err): // The namespace may be missing, and then holds nothing to keep a record of.
			return nil
		default:
			return redact.Errorf("%s: %w", redact.Own(purpose), err)
		}
	}
}

func (l *Lock) editIn(ctx context.Context, lease *coordinationv1.Lease, edit Edit) error {
	edited, err := ledgerIn(lease)
	if err != nil {
		return err
	}
	if err := edit(edited); err != nil {
		return err
	}
	// Entries that cannot be archived now stay at hand.
	if n := edited.Overflow(); n > 0 && l.AddToArchive(ctx, edited.Entries[:n]...) == nil {
		edited.Entries = edited.Entries[n:]
	}
	edited.Trim(time.Now())
	lease.Annotations[ledgerAnnotation], err = format(edited)
	if empty, _ := format(&ledger.Ledger{}); lease.Annotations[ledgerAnnotation] == empty {
		delete(lease.Annotations, ledgerAnnotation)
	}
	return err
}

// Archive returns the entries that the ledger does not have at hand.
func (l *Lock) Archive(ctx context.Context) ([]ledger.Entry, error) { return l.archived().Read(ctx) }

// AddToArchive also drops those that are too many or too old.
func (l *Lock) AddToArchive(ctx context.Context, entries ...ledger.Entry) error {
	return l.archived().Edit(ctx, func(all []ledger.Entry) []ledger.Entry { return ledger.Archived(all, entries, time.Now()) })
}

func (l *Lock) archived() Log[ledger.Entry] {
	return Log[ledger.Entry]{l.client, archivePrefix + l.release}
}

// Ledgers returns those in a namespace, or in all, by NAMESPACE/NAME, and the namespaces that have a Note of some name.
func Ledgers(ctx context.Context, cluster *kube.Cluster, namespace, note string) (_ map[string]*ledger.Ledger, noted []string, _ error) {
	list, err := cluster.Typed.CoordinationV1().Leases(namespace).List(ctx, ours)
	if err != nil {
		return nil, nil, redact.Errorf("list the ledgers: %w", err)
	}
	all := map[string]*ledger.Ledger{}
	for _, lease := range list.Items {
		if release, is := strings.CutPrefix(lease.Name, prefix); is {
			if stored, err := ledgerIn(&lease); err == nil && len(stored.Entries) > 0 {
				all[lease.Namespace+"/"+release] = stored
			}
		} else if lease.Name == note {
			noted = append(noted, lease.Namespace)
		}
	}
	return all, noted, nil
}
