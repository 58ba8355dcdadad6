package estate_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

func TestARunThatHasWaitedOutAFreezeLeavesAnotherMachinesHotfix(t *testing.T) {
	s := newShop(t)
	s.asks(oneWave, "name: api")
	s.deploy().Exits(0)
	s.Must("freeze", "--until", "1h", "--reason", "an incident")
	waiting := s.startDeploy("--set", "api:message=stale")
	waiting.Await("an incident")
	s.deploy("--set", "api:message=hotfix", "--override", "the fix").Exits(0)
	s.Must("unfreeze")
	waiting.Wait().Exits(3).Phases("api:superseded")
	s.wantMessages("api", "hotfix")
}

// No list can name the older run, which is on another Temporal.
func TestARevertThatFindsNothingToChangeStopsAnOlderRun(t *testing.T) {
	s := newShop(t)
	s.asks(oneWave, "name: db", "name: api, needs: [db]")
	s.deploy().Exits(0)
	older := s.startDeploy("--set", "db:outcome=hold", "--set", "api:message=bad")
	s.Eventually("the older run is at work, and has said what it waits to change", func() bool {
		return s.History("db") == "1:deployed 2:pending-upgrade" && strings.Contains(s.Kubectl("get", "lease", "helmflow.api", "-o", "yaml"), `"waits"`)
	})
	s.deploy("-l", "name=api").Exits(0).Phases("api:unchanged")
	s.Finish("app=db", true)
	older.Wait().Exits(3).Phases("db:deployed api:superseded")
	s.wantMessages("api", "hello")
}

func TestAClusterThatWasApprovedWhileItWasDownAsksAgainWhenItIsBack(t *testing.T) {
	s := newShop(t)
	s.asks(oneWave, "name: db, set: [claim=true]")
	s.deploy().Exits(0)
	claim := s.claimOn("eu", "db")
	s.asks("approval: {waves: [1]}, "+oneWave, "name: db")
	s.fail("eu", faultproxy.ConnectionReset())
	deploy := s.startDeploy()
	deploy.Await("helmflow approve")
	s.Must("approve", deploy.RunID()).Says("unknown")
	s.Eventually("the cluster has its turn", func() bool {
		return s.Must("status", deploy.RunID(), "-o", "json").Status().Clusters[0].Phase == api.PhaseProgressing
	})
	s.fail("eu", faultproxy.Pass())
	deploy.Await("deletes PersistentVolumeClaim/db-data")
	require.Equal(t, claim, s.claimOn("eu", "db"))
	s.WantHistory("db", installed)
	s.Must("approve", deploy.RunID())
	deploy.Wait().Exits(0)
	require.Empty(t, s.claimOn("eu", "db"))
}

func TestAFreezeInMidRunHoldsAReleaseWhoseNamespaceIsNotMadeYet(t *testing.T) {
	s := newShop(t)
	s.asks(oneWave, "name: db, set: [outcome=hold]", "name: new, needs: ["+s.Namespace+"/db], createNamespace: true, namespace: "+s.Namespace+"-new")
	deploy := s.startDeploy()
	s.AwaitRunning("app=db")
	s.Must("freeze", "-l", "name=new", "--reason", "not yet")
	s.Finish("app=db", true)
	deploy.Wait().Exits(3).Phases("db:deployed new:cancelled").Says("not yet")
	require.Empty(t, s.Kubectl("get", "namespace", s.Namespace+"-new", "--ignore-not-found"))
}

func TestNoSoakBeginsInAPause(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+oneWave, "name: api")
	s.deploy().Exits(0)
	s.asks(undoes+", "+oneWave, "name: api, set: [outcome=hold]")
	s.answer("eu", broken)
	deploy := s.startDeploy()
	run := deploy.RunID()
	s.Eventually("it is upgrading", func() bool { return s.History("api") == "1:deployed 2:pending-upgrade" })
	s.Must("pause", run, "--by", "ada")
	s.Eventually("the cluster has the order", func() bool { return strings.Contains(s.Must("status", run+"@eu").Stdout, "paused by ada") })
	s.Finish("app=api", true)
	s.Eventually("the run is paused", func() bool { return s.Must("status", run, "-o", "json").Status().Phase == api.PhasePaused })
	require.Zero(t, s.samples("eu"))
	s.WantHistory("api", upgraded)
	s.answer("eu", healthy)
	s.Must("resume", run)
	deploy.Wait().Exits(0).Says("verified")
}

func TestAClosedWindowBindsUpgradeAndADriftSchedule(t *testing.T) {
	t.Parallel()
	e := newEstate(t)
	e.share("eu")
	s := shopOf(e)
	const api = "name: api, drift: {mode: correct}"
	s.asks(oneWave, api)
	s.deploy().Exits(0)
	s.Must("drift", "--every", "1s")
	closed := fmt.Sprintf("windows: {timeZone: UTC, deny: [{from: 2020-01-01, to: %q, reason: stocktaking}]}, ", time.Now().Add(time.Hour).Format(time.RFC3339))
	s.asks(closed+oneWave, api)
	s.deploy().Exits(0).Phases("api:unchanged")

	alone := s.With("HELMFLOW_ENVIRONMENT=", "HELMFLOW_CLUSTER=eu")
	alone.Run("upgrade", "api", "./app", "--set", "message=two", "--no-wait-for-window").Exits(3).Says("stocktaking")
	s.Kubectl("patch", "configmap", "api", "-p", `{"data":{"message":"edited"}}`)
	s.Eventually("the schedule has reported the drift", func() bool { return strings.Contains(s.Kubectl("get", "events"), "DriftDetected") })
	s.wantMessages("api", "edited")
	s.WantHistory("api", installed)

	s.asks(oneWave, api)
	s.deploy().Exits(0)
	alone.Must("upgrade", "api", "./app", "--set", "message=two")
}

