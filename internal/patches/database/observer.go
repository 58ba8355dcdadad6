package database

import "database/sql/driver"

// Observer is told how the connection fares. Temporal passes none of SQLite's errors on in a form that could be told apart.
type Observer interface {
	Failed(error)
	Committed()
}

func (c *cachingConn) seen(err error) error {
	if err != nil {
		c.observer.Failed(err)
	}
	return err
}

type observedRows struct {
	driver.Rows
	conn *cachingConn
}

func (r observedRows) Next(into []driver.Value) error { return r.conn.seen(r.Rows.Next(into)) }

type observedTx struct {
	driver.Tx
	conn *cachingConn
}

func (t observedTx) Commit() error {
	err := t.conn.seen(t.Tx.Commit())
	if err == nil {
		t.conn.observer.Committed()
	}
	return err
}
