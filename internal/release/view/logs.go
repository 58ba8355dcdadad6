package view

import (
	"context"

	"github.com/helmflow/helmflow/internal/release/hook"
	"github.com/helmflow/helmflow/internal/release/logs"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Logs returns where the release's logs are kept.
func (v *View) Logs() logs.Store {
	return logs.NewStore(v.Cluster, v.Spec.RecordNamespace(), v.Spec.Name)
}

// LogReader returns the reader for a revision whose body has been read, so that its values are masked.
func (v *View) LogReader(head record.Head) logs.Reader {
	return logs.Reader{Pods: v.Pods, Mask: v.Mask, Run: head.MarkOrEmpty().Owner.Run, Revision: head.Revision}
}

// HookLogs returns what a hook's live objects have printed.
func (v *View) HookLogs(ctx context.Context, reader logs.Reader, body *record.Body, h hook.Hook) (all []protocol.Log) {
	for _, live := range v.Hooks(body, ready.Silent).Printing(ctx, h) {
		all = append(all, reader.OfHook(ctx, string(h.Event), live)...)
	}
	return all
}
