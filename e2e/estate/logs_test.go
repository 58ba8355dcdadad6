package estate_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/internal/report"
)

func TestLogsStreamWhileAHookRunsAndOutlastItsPodMasked(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu", func(t *testing.T, s *estate) {
		eu, lines := s.on["eu"], clusters[0].LogLines()
		s.Stack(`releases:
  - name: api
    chart: ./app
    test: true
    values: [{migration: {enabled: true, outcome: hold, deletePolicy: hook-succeeded}, test: {enabled: true}}]
    valuesFrom: [{env: PASSWORD, targetPath: password}]
environments: {production: {clusters: [{name: eu}]}}`)
		deploy := s.With("PASSWORD="+lines[1]).Start("deploy", "-e", "production")
		run := deploy.RunID()
		follow := s.Start("logs", run, "--follow")
		follow.Await(lines[2])
		eu.Finish("hook=api-migrate", true)
		deploy.Wait().Exits(0)
		followed := follow.Wait().Exits(0).Says("pre-install Job/api-migrate", "test Pod/api-test").NeverSays(lines[1])
		require.Equal(t, s.Must("logs", run).Stdout, followed.Stdout)

		s.Eventually("the hook's pod is gone", func() bool { return eu.Kubectl("get", "pods", "-l", "hook=api-migrate", "-o", "name") == "" })
		morning := s.NewMachine().Must("logs", s.Namespace+"/api", "--cluster", "eu", "--hook", "api-migrate", "-o", "json")
		logs := decode[struct{ Logs []report.ReleaseLog }](t, morning).Logs
		require.Len(t, logs, 1)
		var got []string
		for _, line := range logs[0].Lines {
			got = append(got, line.Text)
		}
		require.Equal(t, []string{lines[0], "[redacted]", lines[2]}, got)
		require.Equal(t, fmt.Sprint(run, 1), fmt.Sprint(logs[0].Run, logs[0].Revision))

		s.Must("logs", "api", "-e", "production", "--hook", "migrate").Says("Job/api-migrate").NeverSays("api-test")
		s.Must("logs", "api", "-e", "production", "--hook", "other").Says("Job/api-migrate of revision 1")

		s.Must("destroy", "-e", "production", "--yes")
		s.Eventually("the logs have gone with the release", func() bool { return eu.Kubectl("get", "secrets", "-l", "owner=helmflow,name=api", "-o", "name") == "" })
	})
}

func TestTheLogsOfAFailedInstallOutlastItsUninstall(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Stack(`releases: [{name: api, chart: ./app, timeout: 3s, onInstallFailure: uninstall, values: [{outcome: crash-loop}]}]
environments: {production: {clusters: [{name: eu}]}}`)
	s.Run("deploy", "-e", "production").Exits(1)
	s.wantHistories("api", "", "", "")
	s.NewMachine().Must("logs", s.Namespace+"/api", "--cluster", "eu").Says("Deployment/api", clusters[0].LogLines()[2])
	s.Must("logs", s.Namespace+"/other", "--cluster", "eu").Says("No such logs")

	// A selector does not narrow what is masked.
	lines := clusters[0].LogLines()
	s.Stack(`releases:
  - {name: db, chart: ./app, namespace: ` + s.Namespace + `-db, createNamespace: true, wait: false,
     values: [{password: "` + lines[1] + `"}]}
  - {name: web, chart: ./app, values: [{migration: {enabled: true, outcome: fail}}]}
environments: {production: {clusters: [{name: eu}]}}`)
	s.Must("deploy", "-e", "production", "-l", "name=db")
	s.Run("deploy", "-e", "production", "-l", "name=web").Exits(1).Says(lines[2], "[redacted]").NeverSays(lines[1])
}
