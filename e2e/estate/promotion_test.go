package estate_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

// twoEnvironments has staging on eu and asia, and production on us.
func (s *estate) twoEnvironments() *testrepo.Repo {
	repo := testrepo.HTTP(s.T, testrepo.Options{})
	repo.Publish(testrepo.Files("db", "1.0.0"))
	s.Write("staging.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: debug}}")
	s.Write("production.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: pager}}")
	s.Stack(`vars: {tag: "1.0"}
releases:
  - {name: db, chart: db, version: 1.x, repo: "` + repo.URL + `"}
  - {name: extra, manifests: [$(helmflow.environment).yaml]}
  - name: api
    chart: ./app
    needs: [db]
    timeout: 2s
    values: [{message: "$(vars.domain) $(vars.tag)", image: "registry.example.com/app:$(vars.tag)"}]
environments:
  staging: {vars: {domain: staging.example.com}, clusters: [{name: eu}, {name: asia}]}
  production: {vars: {domain: example.com}, clusters: [{name: us}]}`)
	return repo
}

func listed(t *testing.T, result harness.Result) (rows []string) {
	t.Helper()
	for _, r := range decode[struct{ Releases []report.Listed }](t, result).Releases {
		rows = append(rows, strings.TrimSpace(fmt.Sprintln(r.Environment, r.Cluster, r.Name, r.Status, r.Revision, r.Version, r.Vars["tag"], strings.Join(r.Images, " "))))
	}
	return rows
}

func TestProductionTakesWhatStagingRunsFromAnyMachine(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu us asia", func(t *testing.T, s *estate) {
		repo := s.twoEnvironments()
		s.Run("deploy", "-e", "production", "--from", "staging").Exits(2).Says("staging cannot be promoted", "/db on eu is not installed")
		staged := s.With("GITLAB_CI=true", "CI_COMMIT_SHA=aaa111").Must("deploy", "-e", "staging", "--var", "tag=1.10", "-o", "json").Status()
		require.Equal(t, map[string]string{"tag": "1.10", "domain": "staging.example.com"}, staged.Vars)
		s.Must("status", staged.ID).Says("tag=1.10")
		repo.Publish(testrepo.Files("db", "1.1.0"))
		repo.Publish(testrepo.Files("db", "2.0.0"))

		other := s.NewMachine()
		other.With("GITLAB_CI=true", "CI_COMMIT_SHA=bbb222").Must("plan", "-e", "production", "--from", "staging").Says("app:1.10", "db-1.0.0", "last changed from the commit aaa111").NeverSays("redacted")
		require.Equal(t, "staging", other.Must("deploy", "-e", "production", "--from", "staging", "-o", "json").Status().From)
		require.Equal(t, "example.com 1.10", s.on["us"].Message("api"))
		require.Equal(t, []string{
			"staging eu api deployed 1 1.0.0 1.10 registry.example.com/app:1.10",
			"staging asia api deployed 1 1.0.0 1.10 registry.example.com/app:1.10",
			"production us api deployed 1 1.0.0 1.10 registry.example.com/app:1.10",
		}, listed(t, other.Must("list", "--all-environments", "-l", "name=api", "-o", "json")))
		other.Must("list", "-e", "production").Says("db-1.0.0", "tag=1.10", "tester")

		aged := decode[struct{ Releases []report.Aged }](t, other.Run("outdated", "-e", "production", "--exit-code", "-o", "json").Exits(5)).Releases
		require.Len(t, aged, 1)
		require.Equal(t, []string{"1.0.0", "1.1.0", "2.0.0"}, []string{aged[0].Current, aged[0].InRange, aged[0].Newest})

		runs := decode[[]api.RunStatus](t, s.Must("runs", "-e", "staging", "--phase", "deployed", "-o", "json"))
		require.Len(t, runs, 1)
		require.Equal(t, staged.ID, runs[0].ID)
		require.Empty(t, decode[[]api.RunStatus](t, s.Must("runs", "--phase", "failed", "-o", "json")))
	})
}

