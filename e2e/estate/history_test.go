package estate_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

// told returns a history, the oldest first, as in "upgrade db 2 by ada: why".
func (s *estate) told(args ...string) (lines []string, history []protocol.Past) {
	s.T.Helper()
	history = decode[[]protocol.Past](s.T.(*testing.T), s.NewMachine().Must(append([]string{"history", "-o", "json"}, args...)...))
	slices.Reverse(history)
	for _, past := range history {
		name := strings.TrimPrefix(past.Release, s.Namespace+"/")
		lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s %s %d by %s: %s", past.Operation, name, past.Revision, past.By, past.Reason), ": "))
	}
	return lines, history
}

func TestHistorySaysWhatHasChangedAndWhoHasAskedAndApproved(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu", func(t *testing.T, s *estate) {
		s.Env = s.With("HELMFLOW_ACTOR=ci", "HELMFLOW_ENVIRONMENT=production")
		stack := func(more, releases string) {
			s.Stack("vars: {tag: one}\ndefaults: {chart: ./app, onUpgradeFailure: rollback, drift: {mode: correct}}\nreleases: [" + releases +
				"]\nenvironments: {production: {" + more + "clusters: [{name: eu}]}}")
		}
		const db = `{name: db, set: ["message=$(vars.tag)"]}`
		stack("", db+", {name: old}")
		s.Must("deploy", "--reason", "the first \x1b[31mday")
		s.Must("freeze", "-l", "name=db", "--reason", "a sale", "--by", "ada")
		s.Must("deploy", "--var", "tag=two", "--override", "a hotfix")
		s.Must("unfreeze", "--by", "bob", "--reason", "it is over")
		s.Kubectl("patch", "configmap", "db", "-p", `{"data": {"message": "edited"}}`)
		stack("", db)
		s.Must("deploy", "--var", "tag=two", "--prune")

		stack("approval: {waves: [1]}, ", db)
		deploy := s.Start("deploy", "--set", "db:test.enabled=false", "--set", "db:image=does-not-exist", "--set", "db:message=bad")
		s.Must("approve", deploy.RunID(), "--by", "eve\x1b]0;x\a", "--reason", "fine")
		deploy.Await("ImagePullBackOff")
		s.Must("cancel", deploy.RunID())
		deploy.Wait().Exits(3)
		require.NotRegexp(t, `Rollback[^"]*approved|u001b`, s.Helm("history", "db", "-o", "json"))
		s.Helm("rollback", "db", "1")

		lines, history := s.told()
		require.ElementsMatch(t, []string{
			"install db 1 by ci: the first day", "install old 1 by ci: the first day", "freeze db 0 by ada: a sale", "upgrade db 2 by ci",
			"unfreeze db 0 by bob: it is over", "correct db 2 by ci", "uninstall old 0 by ci", "upgrade db 3 by ci",
			"rollback db 4 by helmflow: revision 3 has failed", "rollback db 5 by ",
		}, lines)
		require.Less(t, slices.Index(lines, "freeze db 0 by ada: a sale"), slices.Index(lines, "upgrade db 2 by ci"))
		of := func(line string) protocol.Past { return history[slices.Index(lines, line)] }
		require.Equal(t, &protocol.Say{By: "ci", Reason: "a hotfix"}, of("upgrade db 2 by ci").Override)
		require.Equal(t, []api.Shift{{Name: "tag", From: "one", To: "two"}}, of("upgrade db 2 by ci").Vars)
		require.Equal(t, []protocol.Say{{By: "eve", Reason: "fine"}}, of("upgrade db 3 by ci").Approvals)
		require.Empty(t, of("rollback db 4 by helmflow: revision 3 has failed").Approvals)
		require.True(t, of("rollback db 5 by ").OtherTool)

		text := s.Must("history", "--since", "1h").Says("another tool", "approved by eve: fine", "override by ci: a hotfix").Stdout
		t.Log(text)
		require.NotRegexp(t, `(?m)^.{81}`, text)
		s.Must("history", "--until", "2020-01-01").Says("Nothing has changed")
		s.Must("history", "eu:"+s.Namespace+"/db", "--diff", "2").Says("from revision 1 to revision 2", "-   message: one", "+   message: two")
		s.Run("history", "eu:"+s.Namespace+"/typo").Exits(2)
		s.Must("history", "-A", "--cluster", "eu").Says(s.Namespace + "/old")
		s.Must("list", "-A", "--cluster", "eu").Says(s.Namespace + "/db").NeverSays(s.Namespace + "/old")
	})
}

