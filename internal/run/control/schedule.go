package control

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// DriftSchedule is the Temporal Schedule that checks one stack on one cluster.
type DriftSchedule struct {
	ID     string
	client *Client
	stack  *Stack
}

// DriftSchedule returns the stack's schedule, which need not exist.
func (c *Client) DriftSchedule(stack *Stack) DriftSchedule {
	return DriftSchedule{strings.TrimSuffix("drift/"+stack.Target.ID+"/"+stack.Name+"/"+stack.Environment, "/"), c, stack}
}

// Keep creates the schedule, or updates it and lets it run again.
func (d DriftSchedule) Keep(ctx context.Context, every time.Duration, notify Notify) error {
	stack := d.stack.Names()
	in := protocol.DriftInput{Version: protocol.Version, Releases: stack.Releases, Call: protocol.Call{
		Cluster: stack.Target.Name, Run: protocol.Run{Stack: stack.Name, Environment: stack.Environment},
	}}
	guarded, err := d.client.guarded(ctx, stack)
	if guarded {
		in.Call.Run.Grant = d.ID
		_, err = d.client.admit(ctx, stack.Target, protocol.Request{Run: in.Call.Run, Workflow: d.ID, Schedule: &in, Receivers: notify.Receivers}, nil)
	}
	if err != nil && !errors.Is(err, ErrUnreachable) || guarded && err != nil {
		return err
	}
	if in.Audience, err = notify.audience(); err == nil {
		err = d.client.address(ctx, in.Audience, notify, in.Call.Run, []*Stack{stack})
	}
	if err != nil {
		return err
	}
	spec := client.ScheduleSpec{Intervals: []client.ScheduleIntervalSpec{{Every: every}}, Jitter: every / 10}
	action := &client.ScheduleWorkflowAction{
		ID: d.ID, Workflow: protocol.DriftWorkflow, TaskQueue: stack.Target.Queue, WorkflowExecutionTimeout: max(every, shortTimeout),
		Args: []any{in},
	}
	_, err = d.client.Temporal.ScheduleClient().Create(ctx, client.ScheduleOptions{
		ID: d.ID, Spec: spec, Action: action, Overlap: enums.SCHEDULE_OVERLAP_POLICY_SKIP, CatchupWindow: time.Minute, TriggerImmediately: true,
	})
	if errors.Is(err, temporal.ErrScheduleAlreadyRunning) {
		err = d.handle(ctx).Update(ctx, client.ScheduleUpdateOptions{DoUpdate: func(in client.ScheduleUpdateInput) (*client.ScheduleUpdate, error) {
			schedule := in.Description.Schedule
			schedule.Spec, schedule.Action, schedule.State = &spec, action, &client.ScheduleState{}
			return &client.ScheduleUpdate{Schedule: &schedule}, nil
		}})
	}
	return d.explain(err)
}

// Pause stops the checks until the next Keep.
func (d DriftSchedule) Pause(ctx context.Context) error {
	return d.explain(d.handle(ctx).Pause(ctx, client.SchedulePauseOptions{Note: "paused by helmflow drift --pause"}))
}

// RemoveDriftSchedules deletes those of a stack's clusters that exist, and returns their IDs. With retired it also
// deletes those of the clusters that its environment no longer has.
func (c *Client) RemoveDriftSchedules(ctx context.Context, stacks []*Stack, retired bool) (removed []string, _ error) {
	var ids []string
	for _, stack := range stacks {
		ids = append(ids, c.DriftSchedule(stack).ID)
	}
	if retired {
		all, err := c.Temporal.ScheduleClient().List(ctx, client.ScheduleListOptions{})
		for err == nil && all.HasNext() {
			var one *client.ScheduleListEntry
			if one, err = all.Next(); err == nil && isOf(one.ID, stacks[0]) && !slices.Contains(ids, one.ID) {
				ids = append(ids, one.ID)
			}
		}
		if err != nil {
			return nil, Unreachablef("list the schedules: %w", err)
		}
	}
	for _, id := range ids {
		schedule := DriftSchedule{ID: id, client: c}
		if err := schedule.handle(ctx).Delete(ctx); err == nil {
			removed = append(removed, id)
		} else if !notFound(err) {
			return removed, schedule.explain(err)
		}
	}
	return removed, nil
}

// isOf reports whether a schedule is one of a stack's environment, on whatever cluster.
func isOf(id string, stack *Stack) bool {
	parts := strings.SplitN(id, "/", 3)
	return len(parts) == 3 && parts[0] == "drift" && stack.Environment != "" && parts[2] == stack.Name+"/"+stack.Environment
}

func (d DriftSchedule) handle(ctx context.Context) client.ScheduleHandle {
	return d.client.Temporal.ScheduleClient().GetHandle(ctx, d.ID)
}

func (d DriftSchedule) explain(err error) error {
	switch {
	case notFound(err):
		return Inputf("there is no schedule %s; --every makes one", d.ID)
	case err != nil:
		return Unreachablef("schedule %s: %w", d.ID, err)
	}
	return nil
}