func TestAnEnvironmentThatIsNotOneWholeIsNotPromoted(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	repo := s.twoEnvironments()
	refused := func(why ...string) {
		t.Helper()
		s.Run("deploy", "-e", "production", "--from", "staging").Exits(2).Says(why...)
	}
	s.Must("deploy", "-e", "staging", "--var", "tag=2")
	s.Must("deploy", "-e", "staging", "--cluster", "eu", "--var", "tag=3")
	refused("on eu has tag=3", "on asia has tag=2")
	s.Must("deploy", "-e", "staging", "--var", "tag=3", "--set", "api:extra=true")
	refused("/api on eu has values from --set")
	s.Run("deploy", "-e", "staging", "--var", "tag=3", "--set", "api:outcome=crash-loop").Exits(1)
	refused("/api on asia is not deployed", "failed")
	s.Must("deploy", "-e", "staging", "--var", "tag=3")
	s.Write("app/templates/NOTES.txt", "not staged")
	refused("/api has other files than")
	repo.Publish(testrepo.Files("db", "1.1.0"))
	s.Must("deploy", "-e", "staging", "--cluster", "eu", "-l", "name=db")
	refused("on eu runs db-1.1.0", "on asia runs db-1.0.0")
	require.Empty(t, s.on["us"].Writes())
}

func TestALockCarriesVariablesToAnEnvironmentWithOtherManifests(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	repo := s.twoEnvironments()
	s.Must("plan", "-e", "staging", "--var", "tag=3.0.0", "--write-lock", "lock")
	repo.Publish(testrepo.Files("db", "1.1.0"))
	s.Must("outdated", "-e", "production", "--lock", "lock").Says("LOCKED", "newer in the range")
	s.Must("template", "-e", "production", "--lock", "lock").Says("app:3.0.0", "version: 1.0.0")
	require.Equal(t, "db-1.0.0", s.Must("deploy", "-e", "production", "--lock", "lock", "-o", "json").Release("db").Chart)
	require.Equal(t, "example.com 3.0.0", s.on["us"].Message("api"))
}

func TestPlansAndRollbacksExplainThemselves(t *testing.T) {
	t.Parallel()
	inBothModes(t, "us", func(t *testing.T, s *estate) {
		s.twoEnvironments()
		s.Must("deploy", "-e", "production")
		s.Must("plan", "-e", "production", "--set", "api:mesage=typo").Says("these values changed: mesage", "no object changes")
		s.Must("plan", "-e", "production", "--set", "api:mesage=typo", "-o", "json").Says(`"changedValues"`)
		s.Must("plan", "-e", "production", "-l", "name=db", "--set", "api:message=lost").Says("api", "not selected")

		run := s.Must("deploy", "-e", "production", "-l", "name=api", "--var", "tag=2", "-o", "json").Status()
		s.Must("status", run.ID).Says("selected name=api", "tag=2")
		s.Must("rollback", "--run", run.ID, "--dry-run").Says("revision 1", "example.com 1.0")
		s.wantHistories("api", "", "1:superseded 2:deployed", "")
		s.Must("rollback", "--run", run.ID).Says("1 taken back", "revision 1")
		require.Equal(t, []string{"production us api deployed 3 1.0.0 1.0 registry.example.com/app:1.0"}, listed(t, s.Must("list", "-e", "production", "-l", "name=api", "-o", "json")))
	})
}

func TestAMissingNamespaceIsSaidToBeTemporals(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.twoEnvironments()
	lost := s.Shared(temporal).With("TEMPORAL_NAMESPACE=team-b")
	for _, args := range [][]string{{"runs"}, {"deploy", "-e", "production"}, {"list", "-e", "production"}, {"status", "some-run"}} {
		lost.Run(args...).Exits(2).Says(`no Temporal namespace "team-b"`)
	}
}

func TestWhatDiffersByDesignIsPromotedAlikeByLockAndByCluster(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Chart("staging", "{apiVersion: v1, kind: ConfigMap, metadata: {name: debug}}")
	s.Chart("production", "{apiVersion: v1, kind: ConfigMap, metadata: {name: pager}}")
	s.Stack(`vars: {canary: "0", optional: present}
releases:
  - {name: own, chart: ./$(helmflow.environment)}
  - {name: optional, chart: ./app, state: $(vars.optional)}
  - {name: api, chart: ./app}
environments:
  staging: {clusters: [{name: eu}]}
  production: {releases: {api: {values: [{message: canary-$(vars.canary)}]}}, clusters: [{name: us}]}`)
	s.Must("deploy", "-e", "staging", "--var", "canary=7", "--var", "optional=absent", "--write-lock", "lock")
	for _, way := range []string{"--from=staging", "--lock=lock"} {
		s.Must("plan", "-e", "production", way).Says("canary-7", "pager", "2 to install")
	}
}
