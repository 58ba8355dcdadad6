package chart

import (
	"context"
	"time"

	"golang.org/x/sync/singleflight"
)

// listings shares the documents that say what a source has: indexes, tag lists
// and manifests.
type listings[T any] struct {
	kept    *lru[listing[T]]
	flights singleflight.Group
}

type listing[T any] struct {
	value T
	// asked is when its download began.
	asked time.Time
}

// search calls find on a listing that is no older than notBefore. If a kept one
// does not satisfy find it is downloaded again, so that only a new listing ever
// proves something missing. download also returns the listing's size in memory.
func (l *listings[T]) search(ctx context.Context, key string, notBefore time.Time, download func(context.Context) (T, int, error), find func(T) error) error {
	if now := time.Now(); notBefore.After(now) { // Temporal's clock is ahead of ours.
		notBefore = now
	}
	if kept, ok := l.kept.get(key); ok && !kept.asked.Before(notBefore) && find(kept.value) == nil {
		return nil
	}
	for {
		fresh, err := share(ctx, &l.flights, key, func(ctx context.Context) (listing[T], error) {
			asked := time.Now()
			value, size, err := download(ctx)
			if err == nil {
				l.kept.put(key, listing[T]{value, asked}, size+1<<10)
			}
			return listing[T]{value, asked}, err
		})
		if err != nil {
			return err
		}
		// The download that was joined may have begun before the run did.
		if !fresh.asked.Before(notBefore) {
			return find(fresh.value)
		}
	}
}
