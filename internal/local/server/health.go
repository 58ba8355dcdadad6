package server

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/helmflow/helmflow/internal/local/statedir"
)

// unwritableFor is how long a command waits for room on the disk.
const unwritableFor = time.Minute

// health follows the database's errors. Temporal would only retry them, for ever and in silence.
type health struct {
	dir string
	// giveUp ends the process.
	giveUp func(why string)

	condemn sync.Once
	damaged chan struct{}

	mu sync.Mutex
	// refusal is why the last write has failed, and patience runs from the first such.
	refusal  error
	patience *time.Timer
}

func newHealth(dir string, giveUp func(string)) *health {
	return &health{dir: dir, giveUp: giveUp, damaged: make(chan struct{})}
}

func primaryCode(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code() & 0xff
	}
	return sqlite3.SQLITE_OK
}

// Failed implements database.Observer.
func (h *health) Failed(err error) {
	switch primaryCode(err) {
	case sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB:
		h.condemn.Do(func() {
			// If these cannot be written, the next server finds the damage for itself.
			_ = os.WriteFile(filepath.Join(h.dir, statedir.DamageNote), fmt.Appendln(nil, time.Now().Format(time.RFC3339Nano), err), 0o600)
			_ = os.WriteFile(filepath.Join(h.dir, databaseFile+condemnedSuffix), nil, 0o600)
			close(h.damaged)
		})
	case sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY:
		h.mu.Lock()
		defer h.mu.Unlock()
		refusal := fmt.Errorf("cannot write to the state directory %s: %w; make room on its disk", filepath.Dir(h.dir), err)
		if h.refusal = refusal; h.patience == nil {
			h.patience = time.AfterFunc(unwritableFor, func() { h.giveUp(refusal.Error() + ", and run the command again") })
		}
	}
}

// Committed implements database.Observer.
func (h *health) Committed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.patience != nil {
		h.patience.Stop()
		h.refusal, h.patience = nil, nil
	}
}

// unwritable returns why the database takes no writes, or nil.
func (h *health) unwritable() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.refusal
}
