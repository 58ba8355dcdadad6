package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/ci"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
)

const (
	interruptCancels  = "cancel"
	interruptDetaches = "detach"
)

// notifyTime and tokenTime bound a command's wait for its notifications, in local and in shared mode. The former leaves time to say so within 30 s.
const notifyTime, tokenTime = 28 * time.Second, 3 * time.Second

// runFlags say how a command follows its run and reports on it.
type runFlags struct {
	output, onInterrupt choice
	detach              bool
	junit               string
	reason              reason
}

func (f *runFlags) add(cmd *cobra.Command) {
	f.addReports(cmd)
	cmd.Flags().BoolVar(&f.detach, "detach", false, "print the run's ID and return; shared mode only")
	f.onInterrupt.add(cmd, "on-interrupt", "", "what Ctrl-C does (default: cancel in local mode, detach in shared mode)", interruptCancels, interruptDetaches)
}

func (f *runFlags) addReason(cmd *cobra.Command) {
	cmd.Flags().Var(&f.reason, "reason", "why, for the history and the notifications")
}

func (f *runFlags) addReports(cmd *cobra.Command) {
	f.output.addOutput(cmd)
	cmd.Flags().StringVar(&f.junit, "junit", "", "write a JUnit report to this file")
}

// runResult is what -o json prints of a run.
type runResult struct {
	api.RunStatus
	ExitCode int    `json:"exitCode"`
	Notes    string `json:"notes,omitempty"`
}

// errDetached ends a command that has left its run open.
var errDetached = errors.New("detached")

// carryOut starts a run, follows it and reports.
func (a *app) carryOut(ctx context.Context, s *session, request control.Request, f runFlags) error {
	status, err := a.run(ctx, s, request, f)
	if errors.Is(err, errDetached) {
		return nil
	} else if err != nil {
		return err
	}
	err = a.conclude(s, runResult{RunStatus: status}, f, func() error { return report.Summary(a.stdout, status) })
	a.awaitNotifications(context.WithoutCancel(ctx), s, status.ID, request.Receivers)
	return err
}

// awaitNotifications keeps a local command alive, which is their worker. A shared one stays a moment if the job's own token must deliver them.
func (a *app) awaitNotifications(ctx context.Context, s *session, id string, receivers []api.Receiver) {
	limit := notifyTime
	if !s.local {
		limit, receivers = tokenTime, slices.DeleteFunc(slices.Clone(receivers), func(r api.Receiver) bool {
			forge := cmp.Or(r.GitHub, r.GitLab)
			return forge == nil || forge.Token == ""
		})
	}
	if len(receivers) == 0 {
		return
	}
	lost, pending := s.AwaitNotifications(ctx, id, limit)
	for _, line := range lost {
		a.sayf("Warning: %s", line)
	}
	for _, line := range pending {
		if s.local {
			a.sayf("Warning: %s; this command waits no longer, and the next one with these receivers sends them", line)
		} else {
			a.sayf("Warning: %s; the workers go on trying", line)
		}
	}
}

// run starts a run and follows it to its end.
func (a *app) run(ctx context.Context, s *session, request control.Request, f runFlags) (api.RunStatus, error) {
	if f.detach && s.local {
		return api.RunStatus{}, control.Inputf("--detach needs shared mode: in local mode this command is the worker")
	}
	request.Origin.Reason = cmp.Or(string(f.reason), request.Origin.Reason)
	for _, stack := range request.Stacks() {
		a.releases.Add(int64(len(stack.Releases)))
	}
	for {
		run, err := s.Start(ctx, request)
		if err != nil && a.startsOver(ctx, s) {
			continue
		} else if err != nil {
			return api.RunStatus{}, err
		}
		a.introduce(s, run)
		s.grant = run.Grant()
		if f.detach {
			run.AwaitHandOver()
			return api.RunStatus{}, cmp.Or(a.print(f.output, struct {
				ID       string `json:"id"`
				Attached bool   `json:"attached"`
			}{run.ID, run.Attached}, func() error { return report.Lines(a.stdout, run.ID) }), errDetached)
		}
		cancels := f.onInterrupt.value == interruptCancels || f.onInterrupt.value == "" && s.local && !run.Attached
		status, err := a.follow(ctx, s, run, cancels)
		if ctx.Err() != nil {
			run.AwaitHandOver()
		}
		if errors.Is(err, control.ErrUnreachable) && a.startsOver(ctx, s) {
			continue
		}
		// In local mode the run that this command attached to dies with its own command.
		if err != nil || !run.Attached || !s.local || !run.Terminated() {
			return status, err
		}
	}
}