func TestARecordThatIsDatedAheadHoldsNoDeployUp(t *testing.T) {
	s := newShop(t)
	s.asks(oneWave, "name: api")
	s.Must("deploy")
	secrets := s.Kube.CoreV1().Secrets(s.Namespace)
	stored, err := secrets.Get(t.Context(), "sh.helm.release.v1.api.v1", metav1.GetOptions{})
	s.Check(err)
	var mark struct{ Owner struct{ RunStarted string } }
	s.Check(json.Unmarshal([]byte(stored.Annotations["helmflow.io/revision"]), &mark))
	ahead := strings.NewReplacer(mark.Owner.RunStarted, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
	for _, object := range []string{"secret/" + stored.Name, "lease/helmflow.api"} {
		was := s.Kubectl("get", object, "-o", "json")
		require.Contains(t, was, mark.Owner.RunStarted)
		s.Write("ahead.json", ahead.Replace(was))
		s.Kubectl("replace", "-f", "ahead.json")
	}
	s.Must("deploy", "--set", "api:message=two")
	s.Must("deploy", "--set", "api:message=two", "--redeploy")
	s.WantHistory("api", "1:superseded 2:superseded 3:deployed")
}

func TestAWriteThatLandsAfterACancelLeavesNoRevisionPending(t *testing.T) {
	s := newShop(t)
	s.asks(oneWave, "name: api")
	s.deploy().Exits(0)
	sent, lands := make(chan struct{}), make(chan struct{})
	s.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
		if r.Verb != "create" || r.Name != "sh.helm.release.v1.api.v2" {
			return faultproxy.Pass()
		}
		close(sent)
		<-lands
		s.Proxy.Intercept(nil)
		return faultproxy.LoseReply()
	})
	deploy := s.startDeploy("--set", "api:message=two")
	<-sent
	cancel := s.Start("cancel", deploy.RunID())
	s.Eventually("the run has the order", func() bool { return len(s.Run("status", deploy.RunID(), "-o", "json").Status().Orders) > 0 })
	close(lands)
	cancel.Wait()
	deploy.Wait().Exits(3)
	s.WantHistory("api", "1:deployed 2:failed")
}

func TestARevertOfALaterWaveStopsAnOlderRunThatStillSoaksTheFirst(t *testing.T) {
	s := newShop(t)
	stack := func(web, onUS string) {
		clusters := "clusters: [{name: eu}, {name: us, wave: 2, releases: {" + onUS + "}}]"
		s.asks("rollout: {"+soaked+"}, "+clusters, "name: web, set: [message="+web+"]", "name: db, set: [claim=true]")
	}
	stack("one", "")
	s.deploy().Exits(0)
	claim := s.claimOn("us", "db")
	stack("two", "db: {state: absent}")
	older := s.deployUpTo("eu")
	s.Eventually("the older run has said what it waits to change", func() bool {
		return strings.Count(s.on["us"].Kubectl("get", "leases", "-o", "yaml"), `"waits"`) == 2
	})
	stack("two", "")
	s.deploy("--cluster", "us").Exits(0)
	s.answer("eu", healthy)
	older.Wait().Exits(3)
	require.Equal(t, claim, s.claimOn("us", "db"))
}

func TestARevertStopsAnOlderRunThatWaitsToInstallOrToDestroy(t *testing.T) {
	s := newShop(t)
	const approved = "approval: {waves: [1], skipUnchanged: true}, " + oneWave
	s.asks(oneWave, "name: api")
	s.deploy().Exits(0)
	for _, c := range []struct{ state, command, waits string }{{"present", "deploy", "new"}, {"absent", "destroy --yes", "api"}} {
		s.asks(approved, "name: api", "name: new, state: "+c.state)
		machine := s.NewMachine()
		older := machine.Start(strings.Fields(c.command)...)
		older.Await("helmflow approve")
		s.Eventually("it has said that it waits", func() bool {
			return strings.Contains(s.Kubectl("get", "lease", "helmflow."+c.waits, "--ignore-not-found", "-o", "yaml"), `"waits"`)
		})
		s.asks(oneWave, "name: api", "name: new, state: absent")
		s.deploy().Exits(0)
		machine.Must("approve", older.RunID())
		older.Wait().Exits(3)
	}
	s.WantHistory("api", installed)
	s.WantHistory("new", "")
}

func TestAFreezeHoldsADeployThatHasWaitedForAnEarlierHook(t *testing.T) {
	s := newShop(t)
	s.asks(oneWave, "name: api")
	s.deploy().Exits(0)
	killed := s.startDeploy("--set", "api:migration.enabled=true", "--set", "api:migration.outcome=hold")
	s.AwaitRunning("hook=api-migrate")
	killed.Kill()
	deploy := s.startDeploy("--set", "api:message=late")
	s.Eventually("it waits for the hook", func() bool { return s.History("api") == "1:deployed 2:failed" })
	s.Must("freeze", "--reason", "an incident")
	frozen := time.Now()
	s.Eventually("its look at the freezes is too old", func() bool { return time.Since(frozen) > 3*time.Second })
	s.Finish("hook=api-migrate", true)
	deploy.Wait().Exits(3).Says("an incident")
	s.wantMessages("api", "hello")
}
