package database

import (
	"database/sql"
	"regexp"
	"slices"

	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	sqliteschema "go.temporal.io/server/schema/sqlite"
)

// Temporal has some sixty indexes on its list of workflows, and each change of
// a workflow writes them all. One user's week of runs needs few of them.
var (
	visibilityIndex = regexp.MustCompile(`^\s*CREATE INDEX\s+(\w+)\s+ON\s+executions_visibility\b`)
	usefulIndexes   = []string{"default_idx", "by_status", "by_workflow_id", "by_workflow_type", "by_parent_workflow_id"}
)

// CreateTables creates Temporal's tables, without the indexes that local mode has no use for.
func CreateTables(tx *sql.Tx) error { return sqliteschema.SetupSchemaOnDB(schemaWriter{tx: tx}) }

// schemaWriter receives Temporal's schema. Only its Exec is ever called.
type schemaWriter struct {
	sqlplugin.AdminDB
	tx *sql.Tx
}

func (w schemaWriter) Exec(statement string, args ...any) error {
	if index := visibilityIndex.FindStringSubmatch(statement); index != nil && !slices.Contains(usefulIndexes, index[1]) {
		return nil
	}
	_, err := w.tx.Exec(statement, args...)
	return err
}
