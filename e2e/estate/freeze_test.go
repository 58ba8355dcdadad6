package estate_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

const onEU = "environments: {production: {clusters: [{name: eu}]}}"

// wantOrders checks a run's record against "approve:ada cancel:bob".
func (s *estate) wantOrders(result harness.Result, want string) []api.Order {
	s.T.Helper()
	var got []string
	orders := result.Status().Orders
	for _, order := range orders {
		if got = append(got, order.Name+":"+order.By); order.At.IsZero() || order.Answer == "" {
			s.T.Errorf("an order lacks its time or its answer: %+v", order)
		}
	}
	if strings.Join(got, " ") != want {
		s.T.Fatalf("want the orders %s, but %s", want, result)
	}
	return orders
}

func TestAFreezeBindsEveryMachineAndEveryWayToChangeARelease(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu", func(t *testing.T, s *estate) {
		s.Env = s.With("HELMFLOW_CLUSTER=eu", "HELMFLOW_ENVIRONMENT=production")
		const both = "defaults: {chart: ./app}\nreleases:\n  - {name: web}\n"
		s.Stack(both + "  - {name: old}\n" + onEU)
		s.Must("deploy")
		s.Must("deploy", "--set", "web:message=two")
		requests := func() int {
			return len(s.Cluster.Audit(testcluster.AuditFilter{User: s.User.Name, Resource: "leases"}))
		}
		s.Must("freeze", "--reason", "an <incident>", "--by", "ada").Says("/web", "/old", "frozen by ada with no end: an <incident>")

		other, web := s.NewMachine(), s.Namespace+"/web"
		before := requests()
		other.Must("deploy", "--set", "web:message=two", "-o", "json").Phases("web:unchanged old:unchanged")
		if got := requests() - before; got != 1 {
			t.Errorf("an unchanged deploy has made %d requests for Leases, and not only its one list", got)
		}
		for _, command := range [][]string{{"plan"}, {"plan", "-o", "markdown"}, {"list"}, {"status", web}} {
			other.Must(command...).Says("frozen by ada with no end: an <incident>")
		}
		writes := s.Did("create", "leases")
		if got := other.Run("deploy", "-o", "json").Exits(3).Phases("web:cancelled old:unchanged").Says("an unfreeze", "--override").Release("web"); got.Reason != api.ReasonHeld {
			t.Errorf("the reason is %q", got.Reason)
		}
		other.Run("upgrade", "web", "./app", "--set", "message=three").Exits(3).Says("frozen by ada")
		other.Run("destroy", "--yes").Exits(3).Says("frozen by ada")
		s.Stack(both + onEU)
		other.Run("deploy", "--prune", "--set", "web:message=two", "-o", "json").Exits(3).Phases("web:unchanged old:cancelled")
		s.Stack(both + "  - {name: new, namespace: " + s.Namespace + "-new, createNamespace: true}\n" + onEU)
		other.Run("deploy", "-l", "name=new").Exits(3).Says("frozen by ada")
		if _, err := s.Kube.CoreV1().Namespaces().Get(t.Context(), s.Namespace+"-new", metav1.GetOptions{}); err == nil || s.Did("create", "leases") != writes {
			t.Error("a run that was turned away has made a namespace or taken a lock")
		}
		s.WantHistory("web", upgraded)

		other.Must("rollback", web)
		s.wantOrders(other.Must("deploy", "-l", "name=web", "--set", "web:message=four", "--override", "the fix", "-o", "json"), "override:tester")
		if got := s.Records("web")[3].Info.Description; got != "Upgrade complete (override by tester: the fix)" {
			t.Errorf("Helm's history says %q", got)
		}
		other.Must("unfreeze", "-l", "name=new").Says("/new: no longer frozen")
		other.Must("deploy", "-l", "name=new")
		other.Run("deploy").Exits(3)
		other.Must("unfreeze").Says("/old", "no longer frozen")
		other.Must("deploy", "--prune")
		other.Must("unfreeze").Says("Nothing was frozen")
		if left := s.Kubectl("get", "leases", "-o", "name"); slices.Contains(strings.Fields(left), "lease.coordination.k8s.io/helmflow-freeze") || s.Locks() != nil {
			t.Errorf("these are left: %s", left)
		}
	})
}

