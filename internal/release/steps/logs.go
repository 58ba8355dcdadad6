package steps

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/hook"
	"github.com/helmflow/helmflow/internal/release/logs"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

const (
	// keepTime bounds what reading and keeping logs may add to a step. It must outlast the queue of a worker whose releases all end a hook at once.
	keepTime = 20 * time.Second
	// troubledObjects bounds the objects of a failed wait whose logs are kept.
	troubledObjects = 3
)

// keepLogs does its best: a deployer need not have the rights to.
func (l keeper) keepLogs(ctx context.Context, head record.Head, failed bool, read func(context.Context, logs.Reader) []protocol.Log) {
	verb := head.MarkOrEmpty().Verb
	if verb == protocol.VerbUninstall && !failed {
		return // They would go with the record in a moment.
	}
	ctx, cancel := context.WithTimeout(ctx, keepTime)
	defer cancel()
	defer func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			warn.Printf(ctx, "some logs are not kept, as the cluster has not given them within %s", keepTime)
		}
	}()
	found := read(ctx, l.LogReader(head))
	owners := l.ownedBy(head)
	if failed && verb == protocol.VerbInstall && l.Spec.OnInstallFailure == api.FailureUninstall {
		owners = nil // They are all that will be left to tell why.
	}
	for try := 0; len(found) > 0 && try < 3; try++ {
		if err := l.Logs().Add(ctx, found, owners); err == nil || fault.Classify(err).Class != fault.ClassTransient || fault.Classify(err).Cause == fault.CauseWebhook {
			return
		}
	}
}

func (o *owned) keepHookLogs(ctx context.Context, h hook.Hook, failed bool) {
	if h.Runs() {
		o.keepLogs(ctx, o.head, failed, func(ctx context.Context, reader logs.Reader) []protocol.Log {
			return o.HookLogs(ctx, reader, o.body, h)
		})
	}
}

// keepTroubleLogs follows a wait that has failed.
func (o *owned) keepTroubleLogs(ctx context.Context, objects []kube.Object) {
	o.keepLogs(ctx, o.head, true, func(ctx context.Context, reader logs.Reader) []protocol.Log {
		awaited, judge, _ := ready.Readiness(objects, o.Spec.Health, o.Spec.WaitForJobs) // The wait has had the same.
		found := make([][]protocol.Log, len(awaited))
		_ = kube.Each(len(awaited), func(i int) error { // What cannot be read is left out.
			live, err := o.Cluster.Get(ctx, awaited[i])
			if live != nil && !judge(i, live).Done {
				found[i] = reader.OfTrouble(ctx, live)
			}
			return err
		})
		found = slices.DeleteFunc(found, func(some []protocol.Log) bool { return len(some) == 0 })
		return slices.Concat(found[:min(len(found), troubledObjects)]...)
	})
}
