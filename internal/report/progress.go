package report

import (
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/helmflow/helmflow/api"
)

// Progress shows a run while it goes on. It is safe for concurrent use, and
// ignores errors of its writer: a lost log must not end a deploy.
type Progress interface {
	// Update takes the newest status, which the caller may change afterwards.
	Update(api.RunStatus)
	// Note prints a line that stays. Writing past a live view would garble it.
	Note(text string)
	// Close ends the output, and erases a live view to make room for the Summary.
	Close()
}

// view is one way to show progress. Its calls never overlap.
type view interface {
	update(run *api.RunStatus, now time.Time)
	tick(now time.Time)
	note(text string, now time.Time)
	close()
}

// NewProgress returns a live view if w is a capable terminal, and else plain lines.
func NewProgress(w io.Writer) Progress {
	file, ok := w.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" || !term.IsTerminal(int(file.Fd())) {
		return drive(newPlainView(w), time.Second)
	}
	size := func() (int, int) {
		width, height, err := term.GetSize(int(file.Fd()))
		if err != nil || width < 1 || height < 1 {
			return 80, 24
		}
		return width, height
	}
	return drive(&liveView{w: w, size: size, colour: os.Getenv("NO_COLOR") == ""}, frameInterval)
}

type progress struct {
	mu   sync.Mutex
	view view // nil once closed
	done chan struct{}
}

func drive(v view, interval time.Duration) *progress {
	p := &progress{view: v, done: make(chan struct{})}
	go func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-p.done:
				return
			case now := <-ticks:
				p.with(func(v view) { v.tick(now) })
			}
		}
	}()
	return p
}

func (p *progress) with(use func(view)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.view != nil {
		use(p.view)
	}
}

func (p *progress) Update(run api.RunStatus) { p.with(func(v view) { v.update(&run, time.Now()) }) }

func (p *progress) Note(text string) { p.with(func(v view) { v.note(fullText(text), time.Now()) }) }

func (p *progress) Close() {
	p.with(func(v view) {
		v.close()
		p.view = nil
		close(p.done)
	})
}

// keep copies a status into memory that it reuses.
func keep(kept, run *api.RunStatus) {
	releases, clusters := append(kept.Releases[:0], run.Releases...), append(kept.Clusters[:0], run.Clusters...)
	*kept = *run
	kept.Releases, kept.Clusters = releases, clusters
}
