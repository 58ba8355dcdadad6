package estate_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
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
		s.Run("deploy", "--keep-vars").Exits(2).Says("$(vars.web) cannot be kept, as another tool has changed web")
		s.Must("deploy", "--keep-vars", "-l", "name=api")
	})
}

func TestADeployPutsBackNoVariableThatHasChangedSinceItWasKept(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	twoPipelines(s, "a", "")
	s.Must("deploy", "--var", "api=1", "--var", "web=1")
	// The command reads this file after it has asked the clusters, and before it starts its run.
	pipe := filepath.Join(s.Dir, "slow.yaml")
	s.Check(syscall.Mkfifo(pipe, 0o600))
	late := s.Start("deploy", "--keep-vars", "--var", "web=2", "--values", "web:slow.yaml")
	writer, err := os.OpenFile(pipe, os.O_WRONLY, 0)
	s.Check(err)
	s.NewMachine().Must("deploy", "--keep-vars", "--var", "api=2")
	s.Check(writer.Close())
	late.Wait().Exits(3).Says("its variable api has changed since --keep-vars read it")
	require.Equal(t, "2.a", s.on["eu"].Message("api"))
}
