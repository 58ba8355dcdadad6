package lease

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"io"
	"reflect"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/ledger"
)

const (
	ledgerAnnotation = "helmflow.io/ledger"
	// archiveLabel keeps a release's archive, which may be large, out of the lists that runs make.
	archivePrefix, archiveLabel = "helmflow-ledger.", "helmflow.io/archive"
	// maxArchive leaves room for base64 within an object's annotations, and maxUnpacked bounds what one may unpack to.
	maxArchive, maxUnpacked = 180 << 10, 32 << 20
)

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
	if n := edited.Overflow(); n > 0 && l.archive(ctx, edited.Entries[:n]) == nil {
		edited.Entries = edited.Entries[n:]
	}
	edited.Trim(time.Now())
	lease.Annotations[ledgerAnnotation], err = format(edited)
	if empty, _ := format(&ledger.Ledger{}); lease.Annotations[ledgerAnnotation] == empty {
		delete(lease.Annotations, ledgerAnnotation)
	}
	return err
}

// Archive returns the entries that the ledger no longer has at hand, the oldest first.
func (l *Lock) Archive(ctx context.Context) ([]ledger.Entry, error) {
	packed, err := read[[]byte](ctx, l.client, archivePrefix+l.release)
	return unpack(packed), err
}

func (l *Lock) archive(ctx context.Context, entries []ledger.Entry) error {
	return editNote(ctx, l.client, archivePrefix+l.release, map[string]string{archiveLabel: "true"}, func(packed *[]byte) *[]byte {
		all := ledger.Archived(unpack(packed), entries, time.Now())
		for len(pack(all)) > maxArchive {
			all = all[len(all)/10+1:]
		}
		return new(pack(all))
	})
}

func pack(entries []ledger.Entry) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_ = json.NewEncoder(writer).Encode(entries) // It is plain data, and goes to memory.
	_ = writer.Close()
	return packed.Bytes()
}

// unpack returns nothing of an archive that is damaged: no deploy rests on it.
func unpack(packed *[]byte) (entries []ledger.Entry) {
	if packed == nil {
		return nil
	}
	if reader, err := gzip.NewReader(bytes.NewReader(*packed)); err == nil {
		_ = json.NewDecoder(io.LimitReader(reader, maxUnpacked)).Decode(&entries)
	}
	return entries
}
