package lease

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"io"

	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/helmflow/helmflow/internal/kube"
)

const (
	// archiveLabel keeps a Log, which may be large, out of the lists that runs make.
	archiveLabel = "helmflow.io/archive"
	// maxPacked leaves room for base64 within an object's annotations, and maxUnpacked bounds what that may unpack to.
	maxPacked, maxUnpacked = 180 << 10, 32 << 20
)

// Log is a list that lies compressed in a Lease, the oldest item first. No deploy rests on one.
type Log[T any] struct {
	client coordination.LeaseInterface
	name   string
}

// NewLog returns the one of that name.
func NewLog[T any](cluster *kube.Cluster, namespace, name string) Log[T] {
	return Log[T]{cluster.Typed.CoordinationV1().Leases(namespace), name}
}

// Read returns nothing of one that is damaged.
func (g Log[T]) Read(ctx context.Context) ([]T, error) {
	packed, err := read[[]byte](ctx, g.client, g.name)
	return unpack[T](packed), err
}

// Edit keeps as many of the newest items that a function returns as there is room for.
func (g Log[T]) Edit(ctx context.Context, edit func([]T) []T) error {
	for {
		err := editNote(ctx, g.client, g.name, map[string]string{archiveLabel: "true"}, func(packed *[]byte) *[]byte {
			for all := edit(unpack[T](packed)); ; all = all[len(all)/10+1:] {
				if repacked := pack(all); len(repacked) <= maxPacked {
					return &repacked
				}
			}
		})
		if !outraced(err) {
			return err
		}
	}
}

func pack[T any](items []T) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_ = json.NewEncoder(writer).Encode(items) // It is plain data, and goes to memory.
	_ = writer.Close()
	return packed.Bytes()
}

func unpack[T any](packed *[]byte) (items []T) {
	if packed == nil {
		return nil
	}
	if reader, err := gzip.NewReader(bytes.NewReader(*packed)); err == nil {
		_ = json.NewDecoder(io.LimitReader(reader, maxUnpacked)).Decode(&items)
	}
	return items
}
