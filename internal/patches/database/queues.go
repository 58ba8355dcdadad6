package database

import (
	"context"
	"database/sql"
	"errors"
	"time"

	enumsspb "go.temporal.io/server/api/enums/v1"
	persistencespb "go.temporal.io/server/api/persistence/v1"
	"google.golang.org/protobuf/proto"
)

const queuePoll = 3 * time.Millisecond

// queues are the tables of the tasks that are due at once. No API tells whether they are empty.
var queues = []string{"transfer_tasks", "visibility_tasks"}

// AwaitQueues waits until Temporal has done and deleted the tasks that are due
// now. Later ones do not count, so that another command's work cannot hold it up.
func AwaitQueues(ctx context.Context, db *sql.DB) (waited bool, err error) {
	for _, table := range queues {
		var last sql.NullInt64
		err := db.QueryRowContext(ctx, "SELECT max(task_id) FROM "+table+" WHERE shard_id = 1").Scan(&last)
		for pending := last.Valid; pending && err == nil; {
			time.Sleep(queuePoll)
			err = db.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM "+table+" WHERE shard_id = 1 AND task_id <= ?)", last).Scan(&pending)
		}
		if err != nil {
			return waited, err
		}
		waited = waited || last.Valid
	}
	return waited, nil
}

// DropLeftovers deletes, before Temporal starts, what earlier commands left for
// workflows that have closed. Each activity leaves timeouts behind, and Temporal
// would load a workflow for each one just to discard it, at the very moment
// when the new command wants to get going.
func DropLeftovers(ctx context.Context, tx *sql.Tx) error {
	open, err := openWorkflows(ctx, tx)
	if err != nil {
		return err
	}
	if err := dropTimeouts(ctx, tx, open); err != nil || len(open) > 0 {
		return err
	}
	// Every command had task queues of its own.
	_, err = tx.ExecContext(ctx, "DELETE FROM tasks; DELETE FROM tasks_v2; DELETE FROM task_queues; DELETE FROM task_queues_v2")
	return err
}

func openWorkflows(ctx context.Context, tx *sql.Tx) (map[string]bool, error) {
	rows, err := tx.QueryContext(ctx, "SELECT workflow_id FROM current_executions WHERE state != ?", int(enumsspb.WORKFLOW_EXECUTION_STATE_COMPLETED))
	if err != nil {
		return nil, err
	}
	open := map[string]bool{}
	for err == nil && rows.Next() {
		var id string
		err = rows.Scan(&id)
		open[id] = true
	}
	return open, errors.Join(err, rows.Err(), rows.Close())
}

// dropTimeouts looks only at what is due within the hour, which skips the
// timers that end the retention of past runs.
func dropTimeouts(ctx context.Context, tx *sql.Tx, open map[string]bool) error {
	rows, err := tx.QueryContext(ctx, "SELECT rowid, data FROM timer_tasks WHERE shard_id = 1 AND visibility_timestamp < ?", time.Now().UTC().Add(time.Hour))
	if err != nil {
		return err
	}
	var stale []int64
	for err == nil && rows.Next() {
		var (
			row   int64
			data  []byte
			timer persistencespb.TimerTaskInfo
		)
		if err = rows.Scan(&row, &data); proto.Unmarshal(data, &timer) == nil && endsWithWorkflow(timer.GetTaskType()) && !open[timer.GetWorkflowId()] {
			stale = append(stale, row)
		}
	}
	if err := errors.Join(err, rows.Err(), rows.Close()); err != nil {
		return err
	}
	for _, row := range stale {
		if _, err := tx.ExecContext(ctx, "DELETE FROM timer_tasks WHERE rowid = ?", row); err != nil {
			return err
		}
	}
	return nil
}

func endsWithWorkflow(timer enumsspb.TaskType) bool {
	return timer == enumsspb.TASK_TYPE_WORKFLOW_TASK_TIMEOUT || timer == enumsspb.TASK_TYPE_ACTIVITY_TIMEOUT ||
		timer == enumsspb.TASK_TYPE_ACTIVITY_RETRY_TIMER || timer == enumsspb.TASK_TYPE_USER_TIMER
}