func TestStartedWorkFinishesInAFreezeAndTheRestWaitsForItsEnd(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu", func(t *testing.T, s *estate) {
		s.Env = s.With("HELMFLOW_CLUSTER=eu")
		s.Stack("defaults: {chart: ./app}\nreleases: [{name: db, values: [{migration: {enabled: true, outcome: hold}}]}, {name: api, needs: [db]}]")
		deploy := s.Start("deploy", "-o", "json")
		s.AwaitRunning("hook=db-migrate")
		s.NewMachine().Must("freeze", "--reason", "a sale", "--until", "48h")
		if s.temporal == nil {
			deploy.Kill()
			deploy = s.Start("deploy", "-o", "json")
		}
		s.Finish("hook=db-migrate", true)
		deploy.Await("frozen by tester until .*: a sale")
		s.Eventually("only api is left", func() bool { return s.Must("status", deploy.RunID(), "-o", "json").Status().Phase == api.PhaseWaiting })
		s.WantHistory("db", installed)
		s.WantHistory("api", "")
		s.Must("runs", "--phase", "waiting").Says(deploy.RunID())

		s.Must("freeze", "--reason", "a shorter sale", "--until", "5s")
		deploy.Wait().Exits(0).Phases("db:deployed api:deployed")
		s.WantDid("create", "jobs", 1)

		s.Must("freeze", s.Namespace+"/api", "--reason", "one release", "--until", "1h")
		s.Run("deploy", "--set", "api:message=two", "--set", "db:message=two", "--no-wait-for-window", "-o", "json").Exits(3).Phases("db:cancelled api:cancelled")
		deploy = s.Start("deploy", "--set", "api:message=two")
		deploy.Await("one release")
		s.Must("unfreeze", s.Namespace+"/api")
		deploy.Wait().Exits(0)
		s.WantHistory("db", installed)
	})
}

func TestAPipelineThatRunsIntoAFreezeDoesNotStopTheFix(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Stack("defaults: {chart: ./app}\nreleases: [{name: db}, {name: api, needs: [db]}]")
	s.Must("freeze", "--reason", "an incident")
	fix := s.Start("deploy", "--override", "the fix", "--set", "db:outcome=hold", "-o", "json")
	s.AwaitRunning("app=db")
	s.Run("deploy").Exits(3).Says("an incident")
	s.Finish("app=db", true)
	fix.Wait().Exits(0).Phases("db:deployed api:deployed")
}

func TestAFreezeNeedsNoRightBeyondTheReleasesNamespace(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Kubectl("create", "serviceaccount", "deployer")
	s.Kubectl("create", "role", "deployer", "--verb=*", "--resource=secrets,configmaps,deployments,leases,pods,replicasets,services")
	s.Kubectl("create", "rolebinding", "deployer", "--role=deployer", "--serviceaccount="+s.Namespace+":deployer")
	token, err := s.Cluster.ServiceAccountToken(t.Context(), s.Namespace, "deployer")
	s.Check(err)
	kubeconfig, err := s.Cluster.KubeconfigFor(token, "eu")
	s.Check(err)
	s.Env = s.With("KUBECONFIG=" + kubeconfig)
	s.Chart("small", "{apiVersion: v1, kind: ConfigMap, metadata: {name: small}}")
	stack := "defaults: {chart: ./small}\nreleases:\n  - {name: mine}\n"
	for i := range 10 {
		stack += fmt.Sprintf("  - {name: theirs, namespace: theirs-%d}\n", i)
	}
	s.Stack(stack)
	s.Must("freeze", "-l", "name=mine", "--reason", "ours alone")
	s.Run("deploy", "-l", "name=mine").Exits(3).Says("ours alone")
	s.Must("unfreeze", "-l", "name=mine")
	s.Must("deploy", "-l", "name=mine")
	s.Dir = t.TempDir()
	s.Must("freeze", "-n", s.Namespace, "--reason", "ours alone").Says("/mine: frozen")
}

