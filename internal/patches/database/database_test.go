package database

import (
	"database/sql"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	enumsspb "go.temporal.io/server/api/enums/v1"
	persistencespb "go.temporal.io/server/api/persistence/v1"
	"go.temporal.io/server/chasm"
	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	"google.golang.org/protobuf/proto"
)

// shared returns a new database as we see it, and as Temporal does.
func shared(t *testing.T) (*sql.DB, sqlplugin.DB) {
	t.Helper()
	db := Open(filepath.Join(t.TempDir(), "temporal.db"), &observed{})
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	change(t, db, CreateTables)
	settings, err := Lend(db)
	require.NoError(t, err)
	temporal, err := asTemporalDoes(settings)
	require.NoError(t, err)
	return db, temporal
}

func change(t *testing.T, db *sql.DB, do func(*sql.Tx) error) {
	t.Helper()
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	require.NoError(t, do(tx))
	require.NoError(t, tx.Commit())
}

func text(t *testing.T, db *sql.DB, query string) (answer string) {
	t.Helper()
	require.NoError(t, db.QueryRowContext(t.Context(), query).Scan(&answer))
	return answer
}

// sent returns the statement with all the words, as Temporal has sent it.
func sent(t *testing.T, db *sql.DB, words ...string) (query string) {
	t.Helper()
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	require.NoError(t, conn.Raw(func(driverConn any) error {
		for statement := range driverConn.(*cachingConn).statements {
			if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(statement, word) }) {
				query = statement
			}
		}
		return nil
	}))
	require.NoError(t, conn.Close())
	require.NotEmpty(t, query, "Temporal does not use the connection that it was lent")
	return query
}

func TestTemporalFindsItsNextTimersWithoutReadingPastOnes(t *testing.T) {
	db, temporal := shared(t)
	at := func(second int) time.Time { return time.Date(2030, 1, 1, 0, 0, second, 0, time.UTC) }
	for id, second := range []int{2, 1, 1, 1, 0, 3} {
		_, err := temporal.InsertIntoTimerTasks(t.Context(), []sqlplugin.TimerTasksRow{{ShardID: 1, VisibilityTimestamp: at(second), TaskID: int64(id), Data: []byte{0}}})
		require.NoError(t, err)
	}
	rows, err := temporal.RangeSelectFromTimerTasks(t.Context(), sqlplugin.TimerTasksRangeFilter{
		ShardID: 1, InclusiveMinVisibilityTimestamp: at(1), InclusiveMinTaskID: 2, ExclusiveMaxVisibilityTimestamp: at(3), PageSize: 10,
	})
	require.NoError(t, err)
	var ids []int64
	for _, row := range rows {
		ids = append(ids, row.TaskID)
	}
	require.Equal(t, []int64{2, 3, 0}, ids)

	query := sent(t, db, "FROM timer_tasks", "ORDER BY")
	require.Contains(t, query, "LIMIT ?")
	require.Contains(t, query, nextTimers, "Temporal has reworded this: see whether it still needs rephrasing")
	var plan string
	require.NoError(t, db.QueryRowContext(t.Context(), "EXPLAIN QUERY PLAN "+query, 1, at(1), 2, at(1), at(3), 10).Scan(new(int), new(int), new(int), &plan))
	require.Contains(t, plan, "visibility_timestamp>? AND visibility_timestamp<?")
}

func TestTheListOfWorkflowsHasTheUsefulIndexesAndNoOthers(t *testing.T) {
	db, _ := shared(t)
	indexes := text(t, db, "SELECT group_concat(name, ' ') FROM sqlite_schema WHERE type = 'index' AND tbl_name = 'executions_visibility' AND sql IS NOT NULL")
	require.ElementsMatch(t, usefulIndexes, strings.Fields(indexes))
}

func TestOnlyTheTimeoutsOfClosedWorkflowsAreDropped(t *testing.T) {
	db, temporal := shared(t)
	for id, state := range map[string]enumsspb.WorkflowExecutionState{"open": enumsspb.WORKFLOW_EXECUTION_STATE_RUNNING, "closed": enumsspb.WORKFLOW_EXECUTION_STATE_COMPLETED} {
		uuid := make([]byte, 16)
		_, err := temporal.InsertIntoCurrentExecutions(t.Context(), &sqlplugin.CurrentExecutionsRow{
			ShardID: 1, NamespaceID: uuid, WorkflowID: id, RunID: uuid, State: state, ArchetypeID: chasm.WorkflowArchetypeID, Data: []byte{0},
		})
		require.NoError(t, err)
	}
	for id, timer := range []*persistencespb.TimerTaskInfo{
		{WorkflowId: "closed", TaskType: enumsspb.TASK_TYPE_ACTIVITY_TIMEOUT},
		{WorkflowId: "closed", TaskType: enumsspb.TASK_TYPE_DELETE_HISTORY_EVENT},
		{WorkflowId: "open", TaskType: enumsspb.TASK_TYPE_ACTIVITY_TIMEOUT},
	} {
		data, err := proto.Marshal(timer)
		require.NoError(t, err)
		_, err = temporal.InsertIntoTimerTasks(t.Context(), []sqlplugin.TimerTasksRow{{ShardID: 1, VisibilityTimestamp: time.Now(), TaskID: int64(id), Data: data}})
		require.NoError(t, err)
	}
	change(t, db, func(tx *sql.Tx) error { return DropLeftovers(t.Context(), tx) })
	require.Equal(t, "1,2", text(t, db, "SELECT group_concat(task_id ORDER BY task_id) FROM timer_tasks"))
}

func TestTemporalsQueuesAreWhereTheyAreAwaited(t *testing.T) {
	db, temporal := shared(t)
	waited, err := AwaitQueues(t.Context(), db)
	require.NoError(t, err)
	require.False(t, waited)
	_, err = temporal.InsertIntoVisibilityTasks(t.Context(), []sqlplugin.VisibilityTasksRow{{ShardID: 1, TaskID: 1, Data: []byte{0}}})
	require.NoError(t, err)
	_, err = temporal.InsertIntoTransferTasks(t.Context(), []sqlplugin.TransferTasksRow{{ShardID: 1, TaskID: 2, Data: []byte{0}}})
	require.NoError(t, err)
	for i, queue := range queues {
		require.Equal(t, []string{"2", "1"}[i], text(t, db, "SELECT max(task_id) FROM "+queue))
	}
}

type observed struct {
	errs    []error
	commits int
}

func (o *observed) Failed(err error) { o.errs = append(o.errs, err) }
func (o *observed) Committed()       { o.commits++ }

func TestAnObserverHearsOfCommitsAndOfAFullDatabase(t *testing.T) {
	var seen observed
	db := Open(filepath.Join(t.TempDir(), "temporal.db"), &seen)
	defer func() { require.NoError(t, db.Close()) }()
	change(t, db, CreateTables)
	require.Equal(t, 1, seen.commits)
	_, err := db.Exec("PRAGMA max_page_count = 1; CREATE TABLE large AS SELECT randomblob(1000000)")
	require.ErrorContains(t, err, "full")
	require.Contains(t, seen.errs, err)
}
