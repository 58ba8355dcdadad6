package statedir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"sync"

	"github.com/gofrs/flock"
)

const (
	queuePrefix = "local/"
	lifeSuffix  = ".lock"
)

var sessionID = regexp.MustCompile(`^[a-z2-7]{12}$`)

// living keeps open sessions from the garbage collector, which would close their
// files and so declare a running command dead.
var living sync.Map

// Session is one command's presence in the directory. It lives until Close or
// the end of its process, however that comes.
type Session struct {
	ID string

	dir  *Dir
	life *flock.Flock
}

// NewSession starts a session, and removes the folders of dead ones.
func (d *Dir) NewSession() (*Session, error) {
	id := strings.ToLower(rand.Text()[:12])
	s := &Session{ID: id, dir: d, life: flock.New(d.lifeFile(id))}
	if err := d.locked(s.life.Lock); err != nil {
		return nil, fmt.Errorf("start a session in %s: %w", d.path, err)
	}
	living.Store(s, nil)
	if err := os.Mkdir(s.Path(), 0o700); err != nil {
		return nil, errors.Join(fmt.Errorf("start a session: %w", err), s.Close())
	}
	go s.beat()
	for _, dead := range d.deadSessions() {
		_ = os.RemoveAll(d.join(sessionsDir, dead)) // The next sweep tries again.
	}
	return s, nil
}

// Queue is the task queue that only this command's worker serves.
func (s *Session) Queue() string { return queuePrefix + s.ID }

// Path is a private folder that goes away with the session.
func (s *Session) Path() string { return s.dir.join(sessionsDir, s.ID) }

// Close ends the session and removes its folder. Its unlocked file stays as a
// sign for Reap, since the command may leave workflows open.
func (s *Session) Close() error {
	living.Delete(s)
	return errors.Join(os.RemoveAll(s.Path()), s.life.Unlock())
}

// Alive reports whether a task queue may still be served. It is false only for
// a "local/" queue that provably has no session in this directory.
func (d *Dir) Alive(queue string) bool {
	id, local := strings.CutPrefix(queue, queuePrefix)
	if !local {
		return true
	}
	if !sessionID.MatchString(id) {
		return false
	}
	// A shared lock, so that two who ask at once do not take each other for the session.
	probe := flock.New(d.lifeFile(id), flock.SetFlag(os.O_RDONLY))
	free, err := probe.TryRLock()
	_ = probe.Close()
	return !free && !errors.Is(err, fs.ErrNotExist)
}

func (d *Dir) lifeFile(id string) string { return d.join(sessionsDir, id+lifeSuffix) }

// deadSessions lists the ended sessions that have not been forgotten. What
// cannot be read now is found by a later call.
func (d *Dir) deadSessions() (ids []string) {
	// The lock hides a new session's file until that is locked in turn.
	_ = d.locked(func() error {
		entries, err := os.ReadDir(d.join(sessionsDir))
		for _, entry := range entries {
			id, ok := strings.CutSuffix(entry.Name(), lifeSuffix)
			if ok && sessionID.MatchString(id) && !d.Alive(queuePrefix+id) {
				ids = append(ids, id)
			}
		}
		return err
	})
	return ids
}

// forget removes the last traces of dead sessions.
func (d *Dir) forget(ids []string) {
	for _, id := range ids {
		if os.RemoveAll(d.join(sessionsDir, id)) == nil {
			_ = os.Remove(d.lifeFile(id)) // Another command may have been quicker.
		}
	}
}
