package faults_test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	_ "modernc.org/sqlite"

	"github.com/helmflow/helmflow/e2e/harness"
)

const heldMigration = "migration.enabled=true,migration.outcome=hold"

func TestAStateDirectoryThatTakesNoWritesIsNamedAndTheRunGoesOnOnceItDoes(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	deploy := e.Start("upgrade", "--install", "web", "./app", "--set", heldMigration)
	e.AwaitRunning("hook=web-migrate")
	limit := func(size uint64) {
		e.Check(unix.Prlimit(deploy.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil))
	}
	limit(0)
	deploy.Await("cannot write to the state directory")
	limit(unix.RLIM_INFINITY)
	e.Finish("hook=web-migrate", true)
	deploy.Wait().Exits(0)
	e.WantHistory("web", "1:deployed")
	e.WantDid("create", "jobs", 1)
}

func TestADatabaseWithAZeroedPageIsSetAside(t *testing.T) {
	t.Parallel()
	zeroPages(t, func([]string) []string {
		// Temporal takes damage to the last for fatal.
		return []string{"executions", "namespaces", "executions_visibility", "sqlite_autoindex_namespaces_2"}
	})
}

// zeroPages zeroes the first page of each chosen table and index in turn, and deploys.
func zeroPages(t *testing.T, choose func(all []string) []string) {
	e, state := harness.New(t), filepath.Join(t.TempDir(), "state")
	e.With("HELMFLOW_STATE_DIR="+state).Must("upgrade", "--install", "web", "./app")
	db, err := sql.Open("sqlite", filepath.Join(state, "temporal", "temporal.db"))
	e.Check(err)
	var list string
	var size int64
	e.Check(db.QueryRow("SELECT json_group_object(name, rootpage), (SELECT page_size FROM pragma_page_size) FROM sqlite_schema WHERE rootpage > 0").Scan(&list, &size))
	e.Check(db.Close())
	var pages map[string]int64
	e.Check(json.Unmarshal([]byte(list), &pages))
	for _, name := range choose(slices.Sorted(maps.Keys(pages))) {
		spoilt := filepath.Join(t.TempDir(), "state")
		e.Check(os.CopyFS(spoilt, os.DirFS(state)))
		file, err := os.OpenFile(filepath.Join(spoilt, "temporal", "temporal.db"), os.O_WRONLY, 0)
		e.Check(err)
		_, err = file.WriteAt(make([]byte, size), (pages[name]-1)*size)
		e.Check(errors.Join(err, file.Close()))
		began := time.Now()
		if result := e.With("HELMFLOW_STATE_DIR="+spoilt).Run("upgrade", "web", "./app", "--set", "message="+name); result.Code != 0 || e.Message("web") != name {
			t.Errorf("with the page of %s zeroed, %s", name, result)
		}
		t.Log(name, time.Since(began))
	}
}

func TestASuspendedCommandLosesItsReleaseToANewerOne(t *testing.T) {
	t.Parallel()
	for _, asked := range []bool{true, false} {
		t.Run(fmt.Sprint("asked ", asked), func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			e.Start("ui").Await("Web UI")
			older := e.Start("upgrade", "--install", "web", "./app", "--wait", "--set", "outcome=hold")
			older.Await("waiting for Deployment")
			older.Signal(syscall.SIGSTOP)
			newer := e.Start("upgrade", "--install", "web", "./app", "--set", "message=newer")
			if newer.Await("waiting for run " + older.RunID()); asked {
				e.Must("remediate", newer.RunID())
			}
			newer.Wait().Exits(0)
			older.Signal(syscall.SIGCONT)
			older.Wait().Exits(3).Says("superseded")
			e.WantHistory("web", "1:failed 2:deployed")
		})
	}
}
