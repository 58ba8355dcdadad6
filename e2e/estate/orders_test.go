package estate_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

const gated = "environments: {production: {approval: {waves: [2]}, clusters: [{name: eu}, {name: us, wave: 2}]}}"

func TestARolloutThatIsApprovedLateLosesToANewerOne(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Stack("releases: [{name: web, chart: ./app, state: absent}]\n" + gated)
	older := s.Start("deploy", "-e", "production", "-o", "json")
	older.Await("helmflow approve")
	s.Stack("releases: [{name: web, chart: ./app}]\nenvironments: {production: {clusters: [{name: eu}, {name: us, wave: 2}]}}")
	s.Must("deploy", "-e", "production")
	s.Must("approve", older.RunID())
	older.Wait().Exits(3).Phases("web:unchanged web:superseded")
	s.wantHistories("web", installed, installed, "")
}

func TestAReleaseThatIsCancelledBeforeItsWaveIsNotDeployed(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Stack("defaults: {chart: ./app}\nreleases: [{name: db}, {name: web, needs: [db]}, {name: docs}]\n" + gated)
	deploy := s.Start("deploy", "-e", "production", "-o", "json")
	deploy.Await("helmflow approve")
	s.Must("cancel", s.Namespace+"/db", "--cluster", "us").Says("ended cancelled")
	s.Must("approve", deploy.RunID())
	deploy.Wait().Exits(3).Phases("db:deployed web:deployed docs:deployed db:cancelled web:blocked docs:deployed")
	s.wantHistories("db", installed, "", "")
}

func TestATokenThatRunsOutDuringAFreezeStopsNothing(t *testing.T) {
	t.Parallel()
	s, repo := newEstate(t), testrepo.HTTP(t, testrepo.Options{})
	s.share("eu")
	repo.Publish(testrepo.Files("db", "1.0.0"))
	s.Stack("repositories: [{name: corp, url: '" + repo.URL + "', auth: {tokenEnv: TOKEN}}]\nreleases: [{name: db, chart: corp/db}]\n" + onEU)
	s.Env = s.With("TOKEN=first", "HELMFLOW_ENVIRONMENT=production")
	s.Must("freeze", "--reason", "sale", "--until", "48h")
	deploy := s.Start("deploy")
	deploy.Await("frozen")
	repo.Intercept(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
	s.workers["eu"].Kill()
	s.startWorker("eu")
	s.Must("unfreeze")
	deploy.Wait().Exits(0)
	require.Contains(t, s.on["eu"].Kubectl("get", "secrets", "-l", "name=db", "-o", "jsonpath={..annotations}"), repo.Publish(testrepo.Files("db", "1.0.0")).Digest)
}

func TestATokenThatRunsOutStopsNeitherALaterWaveNorARetriedJob(t *testing.T) {
	t.Parallel()
	s, repo := newEstate(t), testrepo.HTTP(t, testrepo.Options{})
	s.share("eu", "us")
	repo.Publish(testrepo.Files("db", "1.0.0"))
	s.Stack("repositories: [{name: corp, url: '" + repo.URL + "', auth: {tokenEnv: TOKEN}}]\nreleases: [{name: db, chart: corp/db}]\n" + gated)
	deploy := s.With("TOKEN=first").Start("deploy", "-e", "production")
	deploy.Await("helmflow approve")
	s.With("TOKEN=second").Must("deploy", "-e", "production", "--detach").Says("Attached to the open run " + deploy.RunID())

	repo.Intercept(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
	s.workers["us"].Kill()
	s.startWorker("us")
	s.Must("approve", deploy.RunID())
	deploy.Wait().Exits(0)
	s.wantHistories("db", installed, installed, "")
	repo.Up()
	s.With("TOKEN=third").Must("deploy", "-e", "production", "--cluster", "eu", "-o", "json").Phases("db:unchanged")
	s.With("TOKEN=third").Must("plan", "-e", "production", "--exit-code")
}
