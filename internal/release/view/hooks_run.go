package view

import (
	"context"
	"errors"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/internal/release/hook"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/warn"
)

// WarnOfHooks names those that have left a trace in what a rollback takes back. The source has its own.
func (v *View) WarnOfHooks(ctx context.Context, history record.History, source int, own []release.Hook) error {
	for _, head := range history {
		if head.Revision <= source && head.Status != release.StatusUninstalled {
			continue
		}
		body, err := v.Body(ctx, head)
		if errors.Is(err, record.ErrCorrupt) {
			continue
		} else if err != nil {
			return err
		}
		for _, title := range hook.HaveRun(head, body, head.Revision > source, own) {
			warn.Printf(ctx, "the hook %s of revision %d has run, and no rollback takes back what it has done", title, head.Revision)
		}
	}
	return nil
}
