// Package hold answers one question for Stacks, waves and the lock: may it change now?
package hold

import (
	"fmt"
	"time"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Decide returns what keeps a change from being made now, which is the zero Hold if nothing does. freezes are those that cover it.
func Decide(now time.Time, calendar Calendar, freezes []protocol.Freeze) (hold protocol.Hold) {
	if last := Longest(now, freezes); last != nil {
		if hold = (protocol.Hold{Why: calendar.Describe(*last), Frozen: true}); last.Until.IsZero() {
			return hold
		}
		now = last.Until
	}
	open, reason := calendar.Open(now)
	if open {
		if hold.Frozen {
			hold.Until = now
		}
		return hold
	}
	if reason != "" {
		reason = " (" + protocol.Excerpt(reason, protocol.MaxReason) + ")"
	}
	closed := "the window is closed" + reason + " and never opens again"
	if hold.Until = calendar.Next(now); !hold.Until.IsZero() {
		closed = "the window is closed" + reason + " until " + calendar.Format(hold.Until)
	}
	if hold.Frozen {
		closed = hold.Why + "; then " + closed
	}
	hold.Why = closed
	return hold
}

// Longest returns the freeze that ends last, or nil if none lasts.
func Longest(now time.Time, freezes []protocol.Freeze) (last *protocol.Freeze) {
	for i, freeze := range freezes {
		if freeze.Lasts(now) && (last == nil || !last.Until.IsZero() && freeze.Lasts(last.Until)) {
			last = &freezes[i]
		}
	}
	return last
}

// Describe says who has set a freeze, until when and why.
func (c Calendar) Describe(freeze protocol.Freeze) string {
	until := "with no end"
	if !freeze.Until.IsZero() {
		until = "until " + c.Format(freeze.Until)
	}
	by := ""
	if freeze.By != "" {
		by = "by " + freeze.By + " "
	}
	return fmt.Sprintf("frozen %s%s: %s", by, until, freeze.Reason)
}

// In returns a calendar that is always open.
func In(zone *time.Location) Calendar { return Calendar{zone: zone} }
