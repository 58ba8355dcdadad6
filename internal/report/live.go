package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
)

const frameInterval = 100 * time.Millisecond

// liveView redraws a frame in place. Each write leaves the terminal as it found
// it, the cursor visible, so that a command that is killed leaves no mess.
type liveView struct {
	w      io.Writer
	size   func() (width, height int)
	colour bool

	run     api.RunStatus
	started bool
	drawn   []string
}

func (v *liveView) update(run *api.RunStatus, now time.Time) {
	keep(&v.run, run)
	if !v.started {
		v.started = true
		v.tick(now)
	}
}

func (v *liveView) tick(now time.Time) {
	if !v.started {
		return
	}
	width, height := v.size()
	// The last row holds the cursor, and the last column would wrap on some terminals.
	v.draw(frame{run: &v.run, now: now, width: width - 1, height: height - 1, colour: v.colour}.lines())
}

func (v *liveView) note(text string, now time.Time) {
	v.draw(nil)
	_ = writeLog(v.w, text+"\n")
	v.tick(now)
}

func (v *liveView) close() { v.draw(nil) }

func (v *liveView) draw(lines []string) {
	if slices.Equal(lines, v.drawn) {
		return
	}
	var out strings.Builder
	out.WriteString("\r")
	if len(v.drawn) > 0 {
		fmt.Fprintf(&out, "\x1b[%dA", len(v.drawn))
	}
	// Wrapping is off, in case the terminal deems a character wider than we do.
	out.WriteString("\x1b[?7l")
	for i, line := range lines {
		if i >= len(v.drawn) || line != v.drawn[i] {
			out.WriteString("\x1b[2K" + line)
		}
		out.WriteString("\r\n")
	}
	// Line by line: erasing all below the top row pushes a copy into the scrollback.
	out.WriteString("\x1b[2K")
	if surplus := len(v.drawn) - len(lines); surplus > 0 {
		fmt.Fprintf(&out, "%s\x1b[%dA", strings.Repeat("\n\x1b[2K", surplus), surplus)
	}
	out.WriteString("\x1b[?7h")
	v.drawn = lines
	_, _ = io.WriteString(v.w, out.String())
}
