package fetch

import (
	"io"
	"sync/atomic"
	"time"

	"github.com/helmflow/helmflow/internal/redact"
)

// A transfer has stalled if it takes stallTime to bring stallBytes.
const (
	stallTime  = 20 * time.Second
	stallBytes = 16 << 10
)

var errStalled = redact.Errorf("it has sent less than %d KiB in %s", stallBytes>>10, stallTime)

// paced ends a transfer that has stalled. Only the time spent waiting for the source counts.
type paced struct {
	io.ReadCloser
	// got and waited are since the last stallBytes.
	got     int
	waited  time.Duration
	stalled atomic.Bool
}

func (p *paced) Read(buffer []byte) (int, error) {
	watchdog, began := time.AfterFunc(stallTime-p.waited, func() {
		p.stalled.Store(true)
		_ = p.Close() // That ends the read.
	}), time.Now()
	n, err := p.ReadCloser.Read(buffer)
	watchdog.Stop()
	if p.got, p.waited = p.got+n, p.waited+time.Since(began); p.got >= stallBytes {
		p.got, p.waited = 0, 0
	}
	if p.stalled.Load() {
		return n, errStalled
	}
	return n, err
}
