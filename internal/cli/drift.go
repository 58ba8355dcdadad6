package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

type driftOptions struct {
	stack  stackFlags
	target targetFlags
	findingFlags
	every         api.Duration
	pause, remove bool
}

func newDrift(a *app) *cobra.Command {
	var o driftOptions
	cmd := &cobra.Command{
		Use:   "drift",
		Short: "Compare live objects with what was deployed",
		Long: `Compare each release's live objects with its stored manifest, and say which fields
changed and who changed them. It changes nothing.

With --every, keep a Temporal Schedule that checks the stack from its workers, and
corrects the releases whose drift.mode is "correct".`,
		Example: `  helmflow drift --exit-code
  helmflow drift -e production --every 10m
  helmflow drift -e production --pause`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.do(cmd.Context(), a) },
	}
	o.stack.add(cmd)
	o.target.add(cmd)
	o.add(cmd)
	cmd.Flags().Var(duration{&o.every}, "every", "check this often from now on, or again after --pause; shared mode only")
	cmd.Flags().BoolVar(&o.pause, "pause", false, "pause the stack's schedule")
	cmd.Flags().BoolVar(&o.remove, "remove", false, "remove the stack's schedule")
	return cmd
}

func (o *driftOptions) do(ctx context.Context, a *app) error {
	schedules := len(slices.DeleteFunc([]bool{o.every != 0, o.pause, o.remove}, func(set bool) bool { return !set }))
	if schedules > 1 {
		return control.Inputf("--every, --pause and --remove exclude each other")
	}
	if _, shared, _ := o.target.shared(); schedules == 1 && !shared {
		return control.Inputf("a schedule needs shared mode, whose workers stay up: set TEMPORAL_ADDRESS")
	}
	if o.every != 0 && time.Duration(o.every) < time.Second {
		return control.Inputf("--every %s is too often: the least is 1s", o.every)
	}
	// The records say what was deployed, so no chart, value or key is needed.
	o.stack.StructureOnly = true
	if o.every != 0 {
		o.stack.Notifies, o.stack.Only = true, api.EventDrift
	}
	resolved, err := a.load(ctx, o.stack, &o.target)
	if err != nil {
		return err
	}
	s, request, err := a.connectFor(ctx, &o.target, resolved, api.OperationDeploy)
	if err != nil {
		return err
	}
	defer s.close()
	stacks := request.Stacks()
	for _, stack := range stacks {
		stack.Releases = present(stack.Releases)
	}
	if schedules == 1 {
		return o.schedule(ctx, a, s, stacks, control.Notify{Receivers: request.Receivers, Page: request.Page}, request.Partial)
	}
	findings, err := askEach(stacks, func(stack *control.Stack) ([]protocol.Finding, error) {
		return s.Inspect(ctx, stack.Names(), protocol.QuestionDrift)
	})
	if err != nil {
		return err
	}
	return a.show(o.findingFlags, stacks[0], findings, findingView{"Drift", report.Drift, report.DriftMarkdown, func(f protocol.Finding) bool {
		return f.Answer == protocol.AnswerDrifted
	}})
}

func (o *driftOptions) schedule(ctx context.Context, a *app, s *session, stacks []*control.Stack, notify control.Notify, partial bool) error {
	var result struct {
		Schedules []string `json:"schedules"`
		State     string   `json:"state"`
	}
	if o.remove {
		removed, err := s.RemoveDriftSchedules(ctx, stacks, !partial)
		if err != nil {
			return err
		} else if len(removed) == 0 {
			return control.Inputf("there is no schedule %s; --every makes one", s.DriftSchedule(stacks[0]).ID)
		}
		result.Schedules, result.State, stacks = removed, "removed", nil
	}
	for _, stack := range stacks {
		schedule := s.DriftSchedule(stack)
		var err error
		if o.pause {
			result.State, err = "paused", schedule.Pause(ctx)
		} else {
			result.State, err = "every "+o.every.String(), schedule.Keep(ctx, time.Duration(o.every), notify)
		}
		if err != nil {
			return err
		}
		result.Schedules = append(result.Schedules, schedule.ID)
	}
	return a.print(o.output, result, func() error {
		return report.Lines(a.stdout, strings.Join(result.Schedules, ", ")+": "+result.State)
	})
}
