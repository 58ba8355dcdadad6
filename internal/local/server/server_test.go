package server

import (
	"context"
	"database/sql"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	sqliteschema "go.temporal.io/server/schema/sqlite"

	"github.com/helmflow/helmflow/internal/local/statedir"
	"github.com/helmflow/helmflow/internal/patches/database"
)

func (c *command) status(t *testing.T, id string) enumspb.WorkflowExecutionStatus {
	t.Helper()
	return must(c.Client.DescribeWorkflowExecution(t.Context(), id, ""))(t).GetWorkflowExecutionInfo().GetStatus()
}

func (c *command) count(t *testing.T, query string) int64 {
	t.Helper()
	return must(c.Client.CountWorkflow(t.Context(), &workflowservice.CountWorkflowExecutionsRequest{Query: query}))(t).GetCount()
}

func databasePath(dir string) string { return filepath.Join(dir, "temporal", "temporal.db") }

func unheeded(t *testing.T) *health { return newHealth(t.TempDir(), func(string) {}) }

func selectInt(t *testing.T, db *sql.DB, query string) (n int) {
	t.Helper()
	check(t, db.QueryRow(query).Scan(&n))
	return n
}

func TestRunsAreKeptForAWeekAndFoundByTheirAttributes(t *testing.T) {
	c := here(t, filepath.Join(t.TempDir(), "odd ?#%41 name"))
	var attributes []temporal.SearchAttributeUpdate
	var query []string
	for _, name := range []string{"HelmflowStack", "HelmflowCluster", "HelmflowNamespace", "HelmflowRelease", "HelmflowPhase"} {
		attributes = append(attributes, temporal.NewSearchAttributeKeyKeyword(name).ValueSet("my-"+name))
		query = append(query, name+" = 'my-"+name+"'")
	}
	options := client.StartWorkflowOptions{TaskQueue: c.session.Queue(), TypedSearchAttributes: temporal.NewSearchAttributes(attributes...)}
	check(t, must(c.Client.ExecuteWorkflow(t.Context(), options, "retry"))(t).Get(t.Context(), nil))
	check(t, c.run(t.Context(), "other", "empty"))
	eventually(t, "both are listed", func() bool { return c.count(t, "ExecutionStatus = 'Completed'") == 2 })
	if n := c.count(t, strings.Join(query, " AND ")); n != 1 {
		t.Errorf("the attributes select %d workflows", n)
	}
	namespace := must(c.Client.WorkflowService().DescribeNamespace(t.Context(), &workflowservice.DescribeNamespaceRequest{Namespace: "default"}))(t)
	if kept := namespace.GetConfig().GetWorkflowExecutionRetentionTtl().AsDuration(); kept != 7*24*time.Hour {
		t.Errorf("retention is %s", kept)
	}
}

func TestCommandsThatStartAtOnceAllFinish(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	var commands sync.WaitGroup
	for range 4 {
		commands.Go(func() { finish(t, "empty", path) })
	}
	commands.Wait()
	c := here(t, path)
	eventually(t, "all are listed", func() bool { return c.count(t, "ExecutionStatus = 'Completed'") == 4 })
}

func TestAnotherCommandTakesOverAndReapsWhenTheHostGoes(t *testing.T) {
	for name, end := range map[string]func(holder) error{
		"exit": func(h holder) error { return h.stdin.Close() },
		"kill": func(h holder) error { return h.Process.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			path := t.TempDir()
			first := hold(t, path)
			c := here(t, path)
			if c.Hosting() || c.UIURL() != first.uiURL {
				t.Fatalf("hosting %t at %s beside %s", c.Hosting(), c.UIURL(), first.uiURL)
			}
			mine := must(c.start(t.Context(), "mine", "await"))(t)
			check(t, c.Reap(t.Context()))
			if status := c.status(t, "held"); status != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING {
				t.Fatalf("a live command's workflow is %s", status)
			}
			must(c.Client.QueryWorkflow(t.Context(), "mine", "", "__stack_trace"))(t)

			check(t, end(first))
			eventually(t, "the second command hosts", c.Hosting)
			eventually(t, "the orphan is terminated", func() bool { return c.status(t, "held") == enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED })
			check(t, c.Client.SignalWorkflow(t.Context(), "mine", "", "cancel", nil))
			check(t, mine.Get(t.Context(), nil))
			before, after := must(url.Parse(first.uiURL))(t), must(url.Parse(c.UIURL()))(t)
			if before.Path == after.Path {
				t.Errorf("the new host kept the secret %s", after.Path)
			}
		})
	}
}

func TestAHostThatExitsLosesNoneOfAnotherCommandsTasks(t *testing.T) {
	path := t.TempDir()
	first := hold(t, path)
	c := here(t, path)
	run := must(c.start(t.Context(), "busy", "children"))(t)
	eventually(t, "children run", func() bool { return c.count(t, "WorkflowType = 'steps'") > 20 })
	check(t, first.stdin.Close())
	// An activity that got lost would end in its timeout, and that fails the workflow.
	check(t, run.Get(t.Context(), nil))
}

