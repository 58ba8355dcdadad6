package estate_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

// twoPipelines is a stack in which each app has a tag of its own.
func twoPipelines(s *estate, domain, more string) {
	s.Stack(`vars: {api: null, web: "0", domain: ` + domain + `}
defaults: {chart: ./app}
releases: [{name: api, set: [message=$(vars.api).$(vars.domain)]}, {name: web, set: [message=$(vars.web)]}` + more + `]
environments: {production: {clusters: [{name: eu}, {name: us}]}}`)
	s.Env = s.With("HELMFLOW_ENVIRONMENT=production")
}

func TestAVariableThatIsNotGivenKeepsWhatEachReleaseRuns(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu us", func(t *testing.T, s *estate) {
		messages := func(release string) string { return s.on["eu"].Message(release) + " " + s.on["us"].Message(release) }
		twoPipelines(s, "a", "")
		s.Run("deploy", "--keep-vars").Exits(2).Says("$(vars.api) has no value")
		s.Must("deploy", "--var", "api=1.10", "--var", "web=1")
		s.Must("deploy", "--keep-vars", "--var", "web=2", "--cluster", "us")
		s.on["eu"].Helm("test", "api")
		s.Must("plan", "--keep-vars", "--exit-code")
		s.Run("plan", "--keep-vars", "--write-lock", "lock").Exits(2).Says("different values of web")

		twoPipelines(s, "b", ", {name: new, set: [message=$(vars.web)]}")
		s.Must("deploy", "--keep-vars")
		require.Equal(t, "1.10.b 1.10.b, 1 2, 1 2", messages("api")+", "+messages("web")+", "+messages("new"))

		s.on["eu"].Helm("upgrade", "web", "./app", "--set", "message=hotfix")
		s.Run("deploy", "--keep-vars").Exits(2).Says("$(vars.web) cannot be kept, as the last change of web", "made without the stack file")
		s.Must("deploy", "--keep-vars", "-l", "name=api")
	})
}

func TestAKeptVariableNeverFallsBackToTheFile(t *testing.T) {
	t.Parallel()
	const refused, cannot = 2, "$(vars.v) cannot be kept"
	story := func(name, release string, tell func(*harness.Env)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			e.Stack("vars: {v: present}\ndefaults: {chart: ./app}\nreleases: [{name: other}, " + release + "]")
			tell(e)
		})
	}
	const plain = `{name: db, set: [message=$(vars.v)]}`
	story("in a name", `{name: db-$(vars.v)}`, func(e *harness.Env) {
		e.Must("deploy", "--var", "v=blue")
		e.Must("deploy", "--keep-vars", "--prune", "-o", "json").Phases("other:unchanged db-blue:unchanged")
		e.Helm("upgrade", "db-blue", "./app", "--set", "message=hotfix")
		e.Run("deploy", "--keep-vars", "--prune").Exits(3).Says("without the stack file; pass --var v=VALUE")
	})
	story("in a state", `{name: db, state: $(vars.v)}`, func(e *harness.Env) {
		e.Must("deploy")
		e.Must("deploy", "--var", "v=absent", "-l", "name=db")
		e.Must("deploy", "--keep-vars")
		e.WantHistory("db", "")
		e.Must("deploy", "--keep-vars", "--var", "v=present")
		e.Helm("uninstall", "db")
		e.Run("deploy", "--keep-vars").Exits(refused).Says(cannot, "db has been uninstalled")
		e.Must("deploy", "--keep-vars", "-l", "name=other")
		e.Must("deploy", "--var", "v=absent")
		e.Must("deploy", "--keep-vars")
		e.Must("plan", "--keep-vars", "--exit-code")
		require.NotContains(e.T, e.Helm("list", "-q"), "db")
	})
	story("absent from the start, and then ignored", `{name: db, state: $(vars.v)}`, func(e *harness.Env) {
		db := func(args ...string) { e.Must(append([]string{"deploy", "-l", "name=db"}, args...)...) }
		db("--var", "v=absent")
		db("--keep-vars")
		e.WantHistory("db", "")
		db()
		db("--var", "v=ignored")
		db("--keep-vars", "--redeploy")
		e.WantHistory("db", "1:deployed")
		db()
		db("--keep-vars", "--redeploy")
		e.WantHistory("db", "1:superseded 2:deployed")
	})
	story("with no namespace for a record", `{name: db, namespace: not-made, state: $(vars.v)}`, func(e *harness.Env) {
		e.Must("deploy", "--var", "v=absent", "-l", "name=db")
		e.Run("deploy", "--keep-vars").Exits(refused).Says(cannot, "no namespace holds a record of db")
	})
	story("after an uninstall", plain+`, {name: cache-$(vars.v)}`, func(e *harness.Env) {
		e.Must("deploy", "--var", "v=blue")
		e.Helm("uninstall", "db", "cache-blue")
		e.Must("deploy", "--keep-vars")
		require.Equal(e.T, "blue", e.Message("db"))
		e.Must("destroy", "--yes", "--var", "v=blue")
		e.Stack("vars: {v: present}\nreleases: [{name: cache-$(vars.v), chart: ./app}]")
		e.Must("deploy", "--keep-vars", "-o", "json").Phases("cache-blue:deployed")
	})
	race := func(e *harness.Env, meanwhile ...string) {
		late, goOn := startsLate(e, "other", "--prune")
		e.NewMachine().Must(append([]string{"deploy"}, meanwhile...)...)
		goOn()
		late.Wait().Exits(3).Says("since --keep-vars read")
	}
	story("installed meanwhile", `{name: db, state: $(vars.v)}`, func(e *harness.Env) {
		e.Must("deploy", "--var", "v=absent")
		race(e, "--var", "v=present")
		e.WantHistory("db", "1:deployed")
	})
	story("made absent meanwhile", `{name: db, state: $(vars.v)}`, func(e *harness.Env) {
		e.Must("deploy")
		race(e, "--var", "v=absent")
		e.WantHistory("db", "")
	})
	story("renamed meanwhile", `{name: db-$(vars.v)}`, func(e *harness.Env) {
		e.Must("deploy", "--var", "v=blue")
		race(e, "--var", "v=green")
		e.WantHistory("db-green", "1:deployed")
	})
	story("after an upgrade by flags", plain, func(e *harness.Env) {
		e.Must("deploy", "--var", "v=1")
		e.Must("upgrade", "db", "./app", "--reuse-values", "--set", "x=hotfix")
		e.Run("deploy", "--keep-vars").Exits(refused).Says(cannot)
	})
	story("after Helm's install", plain, func(e *harness.Env) {
		e.Helm("install", "db", "./app", "--set", "message=a1")
		e.Run("deploy", "--keep-vars").Exits(refused).Says(cannot)
		e.Must("deploy", "--var", "v=a1")
		searches := func() (n int) {
			for _, event := range e.Cluster.Audit(testcluster.AuditFilter{User: e.User.Name, Verb: "list", Resource: "secrets"}) {
				if event.Namespace == "" {
					n++
				}
			}
			return n
		}
		before := searches()
		e.Must("deploy", "--keep-vars", "--prune")
		require.Equal(e.T, before+1, searches(), "the searches for orphans")
		e.Stack("releases: [{name: other, chart: ./app}]")
		e.Must("deploy", "--prune")
		e.WantHistory("db", "1:deployed")
	})
	story("given with no revision", plain, func(e *harness.Env) {
		e.Must("deploy")
		e.Must("deploy", "--var", "v=present")
		e.Helm("test", "db")
		e.Stack("vars: {v: newer}\ndefaults: {chart: ./app}\nreleases: [" + plain + "]")
		e.Must("deploy", "--keep-vars")
		e.WantHistory("db", "1:deployed")
	})
	story("after Helm's rollback", plain, func(e *harness.Env) {
		e.Must("deploy", "--var", "v=1")
		e.Must("deploy")
		e.Helm("rollback", "db", "1")
		e.Run("deploy", "--keep-vars").Exits(refused).Says(cannot)
	})
	story("after a failed test", `{name: db, test: true, set: [test.enabled=true, test.outcome=$(vars.v)]}`, func(e *harness.Env) {
		e.Run("deploy", "--var", "v=fail").Exits(1)
		e.Run("deploy", "--keep-vars").Exits(refused).Says(cannot)
	})
	story("given to one of two", plain+`, {name: canary, set: [message=$(vars.v)]}`, func(e *harness.Env) {
		e.Must("deploy")
		e.Must("deploy", "--var", "v=1", "-l", "name=canary")
		e.Stack("vars: {v: present}\nreleases: [{name: new, chart: ./app, set: [message=$(vars.v)]}]")
		e.Run("deploy", "--keep-vars").Exits(refused).Says(cannot)
	})
}

