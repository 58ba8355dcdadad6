//go:build soak

package released_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/e2e/harness"
)

func TestSoakACommandAndWorkersOfDifferentFormatsAreToldToUpgrade(t *testing.T) {
	server := ownTemporal(t)
	for _, v := range versions {
		t.Run(v.name+"-command", func(t *testing.T) {
			t.Parallel()
			team := newTeam(t, server)
			team.startWorkers(team.Env)
			job := team.newJob(t)
			wantToldToUpgrade(t, v.in(job), job)
		})
		t.Run(v.name+"-workers", func(t *testing.T) {
			t.Parallel()
			team := newTeam(t, server)
			team.startWorkers(v.in(team.Env))
			job := team.newJob(t)
			wantToldToUpgrade(t, job, v.in(job))
		})
	}
}

// wantToldToUpgrade takes one job twice: with a program other than the workers', and with theirs.
func wantToldToUpgrade(t *testing.T, other, matching *harness.Env) {
	const releases = defaults + "releases: [{name: app}]"
	matching.Stack(releases)
	matching.Must("deploy", onEU)
	matching.Must("deploy", onEU, "--set", "app:message=two")
	writes := matching.Did("", "")
	wantRefused := func(args ...string) {
		result := other.Run(args...)
		require.NotZero(t, result.Code, "%s", result)
		result.Says("upgrade")
		require.Equal(t, writes, matching.Did("", ""), "%s", result)
	}

	wantRefused("deploy", onEU, "--set", "app:message=three")
	wantRefused("rollback", matching.Namespace+"/app", onEU)
	wantRefused("destroy", onEU, "--yes")
	matching.Stack(releases + production(matching, "", "app"))
	wantRefused("deploy", "-e", "production", "--set", "app:message=three")
	inUS(matching).WantHistory("app", "")
}
