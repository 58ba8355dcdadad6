package server

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	persistencespb "go.temporal.io/server/api/persistence/v1"
	sqliteschema "go.temporal.io/server/schema/sqlite"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/helmflow/helmflow/internal/local/statedir"
	"github.com/helmflow/helmflow/internal/patches/database"
)

// schemaVersion is kept as SQLite's user_version, since Temporal neither checks
// nor migrates a SQLite schema. It must grow when Temporal's schema or the
// retention change.
const schemaVersion = 1

const retention = 7 * 24 * time.Hour

// searchAttributes maps Temporal's keyword columns to our names.
var searchAttributes = map[string]string{
	"Keyword01": "HelmflowStack",
	"Keyword02": "HelmflowCluster",
	"Keyword03": "HelmflowNamespace",
	"Keyword04": "HelmflowRelease",
	phaseColumn: "HelmflowPhase",
	"Keyword06": "HelmflowEnvironment",
	"Keyword07": "HelmflowRun",
	"Keyword08": "HelmflowKind",
}

const phaseColumn = "Keyword05"

var errHalfCreated = errors.New("it is half-created")

// ensureSchema creates the tables and their version in one transaction.
func (db *store) ensureSchema(ctx context.Context) error {
	var version, tables int
	err := db.QueryRowContext(ctx, "SELECT user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_user_version").Scan(&version, &tables)
	switch {
	case err != nil:
		return err
	case version == schemaVersion:
		return nil
	case version > schemaVersion:
		return fmt.Errorf("a newer helmflow wrote it (format %d, and this one reads %d): upgrade helmflow, or set HELMFLOW_STATE_DIR to use another directory", version, schemaVersion)
	case tables > 0:
		return errHalfCreated
	}
	return db.transact(ctx, func(tx *sql.Tx) error {
		if err := database.CreateTables(tx); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, fmt.Sprint("PRAGMA user_version = ", schemaVersion))
		return err
	})
}

func (db *store) transact(ctx context.Context, change func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := change(tx); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

func (db *store) ensureNamespace(ctx context.Context) error {
	namespace, err := sqliteschema.NewNamespaceConfig(clusterName, statedir.Namespace, false, nil)
	if err != nil {
		return err
	}
	namespace.Detail.Config.Retention = durationpb.New(retention)
	namespace.Detail.Config.CustomSearchAttributeAliases = searchAttributes
	if err := sqliteschema.CreateNamespaces(db.config, namespace); err != nil {
		return err
	}
	return db.addSearchAttributes(ctx)
}

// addSearchAttributes gives a namespace that an earlier release has made the names that it lacks.
func (db *store) addSearchAttributes(ctx context.Context) error {
	var data []byte
	var detail persistencespb.NamespaceDetail
	if err := db.QueryRowContext(ctx, "SELECT data FROM namespaces WHERE name = ?", statedir.Namespace).Scan(&data); err != nil {
		return err
	}
	if err := proto.Unmarshal(data, &detail); err != nil || len(detail.GetConfig().GetCustomSearchAttributeAliases()) >= len(searchAttributes) {
		return err
	}
	detail.Config.CustomSearchAttributeAliases = searchAttributes
	data, err := proto.Marshal(&detail)
	if err == nil {
		_, err = db.ExecContext(ctx, "UPDATE namespaces SET data = ? WHERE name = ?", data, statedir.Namespace)
	}
	return err
}
