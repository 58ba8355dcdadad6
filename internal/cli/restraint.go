package cli

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/plaintext"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/hold"
)

// restraintFlags say what a run does about a freeze or a closed window.
type restraintFlags struct {
	override reason
	noWait   bool
}

// reason is a flag that needs words. It refuses another flag, which a forgotten reason would swallow.
type reason string

func (r *reason) String() string { return string(*r) }
func (r *reason) Type() string   { return "reason" }

func (r *reason) Set(text string) error {
	if text = plaintext.Clean(text); strings.TrimSpace(text) == "" || strings.HasPrefix(text, "-") {
		return control.Inputf("say why, in a few words")
	}
	*r = reason(text)
	return nil
}

func (f *restraintFlags) add(cmd *cobra.Command) {
	cmd.Flags().Var(&f.override, "override", "go through a freeze or a closed window, and put this reason on record")
	cmd.Flags().BoolVar(&f.noWait, "no-wait-for-window", false, "exit with 3 where the run would wait for a freeze to end or a window to open")
}

func (f *restraintFlags) apply(request *control.Request) {
	request.NoWait = f.noWait
	request.OverrideFor(string(f.override))
}

// outlook says whether windows are open now, and when that changes.
func outlook(windows *api.Windows) (text string, open bool) {
	calendar, _ := hold.Read(windows) // The stack has been checked.
	now := time.Now()
	if closed := hold.Decide(now, calendar, nil); closed.Why != "" {
		return closed.Why, false
	}
	closes := calendar.NextClosed(now)
	if closes.IsZero() {
		return "the window is open", true
	}
	text = "the window is open until " + calendar.Format(closes)
	if next := calendar.Next(closes); !next.IsZero() {
		text += ", and opens next on " + calendar.Format(next)
	}
	return text, true
}
