package server

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/log/tag"

	"github.com/helmflow/helmflow/internal/patches/database"
)

// store is the one connection to the SQLite file, which Temporal shares with us.
type store struct {
	*sql.DB
	// config makes Temporal use this connection.
	config *config.SQL
}

const (
	databaseFile = "temporal.db"
	// condemnedSuffix names a file beside the database, which has the next start replace it.
	condemnedSuffix = ".condemned"
)

// openDatabase starts afresh if the file is half-created or has been found damaged. That loses
// only the list of past runs: the cluster holds all that is needed to resume.
func openDatabase(path string, observer database.Observer, logger log.Logger) (db *store, err error) {
	_, spared := os.Stat(path + condemnedSuffix)
	if spared != nil {
		db, err = prepareDatabase(path, observer)
	}
	if spared == nil || errors.Is(err, errHalfCreated) {
		logger.Warn("replacing the database", tag.Error(err))
		if err = setAside(path); err == nil {
			db, err = prepareDatabase(path, observer)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("database %s: %w", path, err)
	}
	return db, nil
}

func prepareDatabase(path string, observer database.Observer) (*store, error) {
	// SQLite would create the file readable by all. Its journal takes the file's mode.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.Close(); err != nil {
		return nil, err
	}
	db := &store{DB: database.Open(path, observer)}
	for _, step := range []func(context.Context) error{db.ensureSchema, db.dropLeftovers, db.lendToTemporal, db.ensureNamespace} {
		if err := step(context.Background()); err != nil {
			return nil, errors.Join(err, db.Close())
		}
	}
	return db, nil
}

func (db *store) dropLeftovers(ctx context.Context) error {
	return db.transact(ctx, func(tx *sql.Tx) error { return database.DropLeftovers(ctx, tx) })
}

func (db *store) lendToTemporal(context.Context) (err error) {
	db.config, err = database.Lend(db.DB)
	return err
}

func setAside(path string) error {
	for _, suffix := range []string{"-wal", "-journal", ""} {
		if err := os.Rename(path+suffix, path+".damaged"+suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.RemoveAll(path + condemnedSuffix)
}
