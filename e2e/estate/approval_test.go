package estate_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
)

const volume = `{{ if .Values.volume }}
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: orders}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
{{ end }}`

func changes(approval *api.Approval) string {
	var all []string
	for _, c := range approval.Changes {
		_, name, _ := strings.Cut(c.Release, "/")
		all = append(all, fmt.Sprint(c.Action, " ", name, " ", c.From, ">", c.To, c.Destroys, c.Clusters))
	}
	return strings.Join(all, ", ")
}

func TestAnApproverSeesWhatTheWaveWillDoAndIsAskedAgainIfThatChanges(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu us", func(t *testing.T, s *estate) {
		const production = "\nenvironments: {production: {approval: {waves: [1], skipUnchanged: true}, clusters: [{name: eu}, {name: us}]}}"
		s.Env = s.With("HELMFLOW_ENVIRONMENT=production")
		s.Chart("db", volume)
		s.Stack("defaults: {chart: ./app}\nreleases: [{name: web}, {name: old}, {name: db, chart: ./db, wait: false, values: [{volume: true}]}]" + production)
		first := s.Start("deploy")
		s.Must("approve", first.RunID()).Says("install", "/web")
		first.Wait().Exits(0)
		s.Must("deploy", "-o", "json").Phases("web:unchanged old:unchanged db:unchanged web:unchanged old:unchanged db:unchanged")

		s.Stack("defaults: {chart: ./app}\nreleases: [{name: new, valuesFrom: [{env: MESSAGE, targetPath: message}]}, {name: web}, {name: db, chart: ./db}]" + production)
		deploy := s.With("MESSAGE=a-secret-greeting").Start("deploy", "--prune", "-o", "json")
		run := deploy.RunID()
		deploy.Await("helmflow approve")
		shown := "upgrade db db-1.0.0>db-1.0.0[PersistentVolumeClaim/orders] [eu us], uninstall old app-1.0.0>[] [eu us], install new >app-1.0.0[] [eu us]"
		if got := changes(s.Must("status", run, "-o", "json").Status().Approval); got != shown {
			t.Fatalf("the wave shows %s", got)
		}
		t.Log(s.Must("status", run).Says("UNINSTALL", "DESTRUCTIVE: deletes PersistentVolumeClaim/orders").Stdout)
		s.Must("approve", run, "--diff").Says("Nothing is approved yet", "+ create ConfigMap", "message:").NeverSays("a-secret-greeting")

		s.on["us"].Helm("upgrade", "web", "./app", "--namespace", s.Namespace, "--set", "message=by-hand")
		s.Run("approve", run, "--by", "ada").Exits(3).Says("NEW: this change", "has not started").NeverSays("Approved")
		deploy.Await("asks again")
		if got := changes(s.Must("status", run, "-o", "json").Status().Approval); !strings.Contains(got, "upgrade web app-1.0.0>app-1.0.0[] [us]") {
			t.Fatalf("the wave now shows %s", got)
		}
		s.wantHistories("new", "", "", "")
		s.Run("reject", run, "--wave", "7", "--by", "eve").Exits(2).Says("needs no approval")
		s.Must("approve", run, "--by", "bob", "--reason", "that too")
		orders := s.wantOrders(deploy.Wait().Exits(0).NeverSays("a-secret-greeting"), "approve:ada reject:eve approve:bob")
		if !orders[1].Refused || orders[2].Wave != 1 || orders[2].Reason != "that too" {
			t.Errorf("the orders are %+v", orders)
		}
		s.Must("status", run).Says("approve wave 1", "that too", "refused: wave 7")
		s.Must("status", s.Namespace+"/new", "--cluster", "us").Says("Install complete (approved by bob: that too)", "approve wave 1 in revision 1")

		destroy := s.Start("destroy", "--yes", "-o", "json")
		destroy.Await("UNINSTALL +" + s.Namespace + "/web")
		s.Must("reject", destroy.RunID(), "--reason", "not today").Says("the run ends before wave 1")
		s.wantOrders(destroy.Wait().Exits(3).Says("wave 1 was rejected by tester: not today"), "reject:tester")
		s.wantHistories("new", installed, installed, "")
	})
}

