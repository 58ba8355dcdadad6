//go:build soak

package shared

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	schema "go.temporal.io/server/schema/postgresql/v12"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/testing/testtemporal"
)

// postgres is a server with Temporal's two databases.
type postgres struct {
	*harness.Env
	programs, port string
}

func (p postgres) sql(database string, args ...string) string {
	p.T.Helper()
	args = append([]string{"-qAt", "-v", "ON_ERROR_STOP=1", "-h", "127.0.0.1", "-p", p.port, "-U", "postgres", "-d", database}, args...)
	return strings.TrimSpace(p.Spawn(nil, filepath.Join(p.programs, "psql"), args...).Wait().Exits(0).Stdout)
}

func output(e *harness.Env, cmd *exec.Cmd) string {
	e.T.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		e.T.Fatalf("%v: %v\n%s", cmd.Args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func startPostgres(e *harness.Env) postgres {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	e.Check(err)
	p := postgres{e, output(e, exec.Command("pg_config", "--bindir")), fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)}
	e.Check(listener.Close())
	data, err := os.MkdirTemp("", "helmflow-postgres-")
	e.Check(err)
	e.T.Cleanup(func() { e.Check(os.RemoveAll(data)) })
	server := func(program string, args ...string) {
		cmd := exec.Command(filepath.Join(p.programs, program), append([]string{"-D", data}, args...)...)
		if cmd.Dir = data; os.Geteuid() == 0 {
			const nobody = 65534 // PostgreSQL refuses to run as root.
			e.Check(os.Chown(data, nobody, nobody))
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		}
		output(e, cmd)
	}
	server("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale")
	server("pg_ctl", "start", "-l", "log", "-o", "-h 127.0.0.1 -k '' -p "+p.port)
	e.T.Cleanup(func() { server("pg_ctl", "stop", "-m", "immediate") })

	module := output(e, exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "go.temporal.io/server"))
	for name, version := range map[string]string{"temporal": schema.Version, "visibility": schema.VisibilityVersion} {
		p.sql("postgres", "-c", "CREATE DATABASE "+name)
		p.sql(name, "-f", filepath.Join(module, "schema", "postgresql", "v12", name, "schema.sql"),
			"-c", "CREATE TABLE schema_version (version_partition int, db_name text, curr_version text)",
			"-c", fmt.Sprintf("INSERT INTO schema_version VALUES (0, '%s', '%s')", name, version))
	}
	return p
}

func TestSoakThreeWorkersOnPostgreSQL(t *testing.T) {
	const releases = 100
	db := startPostgres(harness.New(t))
	e := newTeamOn(t, ownServer(t, testtemporal.Options{SearchAttributes: true, Postgres: "127.0.0.1:" + db.port}))
	e.Proxy.SetLatency(20 * time.Millisecond)
	for range 3 {
		e.worker()
	}
	stored := func() (events, bytes int64) {
		e.Eventually("every workflow is listed as closed", func() bool {
			all, err := outcome.List(t.Context(), e.server.Client(), "", 0, nil)
			events, bytes = 0, 0
			for _, info := range all {
				if outcome.Open(info) {
					return false
				}
				events, bytes = events+info.GetHistoryLength(), bytes+info.GetHistorySizeBytes()
			}
			return err == nil
		})
		return events, bytes
	}
	for _, step := range []struct{ name, message, history string }{
		{"install", "one", "1:deployed"}, {"upgrade", "two", "1:superseded 2:deployed"}, {"unchanged", "two", "1:superseded 2:deployed"},
	} {
		stack := "defaults: {chart: ./app, values: [{message: " + step.message + "}]}\nreleases:\n"
		for i := range releases {
			stack += fmt.Sprintf("  - {name: r%d}\n", i)
		}
		e.Stack(stack)
		events, bytes := stored()
		requests, started := len(e.Proxy.Requests()), time.Now()
		e.job.Must("deploy")
		took := time.Since(started)
		eventsAfter, bytesAfter := stored()
		t.Logf("%s of %d releases took %s; each cost %.1f events, %.1f KB of history and %.1f requests", step.name, releases, took.Round(100*time.Millisecond),
			float64(eventsAfter-events)/releases, float64(bytesAfter-bytes)/releases/1000, float64(len(e.Proxy.Requests())-requests)/releases)
		for i := 0; i < releases; i += 10 {
			e.WantHistory(fmt.Sprint("r", i), step.history)
		}
	}
	if rows := db.sql("temporal", "-c", "SELECT count(*) > 200 FROM executions"); rows != "t" {
		t.Error("the runs are not in PostgreSQL")
	}
}
