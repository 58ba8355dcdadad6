package estate_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

const stagingAndProduction = `
environments:
  staging: {clusters: [{name: eu}]}
  production: {clusters: [{name: us}]}`

var promote = []string{"deploy", "-e", "production", "--from", "staging"}

func (s *estate) read(name string) string {
	s.T.Helper()
	data, err := os.ReadFile(filepath.Join(s.Dir, name))
	s.Check(err)
	return string(data)
}

// edit replaces a text in a file, and returns a function that puts it back.
func (s *estate) edit(name, old, with string) (restore func()) {
	s.T.Helper()
	before := s.read(name)
	require.Contains(s.T, before, old)
	s.Write(name, strings.Replace(before, old, with, 1))
	return func() { s.Write(name, before) }
}

// dependOnDB gives ./app a remote dependency.
func (s *estate) dependOnDB(version, repository string) {
	dependency := "{name: db, version: " + version + ", repository: '" + repository + "'}"
	s.Write("app/Chart.yaml", s.read("app/Chart.yaml")+"dependencies: ["+dependency+"]\n")
}

// encrypt writes SOPS files, and returns the variables with which a job can open them.
func (s *estate) encrypt(key *age.X25519Identity, files map[string]string) []string {
	s.T.Helper()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		s.Write(name, files[name])
		s.Tool("sops", "encrypt", "--in-place", "--age", key.Recipient().String(), name).Exits(0)
	}
	return []string{"SOPS_AGE_KEY=" + key.String(), "PATH=" + filepath.Dir(testtool.Path(s.T, "sops"))}
}

// released returns a machine with the last released helmflow.
func released(e *harness.Env) *harness.Env {
	old := e.NewMachine()
	old.Binary = testtool.Path(e.T, "helmflow-453b0e4")
	return old
}

// coldMachine has no chart in its cache.
func coldMachine(e *harness.Env) *harness.Env { return e.NewMachine().With("HOME=" + e.T.TempDir()) }

func TestOnlyTheSourcesThatStagingRunsArePromoted(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu us", func(t *testing.T, s *estate) {
		s.Write("api.yaml", "message: staged\nratio: 1.0\nlarge: 12345678901234567890\ngone: null\n")
		s.Write("common.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: common}, data: {a: one}}")
		s.Write("pager.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: pager}}")
		s.Stack(`vars: {color: red}
releases:
  - {name: extra, manifests: [common.yaml]}
  - name: api
    chart: ./app
    helmVersion: 4
    timeout: 2s
    onUpgradeFailure: rollback
    values: [api.yaml, {color: $(vars.color)}]
    set: [size=1]
    images: [{name: registry.example.com/app, newTag: "2"}]
environments:
  staging: {clusters: [{name: eu}]}
  production:
    releases: {api: {values: [{replicas: 3}]}, extra: {manifests: [common.yaml, pager.yaml]}}
    clusters: [{name: us}]`)
		s.Must("deploy", "-e", "staging")

		restore := s.edit("api.yaml", "message: staged", "message: broken\noutcome: crash-loop")
		s.Run("deploy", "-e", "staging").Exits(1)
		s.wantHistories("api", "1:superseded 2:failed 3:deployed", "", "")
		s.Run(promote...).Exits(2).NeverSays("broken").
			Says("/api has other values than staging runs on eu: message; outcome").
			Says("--override REASON", "deploy -e staging")
		s.Must("plan", "-e", "production", "--from", "staging", "--override", "a look").Says("broken", "other values")
		restore()

		for _, change := range [][4]string{
			{"helmflow.yaml", "color: red", "color: blue", "runs on eu: color"},
			{"helmflow.yaml", "size=1", "size=2", "runs on eu: size"},
			{"helmflow.yaml", `newTag: "2"`, `newTag: "3"`, "/api has other patches, images"},
			{"helmflow.yaml", "{name: extra,", "{name: extra, state: absent,", "/extra on eu is still installed"},
			{"common.yaml", "a: one", "a: two", "/extra has other files"},
		} {
			restore := s.edit(change[0], change[1], change[2])
			s.Run(promote...).Exits(2).Says(change[3])
			restore()
		}
		s.Must("plan", "-e", "production", "--from", "staging", "--set", "api:size=2").Says("this command's --set")
		require.Empty(t, s.on["us"].History("api")+s.on["us"].History("extra"))

		s.edit("api.yaml", "message: staged", "# Only a comment.\nmessage: 'staged'")
		s.edit("helmflow.yaml", "replicas: 3", "replicas: 4")
		s.Must(promote...)
		require.Equal(t, "staged", s.on["us"].Message("api"))

		s.edit("api.yaml", "'staged'", "hotfix")
		s.Must(append(promote, "--override", "incident 7")...).Says("other values", "incident 7")
		require.Equal(t, "hotfix", s.on["us"].Message("api"))
	})
}

