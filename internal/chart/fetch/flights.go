package fetch

import (
	"context"
	"time"

	"resenje.org/singleflight"

	"github.com/helmflow/helmflow/internal/fault"
)

// linger is how long work outlives the last who wanted it. The check for changes gives up on a
// large index after seconds, and the release's own step asks for it a moment later.
const linger = 2 * time.Second

// flights runs work once for all who ask for the same at the same time.
type flights[T any] struct{ group singleflight.Group[string, T] }

// share ends with the caller's context. The work ends soon after all of its callers have.
func (f *flights[T]) share(ctx context.Context, key string, work func(context.Context) (T, error)) (none T, _ error) {
	if err := ctx.Err(); err != nil {
		return none, err
	}
	type result struct {
		value T
		err   error
	}
	wanted, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan result, 1)
	go func() {
		defer giveUp()
		value, _, err := f.group.Do(wanted, key, func(ctx context.Context) (value T, err error) {
			defer f.group.Forget(key) // Whoever comes after its end must not get its result.
			err = fault.Catch(func() (err error) { value, err = work(ctx); return err })
			return value, err
		})
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		time.AfterFunc(linger, giveUp)
		return none, ctx.Err()
	}
}
