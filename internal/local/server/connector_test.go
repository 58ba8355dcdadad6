package server

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/metrics"
	persistencesql "go.temporal.io/server/common/persistence/sql"
	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	"go.temporal.io/server/common/resolver"
)

func TestTemporalFindsItsNextTimersWithoutReadingPastOnes(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	db, err := prepareDatabase(filepath.Join(t.TempDir(), "temporal.db"))
	check(err)
	defer func() { check(db.Close()) }()
	store, err := persistencesql.NewSQLDB(sqlplugin.DbKindUnknown, db.config, resolver.NewNoopResolver(), log.NewNoopLogger(), metrics.NoopMetricsHandler)
	check(err)

	at := func(second int) time.Time { return time.Date(2030, 1, 1, 0, 0, second, 0, time.UTC) }
	for id, second := range []int{2, 1, 1, 1, 0, 3} {
		_, err := store.InsertIntoTimerTasks(t.Context(), []sqlplugin.TimerTasksRow{{ShardID: 1, VisibilityTimestamp: at(second), TaskID: int64(id), Data: []byte{0}}})
		check(err)
	}
	rows, err := store.RangeSelectFromTimerTasks(t.Context(), sqlplugin.TimerTasksRangeFilter{
		ShardID: 1, InclusiveMinVisibilityTimestamp: at(1), InclusiveMinTaskID: 2, ExclusiveMaxVisibilityTimestamp: at(3), PageSize: 10,
	})
	check(err)
	var ids []int64
	for _, row := range rows {
		ids = append(ids, row.TaskID)
	}
	if !slices.Equal(ids, []int64{2, 3, 0}) {
		t.Errorf("the timers are %v", ids)
	}

	conn, err := db.Conn(t.Context())
	check(err)
	defer func() { check(conn.Close()) }()
	var query, plan string
	check(conn.Raw(func(driverConn any) error {
		for sent := range driverConn.(*cachingConn).statements {
			if strings.Contains(sent, "FROM timer_tasks") && strings.Contains(sent, "ORDER BY") {
				query = sent
			}
		}
		return nil
	}))
	check(conn.QueryRowContext(t.Context(), "EXPLAIN QUERY PLAN "+query, 1, at(1), 2, at(1), at(3), 10).Scan(new(int), new(int), new(int), &plan))
	if !strings.Contains(plan, "visibility_timestamp>? AND visibility_timestamp<?") {
		t.Errorf("SQLite's plan is %q for %s", plan, query)
	}
}
