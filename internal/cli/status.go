package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

type statusOptions struct {
	target targetFlags
	run    runFlags
	watch  bool
	newest control.Filter
}

func newStatus(a *app) *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:   "status [RUN | NAMESPACE/NAME]",
		Short: "Show what a run or a release is doing, and why",
		Long: `Show a run, by default the newest; or a release's revisions and the run that is
working on it. With --watch, follow the run to its end and exit with its code.`,
		Example: `  helmflow status
  helmflow status shop-1225-101500-k3fx --watch
  helmflow status shop/api`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			target := strings.Join(args, "")
			if target != "" && cmd.Flags().Changed("environment") {
				return control.Inputf("-e chooses an environment's newest run: leave that or %s out", target)
			}
			if strings.Contains(target, "/") {
				return o.showRelease(cmd.Context(), a, target)
			}
			if !cmd.Flags().Changed("environment") {
				o.newest.Environment = "" // The setting is for commands that read a stack.
			}
			s, run, err := a.connectToRun(cmd.Context(), &o.target, target, o.newest)
			if err != nil {
				return err
			}
			defer s.close()
			return o.showRun(cmd.Context(), a, s, run)
		},
	}
	o.target.add(cmd)
	o.run.addReports(cmd)
	cmd.Flags().StringVarP(&o.newest.Environment, "environment", "e", "", "show the newest run of this environment")
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "follow the run to its end, and exit with its code")
	return cmd
}

// connectToRun finds a run by its ID, or with none the newest that passes a filter.
func (a *app) connectToRun(ctx context.Context, t *targetFlags, id string, newest control.Filter) (*session, *control.Run, error) {
	s, err := a.connect(ctx, t, false)
	if err != nil {
		return nil, nil, err
	}
	var run *control.Run
	if id == "" {
		id, err = newestRun(ctx, s, newest)
	}
	if err == nil {
		run, err = s.Run(ctx, id)
	}
	if err != nil {
		s.close()
		return nil, nil, err
	}
	return s, run, nil
}

func newestRun(ctx context.Context, s *session, filter control.Filter) (string, error) {
	filter.Limit = 1
	runs, err := s.Runs(ctx, filter)
	if err != nil {
		return "", err
	}
	if len(runs) == 0 {
		return "", control.Inputf("there has been no run%s yet", protocol.Labelled(" of the environment ", filter.Environment))
	}
	return runs[0].ID, nil
}

func (o *statusOptions) showRun(ctx context.Context, a *app, s *session, run *control.Run) error {
	var status api.RunStatus
	var err error
	if o.watch {
		run.Attached = true
		status, err = a.follow(ctx, s, run, false)
	} else {
		status, err = run.Status(ctx)
		status = a.withAdvice(status)
	}
	if err != nil {
		return err
	}
	ended := a.conclude(s, runResult{RunStatus: status}, o.run, func() error { return report.Summary(a.stdout, status) })
	if !o.watch {
		return nil
	}
	return ended
}

// releaseResult is what -o json prints of a release.
type releaseResult struct {
	protocol.Finding
	// Runs are the open runs that are not done with it.
	Runs []engagement `json:"runs,omitempty"`
}

type engagement struct {
	Run string `json:"run"`
	api.ReleaseStatus
}

func (o *statusOptions) showRelease(ctx context.Context, a *app, id string) error {
	s, err := a.connect(ctx, &o.target, true)
	if err != nil {
		return err
	}
	defer s.close()
	stack, err := s.only(ctx, id, &o.target)
	if err != nil {
		return err
	}
	cluster, release := stack.Target, stack.Releases[0]
	open, err := s.Engagements(ctx, cluster.ID, release.ID())
	if err != nil {
		return err
	}
	if o.watch && len(open) > 0 {
		return o.showRun(ctx, a, s, open[0].Run)
	}
	finding, err := s.ask(ctx, stack, protocol.QuestionStatus)
	if err != nil {
		return err
	}
	if finding.Revision == 0 && len(open) == 0 {
		return control.Inputf("there is no release %s in the namespace %s", release.Name, release.Namespace)
	}
	result := releaseResult{Finding: finding}
	for _, e := range open {
		e.Release.Message = a.advice(e.Release.Message)
		result.Runs = append(result.Runs, engagement{e.Run.ID, e.Release})
	}
	return a.print(o.run.output, result, func() error {
		err := report.Release(a.stdout, finding)
		for _, e := range result.Runs {
			if err == nil {
				err = report.Lines(a.stdout, strings.TrimRight("Run "+e.Run+": "+string(e.Phase)+" "+e.Step+": "+e.Message, ": "))
			}
		}
		return err
	})
}

// ask puts a question about a stack's only release.
func (s *session) ask(ctx context.Context, stack *control.Stack, question protocol.Question) (protocol.Finding, error) {
	findings, err := s.Inspect(ctx, stack, question)
	if err != nil {
		return protocol.Finding{}, err
	}
	return findings[0], control.FindingError(findings[0])
}