func TestTheNextCommandReapsWhatAKilledOneLeft(t *testing.T) {
	path := t.TempDir()
	first := hold(t, path)
	check(t, first.Process.Kill())
	_ = first.Wait()
	// Its port has gone to someone else meanwhile.
	squatter := must(net.Listen("tcp4", frontendAddress(t, path)))(t)
	defer func() { check(t, squatter.Close()) }()

	c := here(t, path)
	must(c.Client.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{ID: "foreign", TaskQueue: "elsewhere"}, "await"))(t)
	eventually(t, "the orphan is terminated", func() bool { return c.status(t, "held") == enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED })
	eventually(t, "only the live session's folder and lock are left", func() bool {
		check(t, c.Reap(t.Context()))
		return len(must(os.ReadDir(filepath.Join(path, "sessions")))(t)) == 2
	})
	if status := c.status(t, "foreign"); status != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING {
		t.Errorf("a workflow of no session is %s", status)
	}
}

func TestShortCommandsLeaveTheirRecordsAndNoBacklog(t *testing.T) {
	const commands = 3
	path := t.TempDir()
	for range commands {
		finish(t, "steps", path)
	}
	db := must(prepareDatabase(databasePath(path), unheeded(t)))(t)
	defer func() { check(t, db.Close()) }()
	for query, want := range map[string]int{
		"executions_visibility WHERE close_time IS NOT NULL": commands,
		"transfer_tasks":   0,
		"visibility_tasks": 0,
		"task_queues":      0,
		"timer_tasks":      commands, // Each ends a retention.
	} {
		if got := selectInt(t, db.DB, "SELECT count(*) FROM "+query); got != want {
			t.Errorf("%d rows in %s, want %d", got, query, want)
		}
	}
}

func TestTimersOfOpenWorkflowsOutliveTheirHost(t *testing.T) {
	path := t.TempDir()
	first := hold(t, path)
	c := here(t, path)
	run := must(c.start(t.Context(), "sleeper", "sleep"))(t)
	must(c.Client.QueryWorkflow(t.Context(), "sleeper", "", "__stack_trace"))(t)
	check(t, first.Process.Kill())
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	check(t, run.Get(ctx, nil))
}

func TestAnUnusableDatabaseIsReplaced(t *testing.T) {
	for name, spoil := range map[string]func(path string){
		"empty":   func(path string) { check(t, os.WriteFile(path, nil, 0o600)) },
		"garbage": func(path string) { check(t, os.WriteFile(path, []byte(strings.Repeat("garbage", 1000)), 0o600)) },
		"half-created": func(path string) {
			db := database.Open(path, unheeded(t))
			must(db.Exec("CREATE TABLE namespaces (id BLOB)"))(t)
			check(t, db.Close())
		},
		"cut short": func(path string) {
			check(t, must(prepareDatabase(path, unheeded(t)))(t).Close())
			check(t, os.Truncate(path, 10_000))
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := t.TempDir()
			must(statedir.Open(path))(t)
			spoil(databasePath(path))
			finish(t, "empty", path)
		})
	}
}

func TestANewerDatabaseIsRefusedAndKept(t *testing.T) {
	path := t.TempDir()
	must(statedir.Open(path))(t)
	db := must(prepareDatabase(databasePath(path), unheeded(t)))(t)
	must(db.Exec("PRAGMA user_version = 2"))(t)
	check(t, db.Close())
	before := must(os.ReadFile(databasePath(path)))(t)
	if _, err := startCommand(t.Context(), path); err == nil || !strings.Contains(err.Error(), "newer helmflow") {
		t.Errorf("got %v", err)
	}
	if string(must(os.ReadFile(databasePath(path)))(t)) != string(before) {
		t.Error("the database has changed")
	}
}

func TestTheSchemaVersionFollowsTemporals(t *testing.T) {
	if got := sqliteschema.Version + " " + sqliteschema.VisibilityVersion; got != "0.11 0.1" {
		t.Errorf("Temporal's SQLite schemas are now %s: raise schemaVersion, and deal with databases of the old one", got)
	}
}

func TestTheLogStaysBounded(t *testing.T) {
	dir := t.TempDir()
	const limit = maxLogMiB << 20
	log := must(openLog(filepath.Join(dir, "server.log")))(t)
	for range 4 * limit / 10_000 {
		log.Warn(strings.Repeat("x", 10_000))
	}
	check(t, log.Close())
	eventually(t, "the log and the one before it are left", func() bool { return len(must(os.ReadDir(dir))(t)) == 2 })
	for _, entry := range must(os.ReadDir(dir))(t) {
		if info := must(entry.Info())(t); info.Size() > limit || info.Mode().Perm() != 0o600 {
			t.Errorf("%s has %d bytes and the mode %s", info.Name(), info.Size(), info.Mode())
		}
	}
}