func TestAnotherPipelineCommitsNoVariableThatALaterWaveHasRejected(t *testing.T) {
	s := newShop(t)
	s.Stack(`checks: {health: {http: {url: "` + s.url + `/$(helmflow.cluster)"}, every: 1s}}
vars: {api: null, web: null}
defaults: {chart: ./app}
releases: [{name: api, set: [message=$(vars.api)], onUpgradeFailure: rollback, ` + soaked + `}, {name: web, set: [message=$(vars.web)]}]
environments: {production: {` + twoWaves + `}}`)
	s.Must("deploy", "--var", "api=good", "--var", "web=1")
	s.answer("us", broken)
	s.Run("deploy", "--keep-vars", "--var", "api=bad").Exits(1)
	s.answer("us", healthy)
	s.Run("deploy", "--keep-vars", "--var", "web=2").Exits(2).Says("the last change of api has failed, is not final")
	s.Must("deploy", "--keep-vars", "--var", "web=2", "-l", "name=web")
}

func TestADeployPutsBackNoVariableThatHasChangedSinceItWasKept(t *testing.T) {
	t.Parallel()
	for _, first := range [][]string{{"--var", "web=1"}, nil} {
		s := newEstate(t)
		twoPipelines(s, "a", "")
		s.Must(append([]string{"deploy", "--var", "api=1"}, first...)...)
		late, goOn := startsLate(s.Env, "api", "--var", "api=2")
		s.NewMachine().Must("deploy", "--keep-vars", "--var", "web=2")
		goOn()
		late.Wait().Exits(3).Says("its variable web has changed since --keep-vars read it")
		require.Equal(t, "2", s.on["eu"].Message("web"))
	}
}

// startsLate holds a deploy with --keep-vars at a values file, which it reads after it has asked the clusters and before its run starts.
func startsLate(e *harness.Env, release string, args ...string) (late *harness.Process, goOn func()) {
	pipe := filepath.Join(e.Dir, "slow.yaml")
	e.Check(syscall.Mkfifo(pipe, 0o600))
	late = e.Start(append([]string{"deploy", "--keep-vars", "--values", release + ":slow.yaml"}, args...)...)
	writer, err := os.OpenFile(pipe, os.O_WRONLY, 0)
	e.Check(err)
	return late, func() { e.Check(writer.Close()) }
}
