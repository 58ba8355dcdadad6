package fetch

import (
	"context"
	"time"

	"github.com/jellydator/ttlcache/v3"
)

// listings shares the documents that say what a source has: indexes, tag lists
// and manifests.
type listings[T any] struct {
	kept    *ttlcache.Cache[string, listing[T]]
	flights flights[listing[T]]
}

type listing[T any] struct {
	value T
	// asked and received are when its download began and ended.
	asked, received time.Time
	size            int
}

func (l listing[T]) bytes() int { return l.size }

// since returns the listing that is kept, if it was asked for no earlier than notBefore.
func (l *listings[T]) since(key string, notBefore time.Time) (listing[T], bool) {
	if kept := l.kept.Get(key); kept != nil && !kept.Value().asked.Before(notBefore) {
		return kept.Value(), true
	}
	return listing[T]{}, false
}

// search calls find on a listing that is no older than notBefore. If a kept one
// does not satisfy find it is downloaded again, so that only a new listing ever
// proves something missing. download also returns the listing's size in memory.
func (l *listings[T]) search(ctx context.Context, key string, notBefore time.Time, download func(context.Context) (T, int, error), find func(T) error) error {
	called := time.Now()
	if notBefore.After(called) { // Temporal's clock is ahead of ours.
		notBefore = called
	}
	if kept, ok := l.since(key, notBefore); ok && find(kept.value) == nil {
		return nil
	}
	for {
		fresh, err := l.flights.share(ctx, key, func(ctx context.Context) (listing[T], error) {
			// Another caller's download may have ended a moment ago.
			if kept, ok := l.since(key, notBefore); ok && kept.received.After(called) {
				return kept, nil
			}
			return l.refresh(ctx, key, download)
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

func (l *listings[T]) refresh(ctx context.Context, key string, download func(context.Context) (T, int, error)) (listing[T], error) {
	asked := time.Now()
	value, size, err := download(ctx)
	fresh := listing[T]{value, asked, time.Now(), size}
	if err == nil {
		l.kept.Set(key, fresh, ttlcache.NoTTL)
	}
	return fresh, err
}
