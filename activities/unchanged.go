package activities

import (
	"context"
	"strings"
	"time"

	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// checkTime bounds how long one slow repository can hold up a batch.
const checkTime = 3 * time.Second

func (a *activities) findUnchanged(ctx context.Context, in protocol.CheckInput) (protocol.CheckResult, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	var releases []*inspect.Inspection
	for _, id := range in.Releases {
		call := in.Call
		call.Release.Namespace, call.Release.Name, _ = strings.Cut(id, "/")
		// The release's own workflow reports what is wrong with it.
		if release, err := a.inspection(ctx, call); err == nil {
			releases = append(releases, release)
		}
	}
	return inspect.FindUnchanged(ctx, a.engine.Driver, releases), nil
}
