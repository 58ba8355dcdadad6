package cli

import (
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/foresight"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// findingFlags say how plan and drift report.
type findingFlags struct {
	output   choice
	exitCode bool
}

func (f *findingFlags) add(cmd *cobra.Command) {
	f.output.addOutput(cmd, formatMarkdown)
	cmd.Flags().BoolVar(&f.exitCode, "exit-code", false, "exit with 5 if there are differences")
}

// findingView is how one command's findings read.
type findingView struct {
	title    string
	text     func(io.Writer, []protocol.Finding) error
	markdown func(io.Writer, string, []protocol.Finding) error
	differs  func(protocol.Finding) bool
}

// findingsResult is what -o json prints of a plan or a drift check.
type findingsResult struct {
	Stack       string             `json:"stack"`
	Environment string             `json:"environment,omitempty"`
	Differences bool               `json:"differences"`
	Releases    []protocol.Finding `json:"releases"`
}

// askEach asks the clusters side by side. Of several, one that is out of reach spoils only its own findings.
func askEach(stacks []*control.Stack, ask func(*control.Stack) ([]protocol.Finding, error)) ([]protocol.Finding, error) {
	if len(stacks) == 1 {
		return ask(stacks[0])
	}
	findings, errs := make([][]protocol.Finding, len(stacks)), make([]error, len(stacks))
	var running sync.WaitGroup
	for i, stack := range stacks {
		running.Go(func() {
			if findings[i], errs[i] = ask(stack); errors.Is(errs[i], control.ErrUnreachable) {
				findings[i], errs[i] = unanswered(stack, errs[i]), nil
			}
			for j := range findings[i] {
				findings[i][j].Cluster = stack.Target.Name
			}
		})
	}
	running.Wait()
	return slices.Concat(findings...), errors.Join(errs...)
}

func unanswered(stack *control.Stack, err error) (findings []protocol.Finding) {
	for _, release := range stack.Releases {
		findings = append(findings, protocol.Finding{Name: release.Name, Namespace: release.Namespace, Error: err.Error(), Unreachable: errors.Is(err, control.ErrUnreachable)})
	}
	return findings
}

// exitOfFindings is 0 if every question has its answer, and no failure is foretold.
func exitOfFindings(findings []protocol.Finding) (code int) {
	for _, finding := range findings {
		if foresight.Fails(finding) {
			return exitFailed
		} else if finding.Failed() {
			code = exitUnreachable
		}
	}
	return code
}

func (a *app) show(f findingFlags, stack *control.Stack, findings []protocol.Finding, view findingView) error {
	result := findingsResult{Stack: stack.Name, Environment: stack.Environment, Releases: append([]protocol.Finding{}, findings...)}
	result.Differences = slices.ContainsFunc(findings, func(f protocol.Finding) bool { return !f.Failed() && view.differs(f) })
	code := exitOfFindings(findings)
	if code == 0 && result.Differences && f.exitCode {
		code = exitDifferences
	}
	if err := a.print(f.output, result, func() error {
		if f.output.value != formatMarkdown {
			return view.text(a.stdout, findings)
		}
		title := view.title + " for " + stack.Name
		if stack.Environment != "" {
			title += " in " + stack.Environment
		}
		return view.markdown(a.stdout, title, findings)
	}); err != nil {
		return err
	}
	return exitWith(code)
}