func TestAReleaseIsPromotedOnlyOnceItHasPassedItsTests(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Stack(`releases: [{name: api, chart: ./app, test: true, values: [{test: {enabled: true, outcome: hold}}]}]` +
		stagingAndProduction)
	restore := s.edit("helmflow.yaml", "test: true", "test: false")
	s.Must("deploy", "-e", "staging")
	restore()
	s.Run(promote...).Exits(2).Says("/api on eu has not passed its tests")

	staging := s.NewMachine().Start("deploy", "-e", "staging")
	s.AwaitRunning("hook=api-test")
	s.Run(append(promote, "--override", "no time")...).Exits(2).Says("/api on eu has tests that have not ended")
	s.Finish("hook=api-test", false)
	staging.Wait().Exits(1)
	s.Run(promote...).Exits(2).Says("/api on eu")

	restore = s.edit("helmflow.yaml", "outcome: hold", `outcome: ""`)
	s.Must("deploy", "-e", "staging")
	s.Must("plan", "-e", "production", "--from", "staging")
	s.Must("rollback", s.Namespace+"/api", "1")
	restore()
	s.Run(promote...).Exits(2).Says("/api on eu has not passed its tests")
	require.Empty(t, s.on["us"].Writes())
}

func TestAnUninstallIsPromotedOnlyOnceItIsStaged(t *testing.T) {
	s := newShop(t)
	const api, db = "name: api", "name: db, set: [claim=true]"
	const environments = "clusters: [{name: us}]}, staging: {clusters: [{name: eu}]"
	const absentInProduction = "releases: {db: {state: absent}}, " + environments
	prune := append(slices.Clone(promote), "--prune")
	s.asks(absentInProduction, api, db)
	s.Must("deploy", "-e", "staging")
	s.Must(promote...) // There is nothing to uninstall.
	s.asks(environments+", "+undoes, api, db)
	s.Must("deploy", "-e", "staging")
	s.Must(prune...)
	claim := s.claimOn("us", "db")
	require.NotEmpty(t, claim)

	s.asks(absentInProduction, api, db)
	s.Run(promote...).Exits(2).Says("/db would be uninstalled from us")
	s.asks(environments, api)
	s.Run(prune...).Exits(2).Says("/db on eu is still installed", "deploy -e staging --prune")

	s.asks(environments+", "+undoes, api)
	staging := s.deployUpTo("eu", "-e", "staging", "--prune")
	s.Run(prune...).Exits(2).Says("/db on eu was uninstalled by a run that has not succeeded everywhere")
	s.answer("eu", healthy)
	staging.Wait().Exits(0)

	s.on["eu"].Helm("install", "db", s.Dir+"/app", "-n", s.Namespace)
	s.Run(prune...).Exits(2).Says("/db on eu is still installed")
	require.Equal(t, claim, s.claimOn("us", "db"))
	s.on["eu"].Helm("uninstall", "db", "-n", s.Namespace)
	s.Must(prune...)
	require.Empty(t, s.claimOn("us", "db"))
}

func TestPromotionNeedsNoneOfStagingsSecrets(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	key, err := age.GenerateX25519Identity()
	s.Check(err)
	withKey := s.encrypt(key, map[string]string{
		"staging.enc.yaml": "dsn: staging-dsn",
		"token.enc.yaml":   "{apiVersion: v1, kind: Secret, metadata: {name: token}, stringData: {k: staging-token}}",
	})
	s.Write("api.yaml", "message: staged")
	s.Write("common.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: common}, data: {a: one}}")
	s.Stack(`releases:
  - {name: extra, manifests: [common.yaml]}
  - {name: web, chart: ./app, valuesFrom: [{env: PASSWORD, targetPath: password}]}
  - name: api
    chart: ./app
    values: [api.yaml]
    valuesFrom: [{env: PASSWORD, targetPath: password}, {env: IMAGE, targetPath: image, sensitive: false}]
environments:
  staging:
    releases:
      api: {values: [staging.enc.yaml], valuesFrom: [{env: HOST, targetPath: host, sensitive: false}]}
      extra: {manifests: [common.yaml, token.enc.yaml]}
    clusters: [{name: eu}]
  production: {clusters: [{name: us}]}`)
	const image = "IMAGE=registry.example.com/app:1"
	staging := s.With(withKey...).With("PASSWORD=staging-password", "HOST=staging.example.com", image)
	production := s.NewMachine().With("PASSWORD=production-password", "HOST=elsewhere", image)
	refused := func(job *harness.Env, why ...string) harness.Result {
		t.Helper()
		return job.Run(promote...).Exits(2).Says(why...).NeverSays("-password", "staging-dsn", "staging-token")
	}

	released(staging).Must("deploy", "-e", "staging")
	refused(production, "/api on eu is from an older helmflow", "/extra on eu", "deploy staging once").NeverSays("/web")
	production.With(withKey...).Must("plan", "-e", "production", "--from", "staging")
	refused(production.With(withKey...).With(image+"0"), "/api has other values than staging runs on eu: image")
	staging.Must("deploy", "-e", "staging", "-o", "json").Phases("extra:unchanged web:unchanged api:unchanged")
	s.wantHistories("api", "1:deployed", "", "")

	refused(production.With(image+"0"), "/api has other sources than staging runs on eu: $IMAGE")
	restoreValues, restoreObject := s.edit("api.yaml", "staged", "other"), s.edit("common.yaml", "a: one", "a: two")
	sealed := s.read("staging.enc.yaml")
	s.encrypt(key, map[string]string{"staging.enc.yaml": "dsn: staging-dsn-2"})
	refused(production, "runs on eu: api.yaml; staging.enc.yaml", "/extra has other sources")
	restoreValues()
	restoreObject()
	s.Write("staging.enc.yaml", sealed)
	require.Empty(t, s.on["us"].Writes())

	production.Must(promote...).Says("not compared with what staging runs: $PASSWORD")
	require.Equal(t, "production-password", s.on["us"].Records("api")[0].Config["password"])
	require.Equal(t, "registry.example.com/app:1", s.on["us"].Records("api")[0].Config["image"])
}

