package database

import (
	"database/sql"
	"errors"
	"reflect"
	"strconv"
	"sync/atomic"

	"github.com/jmoiron/sqlx"
	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/metrics"
	persistencesql "go.temporal.io/server/common/persistence/sql"
	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	sqliteplugin "go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	"go.temporal.io/server/common/resolver"
)

var lent atomic.Int32

// Lend returns a configuration under which Temporal uses db. Its SQLite plugin has no
// option for a driver or a handle, and on its own it compiles each statement at every
// use and never closes the file. But it keeps one handle for each distinct
// configuration, so we open an empty stand-in and exchange what is behind it.
func Lend(db *sql.DB) (*config.SQL, error) {
	settings := &config.SQL{
		PluginName:        sqliteplugin.PluginName,
		DatabaseName:      ":memory:",
		ConnectAttributes: map[string]string{"application_id": strconv.Itoa(int(lent.Add(1)))},
	}
	standIn, err := asTemporalDoes(settings)
	if err != nil {
		return nil, err
	}
	field := reflect.ValueOf(standIn).Elem().FieldByName("db")
	if !field.IsValid() || field.Type() != reflect.TypeFor[*sqlx.DB]() {
		return nil, errors.New("this version of Temporal's SQLite plugin is not supported")
	}
	handle := (*sqlx.DB)(field.UnsafePointer())
	empty := handle.DB
	handle.DB = db
	return settings, empty.Close()
}

func asTemporalDoes(settings *config.SQL) (sqlplugin.DB, error) {
	return persistencesql.NewSQLDB(sqlplugin.DbKindUnknown, settings, resolver.NewNoopResolver(), log.NewNoopLogger(), metrics.NoopMetricsHandler)
}
