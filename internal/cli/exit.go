package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// The exit codes. Those of a run's phases are api.Phase.ExitCode.
const (
	exitFailed      = 1
	exitBadInput    = 2
	exitCancelled   = 3
	exitUnreachable = 4
	exitDifferences = 5
)

// exitCode ends a command that has already said why.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

func exitWith(code int) error {
	if code == 0 {
		return nil
	}
	return exitCode(code)
}

// failure is what -o json prints for an error.
type failure struct {
	Error    string           `json:"error"`
	ExitCode int              `json:"exitCode"`
	Reason   api.Reason       `json:"reason,omitempty"`
	Faults   stackfile.Faults `json:"faults,omitempty"`
}

func (a *app) exit(cmd *cobra.Command, err error) int {
	if code, ok := errors.AsType[exitCode](err); ok || err == nil {
		return int(code)
	}
	err = cmp.Or(control.NoNamespace(err), err)
	f := failure{Error: a.advice(err.Error()), ExitCode: exitFailed}
	f.Faults, _ = errors.AsType[stackfile.Faults](err)
	switch {
	case a.interrupted.Err() != nil:
		f.Error, f.ExitCode = "interrupted", exitCancelled
	case f.Faults != nil, errors.Is(err, control.ErrInput):
		f.ExitCode = exitBadInput
	case errors.Is(err, control.ErrAccess):
		f.Reason = api.ReasonAccess
	case errors.Is(err, control.ErrUnreachable):
		f.ExitCode = exitUnreachable
	}
	if f.Faults != nil {
		a.sayf("%s", f.Error)
	} else {
		a.sayf("helmflow: %s", f.Error)
	}
	if flag := cmd.Flags().Lookup("output"); flag != nil && flag.Value.String() == formatJSON {
		_ = a.encode(formatJSON, f) // The exit code is what counts.
	}
	return f.ExitCode
}

// sayf writes a line of progress or advice. Losing it must not change the outcome.
func (a *app) sayf(format string, args ...any) {
	_ = report.Lines(a.stderr, a.advice(fmt.Sprintf(format, args...)))
}
