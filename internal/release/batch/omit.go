package batch

import (
	"context"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/lease"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// omit answers protocol.QuestionOmit. Kept variables that have changed since they were read replace nothing.
func (b *Batch) omit(ctx context.Context, call protocol.Call, releases []api.Release) error {
	cluster, err := b.Engine.Cluster(call.Context)
	if err != nil {
		return err
	}
	note := func(release api.Release) error {
		namespace := release.RecordNamespace()
		return lease.New(cluster, namespace, release.Name, record.Owner{}, 0).Edit(ctx, func(stored *ledger.Ledger) error {
			histories, err := record.All(ctx, cluster, b.Engine.Driver, namespace, release.Name)
			if err != nil {
				return err
			}
			history := histories[namespace+"/"+release.Name]
			books := *stored // Only a run knows whether its entries are open, so none is added here.
			books.Entries, books.Rejections = slices.Clone(books.Entries), slices.Clone(books.Rejections)
			books.Sync(history, ledger.Party{})
			if books.CheckKept(call.Run, history, release) == nil {
				books.Omit(call.Run, release)
			}
			stored.Omission = books.Omission
			return nil
		})
	}
	return kube.Each(len(releases), func(i int) error {
		_, err := Persist(ctx, b, func() (protocol.None, error) { return protocol.None{}, note(releases[i]) })
		return err
	})
}
