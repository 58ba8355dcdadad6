package kube

import (
	"context"
	"time"

	"k8s.io/client-go/util/retry"

	"github.com/helmflow/helmflow/internal/fault"
)

// Try is for work that a step can do without if it is refused. It repeats a request for as long
// as a refusal may be that of a starting apiserver, and then returns it apart from other errors.
func Try(ctx context.Context, do func() error) (refusal, err error) {
	for start := time.Now(); ; {
		if err = do(); err == nil {
			return nil, nil
		}
		treatment := fault.Classify(err)
		inDoubt := treatment.Cause == fault.CauseForbidden || treatment.Cause == fault.CauseUnknownKind
		switch {
		case treatment.Class == fault.ClassPermanent, inDoubt && time.Since(start) >= treatment.Grace:
			return err, nil
		case !inDoubt:
			return nil, err
		}
		if err := Sleep(ctx, time.Second); err != nil {
			return nil, err
		}
	}
}

// Sleep pauses between two looks at the cluster, unless the context ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// Tidy removes something that would expire by itself. It gets past a hiccup, and does not wait out an outage.
func Tidy(remove func() error) {
	ofTheRoad := func(err error) bool { return fault.Classify(err).OfTheRoad() }
	_ = retry.OnError(retry.DefaultBackoff, ofTheRoad, remove)
}
