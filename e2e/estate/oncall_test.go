package estate_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testreceiver"
)

// paste runs, in a shell and with no stack file, the command that follows some words in an output.
func (s *estate) paste(output, lead string) harness.Result {
	s.T.Helper()
	match := regexp.MustCompile(regexp.QuoteMeta(lead) + `\s+helmflow ([^;\n]+)`).FindStringSubmatch(output)
	require.NotNil(s.T, match, "no command follows %q in %s", lead, output)
	elsewhere := s.With()
	elsewhere.Dir = s.T.TempDir()
	return elsewhere.Spawn(nil, "/bin/sh", "-c", `"$0" `+match[1], s.Binary).Wait()
}

func TestTheAdviceAfterAMigrationThatHangsStopsItOnItsOwnClusterAndRunsNothingOld(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	us := s.on["us"]
	asks := func(migration string) {
		s.Stack(`releases: [{name: orders, chart: ./app, timeout: 2s, values: [{migration: {` + migration + `}}]}]
environments: {prod: {clusters: [{name: prod-us, kubeContext: us}, {name: prod-eu, kubeContext: eu, wave: 2}]}}`)
	}
	asks("")
	s.Must("deploy", "-e", "prod")
	asks("enabled: true, outcome: hold")
	s.Run("deploy", "-e", "prod").Exits(1)
	asks("enabled: true")
	kubeconfig, err := us.Cluster.KubeconfigWith(us.Proxy.RESTConfig().Host, "us", us.User.AuthInfo())
	s.Check(err)
	blocked := s.Run("deploy", "-e", "prod", "--cluster", "prod-us", "--kubeconfig", kubeconfig).Exits(1)
	blocked.Says("/orders --kubeconfig " + kubeconfig + " --kube-context us")
	s.paste(blocked.Stdout, "before you run this again:").Exits(0)
	us.WantHistory("orders", "1:deployed 2:failed")
	us.WantDid("create", "jobs", 1)
	s.Must("rollback", "prod-us:"+s.Namespace+"/orders", "--dry-run").Says("Job/orders-migrate of revision 2 has run")
	s.Must("deploy", "-e", "prod")

	// What a table prints is a name to every command, also without the stack file.
	printed, elsewhere := "prod-us:"+s.Namespace+"/orders", s.With()
	elsewhere.Dir = t.TempDir()
	elsewhere.Must("status", printed).Says("failed")
	elsewhere.Must("logs", printed)
	elsewhere.Must("remediate", printed).Says("nothing was stuck: revision 3")
	s.NewMachine().Must("rollback", printed)
	us.WantHistory("orders", "1:superseded 2:failed 3:superseded 4:deployed")
	s.Run("status", printed, "--cluster", "eu").Exits(2).Says("name one cluster")
	s.Must("runs", "-e", "prod", "--release", "orders", "--cluster", "prod-us", "--since", "1h").Says("repair", "deploy")
	s.Must("runs", "--release", "other").Says("No runs")
	s.Must("status", "-e", "prod").Says("nothing was stuck")
}

func TestApproveSaysSoIfTheWaveThenAsksAgain(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Helm("install", "db", "./app")
	s.Stack("defaults: {chart: ./app}\nreleases: [{name: web}, {name: db}]\nenvironments: {production: {approval: {waves: [1]}, clusters: [{name: eu}]}}")
	deploy := s.Start("deploy", "-e", "production")
	deploy.Await("helmflow approve")
	s.Helm("upgrade", "db", "./app", "--set", "message=by-hand")
	again := s.Run("approve", deploy.RunID()).Exits(3).Says("NEW").NeverSays("Approved")
	s.paste(again.Stdout, "to approve that:").Exits(0).Says("Approved")
	deploy.Wait().Exits(0)
}

func TestAnUninstallAsksOnATerminal(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Helm("install", "db", "./app")
	for _, answer := range []struct {
		keys, history string
		code          int
	}{{"no\n", "1:deployed", 3}, {"yes\n", "", 0}} {
		s.onTerminal(answer.keys, "remediate", s.Namespace+"/db", "--action", "uninstall").Exits(answer.code)
		s.WantHistory("db", answer.history)
	}
}

func (s *estate) onTerminal(keys string, args ...string) harness.Result {
	terminal, stdin, err := pty.Open()
	s.Check(err)
	s.T.Cleanup(func() { _, _ = terminal.Close(), stdin.Close() })
	_, err = terminal.WriteString(keys)
	s.Check(err)
	return s.Spawn(stdin, s.Binary, args...).Wait()
}

