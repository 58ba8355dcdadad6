package activities

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/helmflow/helmflow/internal/access/policy"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// policyPoll is how often the policy's file is looked at.
const policyPoll = 500 * time.Millisecond

// policyFile has the last good content of a file.
type policyFile struct {
	path string
	atomic.Pointer[policy.Policy]
}

func (f *policyFile) read() error {
	read, err := stackfile.ReadPolicy(f.path)
	if err == nil {
		f.Store(read)
	}
	return err
}

// follow takes a change once the file has stood still for one look: half of a policy may parse, and allow more than all of it.
func (f *policyFile) follow(ctx context.Context, logger *slog.Logger) {
	var seen, taken []byte
	for first := true; kube.Sleep(ctx, policyPoll) == nil; {
		before := seen
		seen, _ = os.ReadFile(f.path) // Reading it as a policy reports the error.
		if !bytes.Equal(seen, before) || !first && bytes.Equal(seen, taken) {
			continue
		}
		was := f.Load()
		if err := f.read(); err != nil {
			logger.Error("the policy is not valid, so the last good one stays", "error", err.Error())
		} else if !first || !reflect.DeepEqual(was, f.Load()) {
			logger.Info("the policy has changed", "identities", len(f.Load().Identities))
		}
		taken, first = seen, false
	}
}
