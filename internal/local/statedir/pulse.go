package statedir

import (
	"context"
	"os"
	"strings"
	"time"
)

const (
	// pulseFile lies in a session's folder, and is touched for as long as the command is not suspended.
	pulseFile  = "pulse"
	pulseEvery = 500 * time.Millisecond
)

// beat ends when the session's folder has gone.
func (s *Session) beat() {
	path := s.dir.join(sessionsDir, s.ID, pulseFile)
	for err := os.WriteFile(path, nil, 0o600); err == nil; err = os.Chtimes(path, time.Time{}, time.Now()) {
		time.Sleep(pulseEvery)
	}
	_ = os.Remove(path) // No pulse must not look like one that has stopped.
}

// AwaitStandstill reports true once the command that serves a queue has had no pulse for a time, and false
// if the context ends first. It counts its own looks, so that a machine that has slept suspends nobody.
func (d *Dir) AwaitStandstill(ctx context.Context, queue string, still time.Duration) bool {
	id := strings.TrimPrefix(queue, queuePrefix)
	var last time.Time
	for unchanged := time.Duration(0); sessionID.MatchString(id) && sleep(ctx, pulseEvery); {
		switch info, err := os.Stat(d.join(sessionsDir, id, pulseFile)); {
		case err != nil:
			return false // It has ended, or is an older helmflow.
		case !info.ModTime().Equal(last):
			last, unchanged = info.ModTime(), 0
		case unchanged+pulseEvery >= still:
			return true
		default:
			unchanged += pulseEvery
		}
	}
	return false
}
