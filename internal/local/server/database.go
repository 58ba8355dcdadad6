package server

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"strconv"
	"sync/atomic"

	"github.com/jmoiron/sqlx"
	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/log/tag"
	"go.temporal.io/server/common/metrics"
	persistencesql "go.temporal.io/server/common/persistence/sql"
	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	sqliteplugin "go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	"go.temporal.io/server/common/resolver"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// database is the one connection to the SQLite file, which Temporal shares with us.
type database struct {
	*sql.DB
	// config makes Temporal use this connection.
	config *config.SQL
}

// openDatabase starts afresh if the file is half-created or damaged. That loses
// only the list of past runs: the cluster holds all that is needed to resume.
func openDatabase(path string, logger log.Logger) (*database, error) {
	db, err := prepareDatabase(path)
	if unusable(err) {
		logger.Warn("replacing the database", tag.Error(err))
		if err = setAside(path); err == nil {
			db, err = prepareDatabase(path)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("database %s: %w", path, err)
	}
	return db, nil
}

func prepareDatabase(path string) (*database, error) {
	// SQLite would create the file readable by all. Its journal takes the file's mode.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.Close(); err != nil {
		return nil, err
	}
	db := &database{DB: sql.OpenDB(connector{path})}
	db.SetMaxOpenConns(1)
	for _, step := range []func(context.Context) error{db.ensureSchema, db.dropLeftovers, db.lendToTemporal, db.ensureNamespace} {
		if err := step(context.Background()); err != nil {
			return nil, errors.Join(err, db.Close())
		}
	}
	return db, nil
}

func unusable(err error) bool {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		primary := e.Code() & 0xff
		return primary == sqlite3.SQLITE_CORRUPT || primary == sqlite3.SQLITE_NOTADB
	}
	return errors.Is(err, errHalfCreated)
}

func setAside(path string) error {
	for _, suffix := range []string{"-wal", "-journal", ""} {
		if err := os.Rename(path+suffix, path+".damaged"+suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

var lent atomic.Int32

// lendToTemporal puts our connection into Temporal's pool. Its SQLite plugin
// has no option for that, and on its own it compiles each statement at every
// use and never closes the file. But it keeps one handle for each distinct
// configuration, so we open an empty stand-in and exchange what is behind it.
func (db *database) lendToTemporal(context.Context) error {
	db.config = &config.SQL{
		PluginName:        sqliteplugin.PluginName,
		DatabaseName:      ":memory:",
		ConnectAttributes: map[string]string{"application_id": strconv.Itoa(int(lent.Add(1)))},
	}
	standIn, err := persistencesql.NewSQLDB(sqlplugin.DbKindUnknown, db.config, resolver.NewNoopResolver(), log.NewNoopLogger(), metrics.NoopMetricsHandler)
	if err != nil {
		return err
	}
	field := reflect.ValueOf(standIn).Elem().FieldByName("db")
	if !field.IsValid() || field.Type() != reflect.TypeFor[*sqlx.DB]() {
		return errors.New("this version of Temporal's SQLite plugin is not supported")
	}
	handle := (*sqlx.DB)(field.UnsafePointer())
	empty := handle.DB
	handle.DB = db.DB
	return empty.Close()
}
