package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// followEvery is how often logs that are followed are asked for.
const followEvery = time.Second

type logsOptions struct {
	target   targetFlags
	output   choice
	hook     string
	revision int
	follow   bool
}

func newLogs(a *app) *cobra.Command {
	var o logsOptions
	cmd := &cobra.Command{
		Use:   "logs RUN | NAMESPACE/NAME",
		Short: "Show what hooks, tests and failed pods have printed",
		Long: `Show the logs of a run, or those of the last run that left any for a release. They are
kept in the cluster, masked, so they outlast the pods and the machine that deployed.
With --follow, show them as they come until the run or the release's work ends.`,
		Example: `  helmflow logs shop/api --hook migrate
  helmflow logs shop-1225-101500-k3fx --follow`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.do(cmd.Context(), a, args[0]) },
	}
	o.target.add(cmd)
	o.output.addOutput(cmd)
	cmd.Flags().StringVar(&o.hook, "hook", "", "only the hook or the test of this name, or those of an event such as pre-upgrade")
	cmd.Flags().IntVar(&o.revision, "revision", 0, "the logs of this revision")
	cmd.Flags().BoolVarP(&o.follow, "follow", "f", false, "go on until the work ends; with -o json, print an object for each new part")
	return cmd
}

// logSource returns the releases to ask, and whether more may come of others.
type logSource func(context.Context) (stacks []*control.Stack, open bool, err error)

func (o *logsOptions) do(ctx context.Context, a *app, target string) error {
	s, err := a.connect(ctx, &o.target, true)
	if err != nil {
		return err
	}
	defer s.close()
	source, of, err := o.source(ctx, s, target)
	if err != nil {
		return err
	}
	tail, shown := report.NewLogTail(), 0
	for first := true; ; first = false {
		stacks, open, err := source(ctx)
		if err != nil {
			return err
		}
		findings, err := askEach(stacks, func(stack *control.Stack) ([]protocol.Finding, error) {
			return s.Ask(ctx, stack, protocol.QuestionLogs, protocol.Terms{Of: of, Seen: tail.Seen()})
		})
		if err != nil {
			return err
		}
		open = open || of == "" && findings[0].LockedBy != ""
		logs := o.choose(tail.New(findings), first && of == "", findings)
		if shown += len(logs); len(logs) > 0 || !o.follow {
			if err := a.print(o.output, map[string][]report.ReleaseLog{"logs": logs}, func() error { return tail.Write(a.stdout, logs) }); err != nil {
				return err
			}
		}
		if !o.follow || !open {
			return a.endLogs(target, shown, findings)
		}
		if err := kube.Sleep(ctx, followEvery); err != nil {
			return err
		}
	}
}

// choose applies the flags. With lastOnly it leaves out all runs but the one at work, or else the last.
func (o *logsOptions) choose(logs []report.ReleaseLog, lastOnly bool, findings []protocol.Finding) []report.ReleaseLog {
	logs = slices.DeleteFunc(logs, func(log report.ReleaseLog) bool {
		_, name, _ := strings.Cut(log.Object, "/")
		return o.hook != "" && (log.Event == "" || !slices.Contains([]string{name, log.Object, log.Event}, o.hook)) || o.revision > 0 && log.Revision != o.revision
	})
	if lastOnly && o.revision == 0 && len(logs) > 0 {
		last := logs[len(logs)-1].Run
		if o.follow {
			last = cmp.Or(findings[0].LockedBy, last)
		}
		logs = slices.DeleteFunc(logs, func(log report.ReleaseLog) bool { return log.Run != last })
	}
	return logs
}

func (a *app) endLogs(target string, shown int, findings []protocol.Finding) error {
	for _, finding := range findings {
		if finding.Failed() {
			a.sayf("helmflow: %v", control.FindingError(finding))
		}
	}
	code := exitOfFindings(findings)
	if shown == 0 && code == 0 {
		a.sayf("No such logs are kept for %s. Only hooks, tests and pods that fail leave any, and only if the deploy may read pods/log and write Secrets", target)
	}
	return exitWith(code)
}

// source also returns the run whose logs are wanted, unless the target is a release.
func (o *logsOptions) source(ctx context.Context, s *session, target string) (logSource, string, error) {
	if !strings.Contains(target, "/") {
		run, err := s.Run(ctx, target)
		if err != nil {
			return nil, "", err
		}
		return run.Touched, run.ID, nil
	}
	release, err := releaseArgument(target, &o.target)
	cluster, clusterErr := s.target(&o.target)
	stacks := []*control.Stack{{Target: cluster, Stack: api.Stack{Releases: []api.Release{release}}}}
	return func(ctx context.Context) ([]*control.Stack, bool, error) {
		if !o.follow {
			return stacks, false, nil
		}
		runs, err := s.Engagements(ctx, cluster.ID, release.ID())
		return stacks, len(runs) > 0, err
	}, "", cmp.Or(err, clusterErr)
}