func TestEveryOrderIsOnRecordOnceWhereverItWasSent(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.share("eu", "us")
	s.Stack("releases: [{name: web, chart: ./app, values: [{outcome: hold}]}]\nenvironments: {production: {clusters: [{name: eu}, {name: us, wave: 2}]}}")
	deploy := s.Start("deploy", "-e", "production", "-o", "json")
	run, web := deploy.RunID(), s.Namespace+"/web"
	s.AwaitRunning("app=web")
	s.Must("remediate", web, "--cluster", "eu", "--action", "extend", "--by", "ada", "--reason", "a slow node")
	for i, to := range [][2]string{{run + "@eu", api.SignalPause}, {run, "cancle"}, {"release/eu/" + web, api.SignalCancel}} {
		s.Check(s.client().SignalWorkflow(t.Context(), to[0], "", to[1], api.Signal{By: "ui"}))
		s.Eventually("it is on record", func() bool { return len(s.Must("status", run, "-o", "json").Status().Orders) > i+1 })
	}
	orders := s.wantOrders(deploy.Wait().Exits(3), "force-remediate:ada pause:ui cancle: cancel:ui")
	if orders[0].Answer != web+" starts its timeout anew" || orders[1].Cluster != "eu" || !orders[2].Refused || orders[3].Release != web || orders[3].Cluster != "eu" {
		t.Errorf("the orders are %+v", orders)
	}
	s.Must("status", web, "--cluster", "eu").Says("cancelled by ui (extended by ada: a slow node)", "cancel in revision 1")
}

func TestApproveAsksOnATerminalAndShowsTheDiffOnRequest(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Stack("releases: [{name: web, chart: ./app}]\nenvironments: {production: {approval: {waves: [1]}, clusters: [{name: eu}]}}")
	deploy := s.Start("deploy", "-e", "production")
	answer := func(keys string) harness.Result { return s.onTerminal(keys, "approve", deploy.RunID()) }
	answer("diff\nno\n").Exits(3).Says("Wave 1 will do this", "message: hello", "Nothing was approved")
	s.WantHistory("web", "")
	answer("yes\n").Exits(0).Says("install").NeverSays("message: hello")
	deploy.Wait().Exits(0)
}

func TestAWaveThatHasWaitedOnItsWayAsksAgainForWhatWasNotShown(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu us", func(t *testing.T, s *estate) {
		s.Env = s.With("HELMFLOW_ENVIRONMENT=production")
		s.Chart("db", volume)
		s.Stack(`releases: [{name: web, chart: ./app, values: [{outcome: hold}]}, {name: db, chart: ./db, wait: false, needs: [web]}]
environments: {production: {approval: {waves: [1]}, rollout: {maxParallel: 1}, clusters: [{name: eu}, {name: us}]}}`)
		deploy := s.Start("deploy", "-o", "json")
		run := deploy.RunID()
		s.Must("approve", run, "--by", "ada")
		s.AwaitRunning("app=web")
		s.Must("freeze", "--cluster", "eu", "--until", "1h", "--reason", "an incident")
		s.Finish("app=web", true)
		deploy.Await("an incident")
		asksFor := func(cluster string) {
			s.Eventually("it asks for "+cluster, func() bool {
				shown := s.Must("status", run, "-o", "json").Status().Approval
				return shown != nil && strings.HasSuffix(changes(shown), "[PersistentVolumeClaim/orders] ["+cluster+"]"+map[string]string{"us": ", install web >app-1.0.0[] [us]"}[cluster])
			})
			s.Must("status", run).Says("NEW: this change")
		}
		for _, cluster := range []string{"eu", "us"} {
			s.on[cluster].Helm("install", "db", s.Dir+"/db", "--namespace", s.Namespace, "--set", "volume=true")
		}
		s.Must("unfreeze", "--cluster", "eu")
		asksFor("eu")
		s.Must("approve", run, "--by", "bob")
		asksFor("us")
		s.Must("reject", run, "--by", "eve").Says("goes no further")
		result := deploy.Wait().Exits(3).Says("wave 1 was rejected by eve")
		s.wantClusters(result, "eu:deployed us:cancelled")
		s.wantOrders(result, "approve:ada approve:bob reject:eve")
		s.wantHistories("db", upgraded, installed, "")
		s.Must("status", s.Namespace+"/db", "--cluster", "eu").Says("approved by ada; approved by bob")

		s.Must("freeze", "--cluster", "us", "--reason", "for good")
		if got := s.Run("deploy", "-o", "json").Exits(3).Release("web").Reason; got != api.ReasonHeld {
			t.Errorf("the reason is %q", got)
		}
	})
}

