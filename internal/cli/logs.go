package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// followEvery is how often logs that are followed are asked for.
const followEvery = time.Second

type logsOptions struct {
	target   targetFlags
	output   choice
	hook     string
	revision int
	follow   bool
	// stack names an environment, whose clusters are all asked for the release.
	stack stackFlags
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
  helmflow logs api -e production
  helmflow logs shop-1225-101500-k3fx --follow`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("environment") {
				o.stack.Environment = "" // The setting would turn a run's ID into a release's name.
			}
			return o.do(cmd.Context(), a, args[0])
		},
	}
	o.target.add(cmd)
	o.output.addOutput(cmd)
	cmd.Flags().StringVarP(&o.stack.Environment, "environment", "e", "", "ask the clusters of this environment for the release")
	cmd.Flags().StringVar(&o.stack.Path, "file", stackfile.DefaultPath, "stack file that has the environment")
	cmd.Flags().StringVar(&o.hook, "hook", "", "only the hooks or tests with this name or container, or of an event such as pre-upgrade")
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
	source, of, err := o.source(ctx, a, s, target)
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
		logs := []report.ReleaseLog{}
		for _, finding := range findings {
			open = open || of == "" && finding.LockedBy != ""
			logs = append(logs, o.choose(tail.New([]protocol.Finding{finding}), first && of == "", finding.LockedBy)...)
		}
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
func (o *logsOptions) choose(logs []report.ReleaseLog, lastOnly bool, atWork string) []report.ReleaseLog {
	logs = slices.DeleteFunc(logs, func(log report.ReleaseLog) bool {
		_, name, _ := strings.Cut(log.Object, "/")
		return o.hook != "" && (log.Event == "" || !slices.Contains([]string{name, log.Object, log.Event, log.Container}, o.hook)) || o.revision > 0 && log.Revision != o.revision
	})
	if lastOnly && o.revision == 0 && len(logs) > 0 {
		last := logs[len(logs)-1].Run
		if o.follow {
			last = cmp.Or(atWork, last)
		}
		logs = slices.DeleteFunc(logs, func(log report.ReleaseLog) bool { return log.Run != last })
	}
	return logs
}

func (a *app) endLogs(target string, shown int, findings []protocol.Finding) error {
	var kept []string
	for _, finding := range findings {
		if finding.Failed() {
			a.sayf("helmflow: %v", control.FindingError(finding))
		}
		for _, log := range finding.Logs {
			kept = append(kept, fmt.Sprintf("%s of revision %d", log.Object, log.Revision))
		}
	}
	code := exitOfFindings(findings)
	if kept = slices.Compact(kept); shown == 0 && len(kept) > 0 {
		a.sayf("No log of %s fits the flags. The last ones are those of %s", target, strings.Join(kept[max(len(kept)-10, 0):], ", "))
	} else if shown == 0 && code == 0 {
		a.sayf("No such logs are kept for %s. Only hooks, tests and pods that fail leave any, and only if the deploy may read pods/log and write Secrets", target)
	}
	return exitWith(code)
}

// source also returns the run whose logs are wanted, unless the target is a release.
func (o *logsOptions) source(ctx context.Context, a *app, s *session, target string) (logSource, string, error) {
	if !strings.Contains(target, "/") && o.stack.Environment == "" {
		run, err := s.Run(ctx, target)
		if err != nil {
			return nil, "", err
		}
		return run.Touched, run.ID, nil
	}
	stacks, err := o.places(ctx, a, s, target)
	return func(ctx context.Context) ([]*control.Stack, bool, error) {
		for i := 0; i < len(stacks) && o.follow; i++ {
			if runs, err := s.Engagements(ctx, stacks[i].Target.ID, stacks[i].Releases[0].ID()); err != nil || len(runs) > 0 {
				return stacks, true, err
			}
		}
		return stacks, false, nil
	}, "", err
}

// places returns a stack of that one release for each cluster to ask.
func (o *logsOptions) places(ctx context.Context, a *app, s *session, target string) (stacks []*control.Stack, _ error) {
	if o.stack.Environment == "" {
		stack, err := s.only(ctx, target, &o.target)
		return []*control.Stack{stack}, err
	}
	target, err := o.target.takeCluster(target)
	if err != nil {
		return nil, err
	}
	o.stack.StructureOnly = true
	resolved, err := a.load(ctx, o.stack, &o.target)
	if err != nil {
		return nil, err
	}
	request, err := s.request(resolved, api.OperationDeploy)
	for _, stack := range request.Stacks() {
		for _, release := range stack.Names().Releases {
			if target == release.ID() || target == release.Name {
				stacks = append(stacks, &control.Stack{Target: stack.Target, Stack: api.Stack{Releases: []api.Release{release}}})
			}
		}
	}
	if err == nil && stacks == nil {
		err = control.Inputf("the environment %s has no release %q; for a run, leave -e out", resolved.Environment, target)
	}
	return stacks, err
}
