// Package database puts Temporal's SQLite file behind a connection of ours, and works on its tables.
package database

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net/url"
	"path/filepath"
	"strings"

	"modernc.org/sqlite"
)

// maxStatements is well above the number that Temporal uses over and over.
const maxStatements = 512

// Open returns the one connection to the file, for Lend.
func Open(path string, observer Observer) *sql.DB {
	db := sql.OpenDB(connector{path, observer})
	db.SetMaxOpenConns(1)
	return db
}

// connector opens the SQLite file with a cache of compiled statements.
type connector struct {
	path     string
	observer Observer
}

func (connector) Driver() driver.Driver { return &sqlite.Driver{} }

func (c connector) Connect(context.Context) (driver.Conn, error) {
	// The pragmas are not part of the address, as the driver would reorder them.
	address := url.URL{Scheme: "file", OmitHost: true, Path: filepath.ToSlash(c.path), RawQuery: "_time_format=sqlite"}
	opened, err := c.Driver().Open(address.String())
	if err != nil {
		c.observer.Failed(err)
		return nil, err
	}
	conn := &cachingConn{sqliteConn: opened.(sqliteConn), statements: map[string]statement{}, observer: c.observer}
	// The host lock keeps other servers out, so SQLite need not lock for each
	// transaction. Its busy timeout covers a killed host whose files still close.
	const pragmas = "PRAGMA busy_timeout = 5000; PRAGMA locking_mode = exclusive; PRAGMA journal_mode = wal; " +
		"PRAGMA synchronous = normal; PRAGMA temp_store = memory; PRAGMA cache_size = -16384"
	if _, err := conn.ExecContext(context.Background(), pragmas, nil); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

type sqliteConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.SessionResetter
	driver.Validator
}

type statement interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

// cachingConn compiles each statement once. Its users read a query's rows to the
// end before they run the next. It never interrupts a statement: they are short,
// and an interrupt costs a goroutine for each and then the whole connection.
type cachingConn struct {
	sqliteConn
	statements map[string]statement
	observer   Observer
}

const nextTimers = "((visibility_timestamp >= ? AND task_id >= ?) OR visibility_timestamp > ?)"

// rephrase gives Temporal's statements forms that mean the same and cost SQLite less.
var rephrase = strings.NewReplacer(
	// SQLite compiles a statement anew for each value of a bare limit.
	"LIMIT ?", "LIMIT CAST(? AS INTEGER)",
	// Both times are the same. Under an OR neither bounds the index, and each look for the next timer would read all past ones.
	nextTimers, "visibility_timestamp >= ? AND (task_id >= ? OR visibility_timestamp > ?)",
)

func (c *cachingConn) compiled(query string) (statement, error) {
	if s, ok := c.statements[query]; ok {
		return s, nil
	}
	if len(c.statements) == maxStatements {
		if err := c.forget(); err != nil {
			return nil, err
		}
	}
	s, err := c.Prepare(rephrase.Replace(query))
	if err != nil {
		return nil, c.seen(err)
	}
	c.statements[query] = s.(statement)
	return c.statements[query], nil
}

func (c *cachingConn) forget() (err error) {
	for _, s := range c.statements {
		err = errors.Join(err, s.Close())
	}
	clear(c.statements)
	return err
}

func (c *cachingConn) ExecContext(_ context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	s, err := c.compiled(query)
	if err != nil {
		return nil, err
	}
	result, err := s.ExecContext(context.Background(), args)
	return result, c.seen(err)
}

func (c *cachingConn) QueryContext(_ context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	s, err := c.compiled(query)
	if err != nil {
		return nil, err
	}
	rows, err := s.QueryContext(context.Background(), args)
	if err != nil {
		return nil, c.seen(err)
	}
	return observedRows{rows, c}, nil
}

func (c *cachingConn) BeginTx(_ context.Context, options driver.TxOptions) (driver.Tx, error) {
	tx, err := c.sqliteConn.BeginTx(context.Background(), options)
	if err != nil {
		return nil, c.seen(err)
	}
	return observedTx{tx, c}, nil
}

func (c *cachingConn) Close() error { return errors.Join(c.forget(), c.sqliteConn.Close()) }
