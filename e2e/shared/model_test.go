package shared

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

func TestSampledRunsThatMeetEndAsTheNewestHasAsked(t *testing.T) {
	t.Parallel()
	meetings(t, 2)
}

// meetings starts two or three runs on two releases, holds each at some stage, signals them, and lets them go.
// internal/run/precedence has the same experiment on the rule alone.
func meetings(t *testing.T, seeds uint64) {
	for _, mode := range []string{"local", "shared"} {
		for seed := range seeds {
			t.Run(fmt.Sprint(mode, " ", seed), func(t *testing.T) {
				t.Parallel()
				e := newTeam(t)
				m := &meeting{Env: e.job, Rand: rand.New(rand.NewPCG(seed, uint64(len(mode))))}
				if mode == "local" {
					m.Env = e.Env
				} else {
					e.worker()
				}
				m.run()
			})
		}
	}
}

type meeting struct {
	*harness.Env
	*rand.Rand
	commands []command
	repos    []*testrepo.Repo
}

// command is one that has been started. wants is the message that it deploys, or its operation.
type command struct {
	*harness.Process
	wants string
}

func (m *meeting) run() {
	m.Stack("releases: [{name: a, chart: ./app, values: [{message: base}]}, {name: b, chart: ./app, values: [{message: base}]}]")
	m.Must("deploy")
	for range 2 + m.IntN(2) {
		m.start()
		if signal := m.IntN(6); signal < 2 {
			args := []string{[]string{"cancel", "remediate"}[signal], m.commands[m.IntN(len(m.commands))].RunID()}
			m.T.Log(args, m.Run(args...).Code)
		}
	}
	for _, repo := range m.repos {
		repo.Up()
	}
	m.Eventually("all commands have ended", func() bool {
		briefly, cancel := context.WithTimeout(m.T.Context(), 500*time.Millisecond)
		defer cancel()
		_ = m.Cluster.Finish(briefly, m.Namespace, "", true) // There may be no held pod.
		return !slices.ContainsFunc(m.commands, func(c command) bool { return !c.Ended() })
	})
	for _, name := range []string{"a", "b"} {
		m.check(name)
	}
}

// start starts a command, and returns once it has ended or is held.
func (m *meeting) start() {
	selection := [][]string{nil, nil, {"-l", "name=a"}, {"-l", "name=b"}}[m.IntN(4)]
	c, args := command{wants: []string{"base", "one", "one", "two", "uninstall", "rollback"}[m.IntN(6)]}, []string{"deploy"}
	switch c.wants {
	case "uninstall":
		args = []string{"destroy", "--yes"}
	case "rollback":
		args, selection = []string{"rollback", m.Namespace + "/a"}, nil
	default:
		m.writeStack(c.wants)
	}
	args = slices.Concat(args, selection, []string{"-o", "json"})
	m.T.Log(args, c.wants)
	c.Process = m.Start(args...)
	m.commands = append(m.commands, c)
	c.RunID()
	m.Eventually("it has ended or waits", func() bool {
		return c.Ended() || slices.ContainsFunc([]string{"waiting for run", "waiting for Job", "waiting for Deployment", "earlier hook", "retrying"}, func(wait string) bool {
			return strings.Contains(c.Output(), wait)
		})
	})
}

// writeStack chooses where a deploy is held: at its chart, in its hook, in its wait, or nowhere.
func (m *meeting) writeStack(message string) {
	chart, values := "chart: ./app", "message: "+message
	switch hold := m.IntN(4); hold {
	case 0:
		files, repo := map[string]string{}, testrepo.HTTP(m.T, testrepo.Options{})
		m.Check(fs.WalkDir(os.DirFS(m.Dir+"/app"), ".", func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				var data []byte
				data, err = os.ReadFile(m.Dir + "/app/" + path)
				files[path] = string(data)
			}
			return err
		}))
		repo.Publish(files)
		repo.Down()
		chart, m.repos = "chart: app, repo: '"+repo.URL+"'", append(m.repos, repo)
	case 1:
		values += ", migration: {enabled: true, outcome: hold}"
	case 2:
		values += ", outcome: hold"
	}
	stack := fmt.Sprintf("defaults: {%s, values: [{%s}]}\nreleases: [{name: a}, {name: b, needs: [%s]}]", chart, values, []string{"", "a"}[m.IntN(2)])
	m.T.Log(stack)
	m.Stack(stack)
}

// check holds a release against the newest command that has selected it. If that has not succeeded, it has said why.
func (m *meeting) check(name string) {
	for _, c := range slices.Backward(m.commands) {
		result := c.Wait()
		i := slices.IndexFunc(result.Status().Releases, func(r api.ReleaseStatus) bool { return r.Name == name })
		if i < 0 {
			continue
		}
		status, records := result.Status().Releases[i], m.Records(name)
		right := len(records) > 0 && records[len(records)-1].Info.Status == "deployed"
		switch {
		case !status.Phase.Succeeded():
			right = status.Message != "" && status.Phase != api.PhaseSuperseded && status.Phase != api.PhaseInterrupted
		case c.wants == "uninstall":
			right = len(records) == 0
		case c.wants == "rollback":
			right = right && strings.HasPrefix(records[len(records)-1].Info.Description, "Rollback")
		default:
			right = right && m.Message(name) == c.wants
		}
		if !right {
			m.T.Errorf("%s has the history %q, but the newest command wants %s, and %s", name, m.History(name), c.wants, result)
		}
		return
	}
}
