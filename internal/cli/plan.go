package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

type planOptions struct {
	intentFlags
	findingFlags
	summary bool
}

func newPlan(a *app) *cobra.Command {
	var o planOptions
	cmd := &cobra.Command{
		Use:     "plan",
		Aliases: []string{"diff"},
		Short:   "Show what deploy would do",
		Long: `Show, release by release, what deploy would do: a diff of each object against the
live cluster, the hooks that would run, and what the apiserver would refuse.
It exits with 1 if a deploy would fail. It changes nothing and takes no lock.
Secrets are masked.`,
		Example: `  helmflow plan
  helmflow plan -e production -o markdown --write-lock helmflow.lock
  helmflow plan --exit-code`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.do(cmd.Context(), a) },
	}
	o.intentFlags.add(cmd)
	o.findingFlags.add(cmd)
	cmd.Flags().BoolVar(&o.summary, "summary", false, "show a line for each release, and what is destructive or will fail")
	cmd.Flags().Var(&o.override, "override", "with --from, plan sources that differ, as deploy does with this reason")
	return cmd
}

func (o *planOptions) do(ctx context.Context, a *app) error {
	return o.with(ctx, a, func(s *session, request control.Request) error {
		stacks := request.Stacks()
		if len(stacks) > 1 {
			if err := s.Pin(ctx, stacks); err != nil {
				return err
			}
		}
		findings, err := askEach(stacks, func(stack *control.Stack) ([]protocol.Finding, error) { return o.plan(ctx, s, stack) })
		if err != nil {
			return err
		}
		text, open := outlook(request.Settings.Windows)
		if !open && o.override == "" {
			a.sayf("A deploy that changes something would wait: %s", text)
		}
		view := planView
		if o.summary {
			view.text, view.markdown = report.PlanSummary, report.PlanSummaryMarkdown
			for _, finding := range findings {
				for i := range finding.Objects {
					finding.Objects[i].Diff = ""
				}
			}
		}
		return a.show(o.findingFlags, stacks[0], findings, view)
	})
}

var planView = findingView{"Plan", report.Plan, report.PlanMarkdown, func(f protocol.Finding) bool {
	return f.Answer != protocol.AnswerNothing && f.Answer != protocol.AnswerOrphan
}}

func (o *planOptions) plan(ctx context.Context, s *session, stack *control.Stack) ([]protocol.Finding, error) {
	listed := len(stack.Releases)
	if len(o.stack.Selectors) == 0 {
		if err := s.AddOrphans(ctx, stack); err != nil {
			return nil, err
		}
	}
	if o.prune {
		return s.Plan(ctx, stack)
	}
	var orphans []protocol.Finding
	for _, orphan := range stack.Releases[listed:] {
		orphans = append(orphans, protocol.Finding{Name: orphan.Name, Namespace: orphan.Namespace, Answer: protocol.AnswerOrphan, Stack: stack.Name})
	}
	stack.Releases = stack.Releases[:listed]
	findings, err := s.Plan(ctx, stack)
	return slices.Concat(findings, orphans), err
}