func TestAnApprovalOfARepairHoldsForTheObjectsThatItNames(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Chart("small", "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: b}}\n---\n{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {ports: [{port: 80}]}}")
	const releases = `defaults: {chart: ./small, drift: {mode: correct}}
releases: [{name: three}, {name: four, helmVersion: 4, namespace: %s-4, createNamespace: true}]
environments: {production: {%s clusters: [{name: eu}]}}`
	s.Stack(fmt.Sprintf(releases, s.Namespace, ""))
	s.Must("deploy", "-e", "production")
	s.Kubectl("patch", "configmap", "c", "-p", `{"data":{"a":"edited"}}`)
	s.Stack(fmt.Sprintf(releases, s.Namespace, "approval: {waves: [1]},"))
	deploy := s.Start("deploy", "-e", "production")
	deploy.Await("correct drift: ConfigMap/c")
	namespaces := []string{s.Namespace, s.Namespace + "-4"}
	for _, namespace := range namespaces {
		s.Kubectl("patch", "service", "s", "-n", namespace, "--type=json", "-p", `[{"op":"replace","path":"/spec/ports/0/port","value":81}]`)
	}
	s.Run("approve", deploy.RunID()).Exits(3)
	deploy.Await("NEW: it changes Service/s")
	s.Must("approve", deploy.RunID())
	deploy.Wait().Exits(0)
	for _, namespace := range namespaces {
		if got := s.Kubectl("get", "service", "s", "-n", namespace, "-o", "jsonpath={.spec.ports[*].port}"); got != "80" {
			t.Errorf("the ports in %s are %s", namespace, got)
		}
	}
}

func TestAnApproverSeesWhatWillFailWhatIsRecreatedAndEachImageAndVariable(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.Chart("fixed", `{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} }, immutable: true, data: {tag: {{ .Values.tag }} }}`)
	stack := func(approval string) {
		s.Stack(`vars: {tag: v1}
releases:
  - {name: web, chart: ./app, set: ["image=registry.example.com/web:$(vars.tag)"]}
  - {name: stuck, chart: ./fixed, set: ["tag=$(vars.tag)"]}
  - {name: renewed, chart: ./fixed, set: ["tag=$(vars.tag)"], onImmutableChange: recreate}
environments: {production: {` + approval + `clusters: [{name: eu}]}}`)
	}
	stack("")
	s.Must("deploy", "-e", "production")
	stack("approval: {waves: [1]}, ")
	s.Must("freeze", "-e", "production", "--reason", "the sale", "--until", "2h")
	deploy := s.Start("deploy", "-e", "production", "--var", "tag=v2")
	deploy.Await("Wave 1 will do this")
	s.Must("status", deploy.RunID()).Says(
		"WILL FAIL: ConfigMap/stuck cannot be changed in place", "DESTRUCTIVE: recreates ConfigMap/renewed", "the sale",
		"image registry.example.com/web v1 → v2", "variable tag v1 → v2")
}
