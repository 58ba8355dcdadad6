package parity_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
)

var flagLine = regexp.MustCompile(`(?m)^ +((?:-\w, )?--[\w-]+)`)

func flagsIn(help string) (flags []string) {
	for _, match := range flagLine.FindAllStringSubmatch(help, -1) {
		flags = append(flags, match[1])
	}
	return flags
}

func TestEachFlagOfHelmsIsThereOrRefusedByName(t *testing.T) {
	e := alone(t)
	for _, command := range [][]string{{"upgrade", "r", "./app"}, {"rollback", e.Namespace + "/r"}} {
		ours := flagsIn(e.Must(command[0], "--help").Stdout)
		helms := flagsIn(helm(e, "helm3", command[0], "--help") + helm(e, "helm4", command[0], "--help"))
		if !slices.Contains(helms, "--timeout") {
			t.Fatalf("Helm's help was misread: %v", helms)
		}
		slices.Sort(helms)
		for _, flag := range slices.Compact(helms) {
			if !slices.Contains(ours, flag) {
				e.Run(append(command, flag)...).Exits(2).Says(flag, "does not have this flag of Helm's").NeverSays("invalid argument")
			}
		}
	}
	equal(t, "writes", len(e.Writes()), 0)
}

func TestValuesComeFromStdinAndURLs(t *testing.T) {
	e := alone(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "a: url\nb: url\n") }))
	defer server.Close()
	e.Chart("c", mirror)
	e.Spawn(strings.NewReader("b: stdin\n"), harness.Binary, "upgrade", "-i", "r", "./c", "-f", server.URL+"/v.yaml", "-f", "-").Wait().Exits(0)
	equal(t, "values", data(e, "r-c")["values"], `{"a":"url","b":"stdin"}`)
}

func TestUpgradeAloneInstallsNothing(t *testing.T) {
	e := alone(t)
	e.Run("upgrade", "r", "./app").Exits(1).Says(`"r" has no deployed releases`)
	e.Run("upgrade", "r", "./app", "--dry-run").Exits(1).Says(`"r" has no deployed releases`)
	equal(t, "writes", len(e.Writes()), 0)
}

func TestValuesOfAFailedInstallAreReused(t *testing.T) {
	rendering(t, func(t *testing.T, w *twin) {
		w.fails("./app", "--set", "message=first,migration.enabled=true,migration.outcome=fail")
		args := []string{"upgrade", "--install", "r", "./app", "--reuse-values", "--set", "migration.outcome=succeed"}
		ours, helms := w.both(args, args)
		ours.Exits(0)
		helms.Exits(0)
		equal(t, "values", w.Records("r")[1].Config, w.helm.Records("r")[1].Config)
		equal(t, "message", w.Message("r"), "first")
	})
}

func TestWaitForJobsAwaitsThem(t *testing.T) {
	e := alone(t)
	e.Chart("c", `apiVersion: batch/v1
kind: Job
metadata: {name: j}
spec:
  template:
    metadata: {labels: {job: j}, annotations: {sim.helmflow.io/outcome: hold}}
    spec: {restartPolicy: Never, containers: [{name: main, image: registry.example.com/j:1}]}
`)
	e.Must("upgrade", "--install", "r", "./c", "--wait")
	waiting := e.Start("upgrade", "r", "./c", "--wait", "--wait-for-jobs", "--redeploy")
	waiting.Await(`waiting for Job`)
	e.Finish("job=j", true)
	waiting.Wait().Exits(0)
	e.WantHistory("r", "1:superseded 2:deployed")
}

func TestAWaitSaysWhatThePodsAreStuckOn(t *testing.T) {
	e := alone(t)
	e.Chart("c", strings.Replace(deployment("", ""), "containers:", "nodeSelector: {no: such-node}, containers:", 1))
	e.Stack(`releases:
  - {name: crashing, chart: ./app, values: [{outcome: crash-loop}]}
  - {name: unpullable, chart: ./app, values: [{image: registry.example.com/does-not-exist}]}
  - {name: homeless, chart: ./c}`)
	deploy := e.Start("deploy")
	deploy.Await(`container app: exited with code 1 .*CrashLoopBackOff`)
	deploy.Await(`container app: (ImagePullBackOff|ErrImagePull)`)
	deploy.Await(`Unschedulable: .*selector`)
	deploy.Kill()
	e.Run("upgrade", "crashing", "./app", "--set", "outcome=crash-loop", "--wait", "--timeout", "1s").Exits(1).
		Says("timed out", "CrashLoopBackOff", e.Cluster.LogLines()[2])
}

func TestAUserOfOneNamespaceCanDoItAll(t *testing.T) {
	e := alone(t)
	e.Write("app/crds/widget.yaml", crd(e.Namespace, "v1"))
	e.Kubectl("apply", "-f", "app/crds/widget.yaml")
	e.Kubectl("wait", "--for=condition=Established", "crd", widgets(e.Namespace))
	e.Kubectl("create", "serviceaccount", "ci")
	e.Kubectl("create", "rolebinding", "ci", "--clusterrole=admin", "--serviceaccount="+e.Namespace+":ci")
	token, err := e.Cluster.ServiceAccountToken(t.Context(), e.Namespace, "ci")
	e.Check(err)
	kubeconfig, err := e.Cluster.KubeconfigFor(token, "ci")
	e.Check(err)
	user := e.With("KUBECONFIG=" + kubeconfig)
	user.Stack("releases: [{name: r, chart: ./app, createNamespace: true, test: true, values: [{migration: {enabled: true}, test: {enabled: true}}]}]")
	user.Must("deploy", "-o", "json").Phases("r:deployed")
	user.Must("upgrade", "r", "./app", "--set", "message=two", "--atomic")
	e.Must("rollback", e.Namespace+"/r", "--kube-as-user", "system:serviceaccount:"+e.Namespace+":ci")
	equal(t, "message", e.Message("r"), "hello")
	user.Must("drift", "--exit-code")
	user.Must("destroy", "--yes")
	equal(t, "history", e.History("r"), "")
}

func TestTheKubeFlagsReachTheClusterWithoutAKubeconfig(t *testing.T) {
	e := alone(t)
	e.Kubectl("create", "rolebinding", "ci", "--clusterrole=admin", "--serviceaccount="+e.Namespace+":default")
	token, err := e.Cluster.ServiceAccountToken(t.Context(), e.Namespace, "default")
	e.Check(err)
	e.Write("ca.pem", string(e.Cluster.CABundle()))
	e.With("KUBECONFIG=", "HELM_NAMESPACE=").Must("upgrade", "--install", "r", "./app", "-n", e.Namespace,
		"--kube-apiserver", e.Cluster.URL(), "--kube-ca-file", "ca.pem", "--kube-token", token).NeverSays(token)
	e.WantHistory("r", "1:deployed")
}