func TestAWholeClusterIsFrozenWithNoStackFile(t *testing.T) {
	t.Parallel()
	cluster, err := testcluster.Start(t.Context(), testcluster.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, cluster.Stop()) })
	e := harness.On(t, cluster)
	e.Helm("install", "web", "./app")
	bare := e.With()
	bare.Dir = t.TempDir()
	empty, later := e.Namespace+"-empty", e.Namespace+"-later"
	e.CreateNamespace(empty)
	e.Must("freeze", "-A", "--reason", "a restore").Says(e.Namespace + "/web").NeverSays("may not be written")
	e.Run("upgrade", "--install", "new", "./app", "-n", empty).Exits(3).Says("a restore")
	install := []string{"upgrade", "--install", "late", "./app", "-n", later, "--create-namespace"}
	e.Run(install...).Exits(3).Says("a restore")
	require.NotContains(t, e.Kubectl("get", "namespaces"), later)
	e.Must(append(install, "--override", "it is urgent")...)
	e.Run(append(install, "--set", "message=later")...).Exits(3).Says("a restore")
	listed := bare.Must("list", "-A").Stdout
	require.Regexp(t, `/late +deployed, partly frozen`, listed)
	require.Regexp(t, `/web +deployed, frozen`, listed)
	bare.Must("unfreeze", "-n", "kube-system")
	bare.Must("unfreeze", "-n", empty)
	e.Must("upgrade", "--install", "new", "./app", "-n", empty)
	for _, name := range []string{"web", "new"} {
		e.Run("upgrade", "--install", name, "./app", "--set", "message=later").Exits(3).Says("a restore")
	}
	e.Run(append(install, "--set", "message=later")...).Exits(3)
	e.Must("unfreeze", e.Namespace+"/web")
	e.Must("upgrade", "web", "./app", "--set", "message=later")
	e.Run("upgrade", "--install", "new", "./app").Exits(3)
	lifted := e.Must("unfreeze", "-A", "--reason", "restored", "-o", "json")
	var freed []string
	for _, finding := range decode[struct{ Releases []protocol.Finding }](t, lifted).Releases {
		if finding.Answer == protocol.AnswerUnfrozen {
			freed = append(freed, finding.ID())
		}
	}
	require.Subset(t, freed, []string{e.Namespace + "/*", later + "/late"})
	require.NotContains(t, freed, empty+"/new")
	require.NotContains(t, freed, e.Namespace+"/web")
	e.Must("history", "-A").Says("restored")
	e.Must("history", "-A", "-o", "json").Says("kube-public/*")
	bare.Must("history", "-n", "kube-public").Says("a restore", "restored")
	e.Must("unfreeze", "-A").Says("Nothing was frozen")
	e.Must("upgrade", "--install", "new", "./app")
	e.Must(append(install, "--set", "message=later")...)
}

func TestASecretInAnImageStaysMaskedInHelmsRevisionsAndADiffHasTheHooks(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	web := s.Namespace + "/web"
	s.Stack("releases: [{name: web, chart: ./app, valuesFrom: [{env: IMAGE, targetPath: image}]}]")
	s.With("IMAGE=example.com/app:" + harness.Marker).Must("deploy")
	s.Helm("upgrade", "web", "./app", "--reuse-values", "--set", "migration.enabled=true", "--no-hooks")
	s.Must("list").NeverSays(harness.Marker)
	s.NewMachine().Run("rollback", "eu:"+web).Exits(2).Says("eu: may mean another", "--kube-context eu")
	s.Must("rollback", web)
	s.Must("list").NeverSays(harness.Marker)
	s.Must("history").NeverSays(harness.Marker, "→ (none)")
	s.Must("history", web, "--diff", "2").Says("Job web-migrate").NeverSays(harness.Marker)
}

func TestHistorySaysWhereItHasNoRecord(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Stack("releases: [{name: web, chart: ./app, namespace: gone}]")
	s.Must("history", "--since", "1h").Says("No history is on record there for gone/web").NeverSays("Nothing has changed")
	s.Run("history", "gone/web", "--since", "1h").Exits(2).Says("no history of a release gone/web")

	s.Run("history", "--since", "1h", "--until", "2h").Exits(2)

	s.fail("eu", faultproxy.LeaderChanged())
	s.Start("history").WaitFor(25 * time.Second).Exits(4) // Other questions are retried for 30 s.
}