// startsOver reports whether the run has gone with a damaged database. The cluster holds all that the next one needs.
func (a *app) startsOver(ctx context.Context, s *session) bool {
	if !s.wiped() || ctx.Err() != nil {
		return false
	}
	a.sayf("The state directory's database was damaged, and has been set aside with the list of past runs; going on with a new one")
	return true
}

func (a *app) introduce(s *session, run *control.Run) {
	if run.Attached {
		a.sayf("Attached to the open run %s, which has the same input", run.ID)
	} else {
		a.sayf("Run %s", run.ID)
	}
	if link := s.link(run); link != "" {
		a.sayf("Web UI: %s", link)
	}
}

// follow shows a run until it ends. An interrupt either cancels the run or leaves it.
func (a *app) follow(interrupted context.Context, s *session, run *control.Run, cancels bool) (api.RunStatus, error) {
	progress := report.NewProgress(a.stderr)
	ctx := interrupted
	if cancels {
		ctx = context.WithoutCancel(interrupted)
		defer context.AfterFunc(interrupted, func() {
			progress.Note("Cancelling; interrupt again to exit at once")
			if err := run.Signal(ctx, api.SignalCancel, api.Signal{By: ci.Origin().Actor, Reason: "the command was interrupted"}); err != nil {
				progress.Note(err.Error())
			}
		})()
	}
	var shown *api.Approval
	status, err := run.Follow(ctx, func(status api.RunStatus) bool {
		if status.Approval != nil && status.Approval != shown {
			shown = status.Approval
			progress.Note(report.Approval(shown))
		}
		progress.Update(a.withAdvice(status))
		return true
	})
	progress.Close()
	status = a.withAdvice(status)
	if ctx.Err() == nil {
		return status, err
	}
	if s.owns && !run.Attached {
		a.sayf("Left the run %s as it is; the same command resumes it", run.ID)
	} else {
		a.sayf("The run goes on: helmflow status %s --watch", run.ID)
	}
	return status, exitCode(exitUnreachable)
}

// conclude prints a finished run and returns its exit code. A report that
// cannot be written does not change what happened to the releases.
func (a *app) conclude(s *session, result runResult, f runFlags, text func() error) error {
	status := result.RunStatus
	result.ExitCode = status.Phase.ExitCode()
	errs := []error{a.print(f.output, result, text)}
	if f.junit != "" {
		errs = append(errs, writeFile(f.junit, os.O_TRUNC, func(w io.Writer) error { return report.JUnit(w, status) }))
	}
	if os.Getenv("GITHUB_ACTIONS") == "true" {
		errs = append(errs, report.GitHubAnnotations(a.stderr, status))
	}
	if path := os.Getenv("GITHUB_STEP_SUMMARY"); path != "" {
		link := s.lastingLink(status.ID)
		errs = append(errs, writeFile(path, os.O_APPEND, func(w io.Writer) error { return report.GitHubSummary(w, status, link) }))
	}
	if err := errors.Join(errs...); err != nil {
		a.sayf("helmflow: %v", err)
	}
	if s.owns && s.hosts() {
		a.sayf("The Web UI's link ends with this command; to see the run again: helmflow ui")
	}
	return exitWith(result.ExitCode)
}

// lastingLink returns nothing in local mode, where a link holds a secret and dies with the command.
func (s *session) lastingLink(id string) string {
	if s.local || s.ui() == "" {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	run, err := s.Run(ctx, id)
	if err != nil {
		return ""
	}
	return s.link(run)
}

func writeFile(path string, mode int, write func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|mode, 0o644)
	if err != nil {
		return fmt.Errorf("write a report: %w", err)
	}
	return errors.Join(write(file), file.Close())
}
