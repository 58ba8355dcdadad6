package bundle

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/jellydator/ttlcache/v3"

	"github.com/helmflow/helmflow/internal/fault"
)

const (
	cacheEntries = 256
	cacheBytes   = 256 << 20
	fetchTimeout = 2 * time.Minute
)

var idPattern = regexp.MustCompile(`^[0-9a-f]{32}$`)

// Store finds bundles by their IDs. A missing bundle is a permanent error.
type Store interface {
	Load(ctx context.Context, id string) (*Bundle, error)
	// Put stores an encoded bundle.
	Put(ctx context.Context, encoded []byte) (Stored, error)
}

// Missing is the error for a bundle that a Store does not have.
func Missing(id string) error {
	return fault.Barredf(fault.CauseWorker, "this worker has no bundle %.40q with the run's charts and values: start the run again", id)
}

// Cache is a Store that keeps the bundles last used, and fetches and decodes
// each once however many callers ask at a time.
type Cache struct {
	fetch   func(ctx context.Context, id string) ([]byte, error)
	flights singleflight.Group
	recent  *ttlcache.Cache[string, *Bundle]
}

// NewCache returns a cache over fetch, which reads an encoded bundle and is
// only given well-formed IDs.
func NewCache(fetch func(ctx context.Context, id string) ([]byte, error)) *Cache {
	// The newest stays even if it is larger than the limit.
	cost := func(item ttlcache.CostItem[string, *Bundle]) uint64 { return uint64(min(item.Value.size, cacheBytes)) }
	return &Cache{fetch: fetch, recent: ttlcache.New(ttlcache.WithCapacity[string, *Bundle](cacheEntries), ttlcache.WithMaxCost(cacheBytes, cost))}
}

// Load implements Store. Errors are not cached.
func (c *Cache) Load(ctx context.Context, id string) (*Bundle, error) {
	if kept := c.recent.Get(id); kept != nil {
		return kept.Value(), nil
	}
	if !idPattern.MatchString(id) {
		return nil, Missing(id)
	}
	// One caller that gives up must not fail the others.
	flight := c.flights.DoChan(id, func() (any, error) { return c.load(context.WithoutCancel(ctx), id) })
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case result := <-flight:
		return result.Val.(*Bundle), result.Err
	}
}

func (c *Cache) load(ctx context.Context, id string) (*Bundle, error) {
	if kept := c.recent.Get(id); kept != nil {
		return kept.Value(), nil
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	encoded, err := c.fetch(ctx, id)
	if err != nil {
		return nil, err
	}
	b, err := Decode(encoded)
	if err == nil {
		c.recent.Set(id, b, ttlcache.NoTTL)
	}
	return b, err
}

// DirStore is the Store of local mode. It keeps bundles unsealed, so its folder must be private.
type DirStore struct {
	*Cache
	dir string
	key []byte
}

// NewDirStore returns the store in dir, whose IDs are keyed with key.
func NewDirStore(dir string, key []byte) *DirStore {
	s := &DirStore{dir: dir, key: key}
	s.Cache = NewCache(s.read)
	return s
}

// Put implements Store.
func (s *DirStore) Put(_ context.Context, encoded []byte) (Stored, error) {
	stored, err := Identify(s.key, encoded)
	if err == nil {
		err = s.write(stored.ID, encoded)
	}
	if err != nil {
		return Stored{}, fmt.Errorf("store the bundle: %w", err)
	}
	return stored, nil
}

func (s *DirStore) path(id string) string { return filepath.Join(s.dir, id+".bundle") }

func (s *DirStore) write(id string, encoded []byte) error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(s.dir, "new-*")
	if err != nil {
		return err
	}
	_, err = file.Write(encoded)
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), s.path(id))
}

func (s *DirStore) read(_ context.Context, id string) ([]byte, error) {
	encoded, err := os.ReadFile(s.path(id))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, Missing(id)
	case err != nil:
		return nil, fmt.Errorf("read the bundle: %w", err)
	case ID(s.key, encoded) != id:
		return nil, errDamaged
	}
	return encoded, nil
}