func TestAWaveWaitsForItsWindowUnlessItChangesNothing(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu us", func(t *testing.T, s *estate) {
		closedFor := func(d time.Duration) {
			s.Stack(fmt.Sprintf(`releases: [{name: web, chart: ./app}]
environments:
  production:
    windows: {timeZone: Asia/Tokyo, deny: [{from: 2020-01-01, to: %q, reason: stocktaking}]}
    clusters: [{name: eu}, {name: us, wave: 2}]`, time.Now().Add(d).Format(time.RFC3339)))
		}
		s.Env = s.With("HELMFLOW_ENVIRONMENT=production")
		closedFor(time.Hour)
		s.Must("validate").Says("closed (stocktaking) until", "JST")
		s.wantClusters(s.Run("deploy", "--no-wait-for-window", "-o", "json").Exits(3).Says("stocktaking"), "eu:cancelled us:cancelled")
		waiting := s.Start("deploy", "-o", "json")
		waiting.Await("closed .stocktaking. until")
		status := s.Must("status", waiting.RunID(), "-o", "json")
		if s.wantClusters(status, "eu:waiting us:waiting"); status.Status().Phase != api.PhaseWaiting {
			t.Errorf("the run is not waiting: %s", status)
		}
		s.wantHistories("web", "", "", "")

		closedFor(6 * time.Second)
		opens := time.Now().Add(5 * time.Second)
		s.Must("deploy", "--set", "web:message=two")
		if made := s.Records("web")[0].Info.FirstDeployed.Time; made.Before(opens.Add(-time.Second)) {
			t.Errorf("the window opened at %s, and the release was made at %s", opens, made)
		}
		waiting.Wait().Exits(3).Says("superseded")

		closedFor(time.Hour)
		s.Must("deploy", "--set", "web:message=two", "--no-wait-for-window", "-o", "json").Phases("web:unchanged web:unchanged")
		s.Must("deploy", "--override", "a hole")
		if !slices.Equal([]string{s.on["eu"].Message("web"), s.on["us"].Message("web")}, []string{"hello", "hello"}) {
			t.Error("the override has not reached both waves")
		}
	})
}

func TestAFreezeSaysOnlyWhatHolds(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Stack("defaults: {chart: ./app}\nreleases: [{name: web}, {name: api}]\n" + onEU)
	s.Run("freeze", s.Namespace+"/web", "--reason", "too early").Exits(2).Says("there is no release web")
	s.Run("unfreeze", "nowhere/web").Exits(2).Says("there is no release web")
	s.Run("freeze", "-e", "production", "--reason", "\x1b[0m").Exits(2).Says("say why")
	s.Run("freeze", "-e", "production", "--reason", "for ever", "--until", "9999-12-31").Exits(2).Says("100 years")

	s.Must("freeze", "-e", "production", "-l", "name=api", "--by", "bob", "--reason", "an incident")
	s.Must("freeze", "-e", "production", "-l", "name=api", "--by", "carl", "--reason", "lunch", "--until", "1h").Says("frozen by bob with no end")
	s.Run("deploy", "-e", "production").Exits(3).Says("/api is frozen by bob")

	s.on["eu"].CreateNamespace(s.Namespace + "-eu")
	s.Stack("releases: [{name: web, chart: ./app, namespace: $(vars.ns)}]\nenvironments: {wide: {clusters: [{name: eu, vars: {ns: " + s.Namespace + "-eu}}, {name: us, vars: {ns: absent}}]}}")
	s.Run("freeze", "-e", "wide", "--reason", "half").Exits(1).Says("frozen by tester", "NOT done", "has nowhere to lie")
}

func TestANamespaceIsListedAndFrozenWithNoStackFile(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	other, bare := s.Namespace+"-other", s.With()
	bare.Dir = t.TempDir()
	s.CreateNamespace(other)
	s.Stack("defaults: {chart: ./app}\nreleases: [{name: web}, {name: db, namespace: " + other + "}]")
	s.Must("deploy")
	bare.Run("list").Exits(2).Says("-A")
	bare.Run("list", "-n", "eu:shop").Exits(2).Says(`"eu:shop" is not a namespace`)
	bare.Must("list", "-n", s.Namespace).Says("/web").NeverSays("/db")
	bare.Run("freeze", "-n", "absent", "--reason", "a typo").Exits(1).Says("does not exist")
	bare.Must("freeze", "-n", s.Namespace, "--reason", "a restore").Says("/web: frozen").NeverSays("/db")
	s.Must("deploy", "--set", "db:message=two")
	bare.Must("unfreeze", s.Namespace+"/web")
	s.Must("deploy", "--set", "web:message=two")
	s.Run("upgrade", "--install", "new", "./app").Exits(3).Says("a restore")
	bare.Must("unfreeze", "-n", s.Namespace).Says(s.Namespace + "/*: no longer frozen")
	s.Must("upgrade", "--install", "new", "./app")

	before := len(s.Proxy.Requests())
	s.Must("deploy", "--set", "web:message=one", "--set", "db:message=one")
	looks := slices.DeleteFunc(s.Proxy.Requests()[before:], func(r faultproxy.Request) bool { return r.Namespace != "kube-system" })
	if len(looks) != 1 {
		t.Errorf("an upgrade of two releases has looked for the whole cluster's freeze %d times", len(looks))
	}
}