func TestADependencyThatWasPushedAgainDoesNotShip(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	repo := testrepo.HTTP(t, testrepo.Options{})
	push := func(version, message string) {
		files := testrepo.Files("db", version)
		files["templates/configmap.yaml"] = "{apiVersion: v1, kind: ConfigMap, metadata: {name: db}, " +
			"data: {message: " + message + "}}"
		repo.Publish(files)
	}
	push("1.0.0", "staged")
	s.dependOnDB("1.x", repo.URL)
	s.Stack(`releases: [{name: api, chart: ./app, values: [{global: {a: 1}, db: {b: null}}]}]` + stagingAndProduction)
	byLock := []string{"deploy", "-e", "production", "--lock", "lock"}

	released(s.Env).Must("deploy", "-e", "staging", "--write-lock", "released.lock")
	coldMachine(s.Env).Must("plan", "-e", "production", "--from", "staging", "--write-lock", "lock")
	push("1.0.0", "pushed-again")
	coldMachine(s.Env).Run(promote...).Exits(2).Says("/api has other dependencies")
	coldMachine(s.Env).Run(byLock...).Exits(2).Says("lock:", "/api", "dependency db", "--write-lock")
	s.Must("plan", "-e", "production", "--lock", "released.lock")

	push("1.0.0", "staged")
	s.Must("deploy", "-e", "staging", "--redeploy")
	push("1.0.0", "pushed-again")
	coldMachine(s.Env).Run(promote...).Exits(2).Says("/api cannot have the dependencies", "dependency db")
	coldMachine(s.Env).Must("plan", "-e", "production", "--from", "staging", "--override", "mended").Says("pushed-again")
	s.Must("plan", "-e", "production", "--from", "staging").Says("message: staged") // This machine has it in its cache.
	require.Empty(t, s.on["us"].Writes())

	push("1.0.0", "staged")
	push("1.1.0", "newer")
	coldMachine(s.Env).Must(promote...)
	coldMachine(s.Env).Must(append(byLock, "-o", "json")...).Phases("api:unchanged")
	require.Equal(t, "staged", s.on["us"].Message("db"))
}

// A wave that waits gets its charts in its bundle, so its revisions do not say where they came from.
func TestChartsThatWereCarriedToALateWaveArePinnedToo(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.share("eu", "us")
	s.Env = s.With("TOKEN=opens-the-repository")
	repo := testrepo.HTTP(t, testrepo.Options{Token: "opens-the-repository"})
	repo.Publish(testrepo.Files("db", "1.0.0"))
	s.dependOnDB("1.0.0", "@corp")
	s.Stack(`repositories: [{name: corp, url: "` + repo.URL + `", auth: {tokenEnv: TOKEN}}]
releases: [{name: api, chart: ./app}, {name: db, chart: corp/db, version: 1.x}]
environments:
  staging: {approval: {waves: [1]}, clusters: [{name: eu}]}
  production: {clusters: [{name: us}]}`)
	staging := s.Start("deploy", "-e", "staging")
	staging.Await("approv")
	s.Must("approve", staging.RunID())
	staging.Wait().Exits(0)
	repo.Publish(testrepo.Files("db", "1.1.0"))
	require.Equal(t, "db-1.0.0", s.Must(append(promote, "-o", "json")...).Release("db").Chart)
}

func TestALocksUnquotedNumbersDeployAsTheyAreWritten(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Stack(`vars: {tag: null, build: null}
releases: [{name: api, chart: ./app, values: [{message: $(vars.tag) $(vars.build)}]}]` + stagingAndProduction)
	s.Must("plan", "-e", "staging", "--var", "tag=one", "--var", "build=two", "--write-lock", "lock")
	s.edit("lock", "tag: one", "tag: 1.10")
	s.edit("lock", "build: two", "build: 0123")
	s.Must("deploy", "-e", "production", "--lock", "lock")
	require.Equal(t, "1.10 0123", s.on["us"].Message("api"))
}
