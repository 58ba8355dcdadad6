package kube

import (
	"context"
	"time"

	"github.com/helmflow/helmflow/internal/fault"
)

// Insist is for work that a step can do without if it is refused. It repeats a request for as long
// as a refusal may be that of a starting apiserver, and then returns it apart from other errors.
func Insist(ctx context.Context, do func() error) (refusal, err error) {
	for start := time.Now(); ; {
		if err = do(); err == nil {
			return nil, nil
		}
		verdict := fault.Classify(err)
		inDoubt := verdict.Cause == "forbidden" || verdict.Cause == "unknown-kind"
		switch {
		case verdict.Class == fault.ClassPermanent, inDoubt && time.Since(start) >= verdict.Grace:
			return err, nil
		case !inDoubt:
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(time.Second):
		}
	}
}