func TestCompletionOffersWhatTheStackFileAndTemporalHave(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Stack("vars: {tag: a}\nreleases: [{name: web, chart: ./app, namespace: " + s.Namespace + "}]\nenvironments: {production: {clusters: [{name: eu}]}}")
	run := s.Must("deploy", "-e", "production", "-o", "json").Status().ID
	for line, want := range map[string]string{
		"deploy -e": "production", "deploy -e production --cluster": "eu", "deploy --var": "tag=", "plan -l": "name=web",
		"rollback": s.Namespace + "/web", "rollback --run": run, "status": run,
	} {
		offered := s.Must(slices.Concat([]string{"__complete"}, strings.Fields(line), []string{""})...).Stdout
		require.Equal(t, want, strings.Fields(offered)[0], line)
	}
}

func TestWhateverChangesAClusterIsTold(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu", func(t *testing.T, s *estate) {
		to := s.notified()
		s.Env = s.With("CI_PIPELINE_ID=4711", "HELMFLOW_ACTOR=ada")
		s.Stack(`notify: [{webhook: {url: "` + to.URL + `/hook", secret: ` + s.Namespace + `/hook}}, {gitlab: {tokenEnv: TOKEN}}]
vars: {tag: one}
releases: [{name: web, chart: ./app, set: ["message=$(vars.tag)"]}]
environments: {production: {clusters: [{name: eu}]}}`)
		s.Kubectl("create", "secret", "generic", "hook", "--from-literal=token="+testreceiver.Key)
		s.Must("deploy")
		run := s.Must("deploy", "--var", "tag=two", "-o", "json").Status().ID
		s.awaitKinds(to, "gitlab", "running success running success")
		s.awaitKinds(to, "webhook", "started succeeded started succeeded")
		require.Regexp(t, `with tag=two.*/web.*app-1.0.0`, to.Got("webhook")[3].Text)
		require.Equal(t, 4711, to.Got("gitlab")[3].Pipeline)

		s.With("HELMFLOW_COMMIT=other").Must("rollback", "--run", run, "--reason", "it is slow")
		s.awaitKinds(to, "gitlab", "running success running success failed")
		require.Regexp(t, "1a2b3c.*taken back by ada: it is slow", to.Got("gitlab")[4].Text)

		// With no stack file, the receivers are those that need no variable.
		bare, web := s.With(), "eu:"+s.Namespace+"/web"
		bare.Dir = t.TempDir()
		kinds := "started succeeded started succeeded started succeeded"
		for _, told := range []struct {
			kinds string
			args  []string
		}{
			{"frozen", []string{"freeze", web, "--reason", "a sale"}},
			{"started override succeeded", []string{"upgrade", "web", s.Dir + "/app", "-n", s.Namespace, "--cluster", "eu", "--override", "a hotfix"}},
			{"unfrozen", []string{"unfreeze", web}},
			{"started succeeded", []string{"rollback", web}},
			{"started succeeded", []string{"remediate", web, "--action", "retry"}},
		} {
			s.awaitKinds(to, "webhook", kinds)
			bare.Must(told.args...).NeverSays("Warning")
			kinds += " " + told.kinds
		}
		s.awaitKinds(to, "webhook", kinds)
		require.Contains(t, to.Got("webhook")[6].Text, s.Namespace+" (production) is frozen")
		require.Len(t, to.Got("gitlab"), 5)
		require.NotContains(t, s.Kubectl("get", "leases", "-o", "yaml"), testreceiver.Token)
	})
}

func TestTheNextCommandSendsWhatAKilledOneHasNot(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	to := s.notified()
	s.Stack(toHook + "releases: [{name: web, chart: ./app, values: [{migration: {enabled: true, outcome: hold}}]}]\nenvironments: {production: {clusters: [{name: eu}]}}")
	killed := s.Start("deploy")
	s.AwaitRunning("hook=web-migrate")
	s.awaitKinds(to, "webhook", "started")
	killed.Kill()
	s.Finish("hook=web-migrate", true)
	s.Must("deploy")
	s.Must("deploy")
	var kinds []string
	seen := map[string]bool{}
	for _, message := range to.Got("webhook") { // One that was on its way may come twice.
		if !seen[message.ID] {
			seen[message.ID], kinds = true, append(kinds, strings.TrimPrefix(message.Kind, "io.helmflow."))
		}
	}
	require.Equal(t, "started interrupted started succeeded started succeeded", strings.Join(kinds, " "))
}
