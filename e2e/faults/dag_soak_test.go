//go:build soak

package faults_test

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

var runs = flag.Int("runs", 100, "how often the DAG is deployed: half in local mode, half in shared mode")

const (
	dagSize = 30
	// dagLayer releases depend on none of each other.
	dagLayer = 10
	// goroutineSlack covers pollers and idle connections. One leak a release exceeds it in one run.
	goroutineSlack = 25
)

// dagChart is cheap: only a release with pods has a Job for its hook, and a rollout to wait for.
const dagChart = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} }, data: {run: "{{ .Values.run }}"}}
---
metadata:
  name: {{ .Release.Name }}-hook
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
{{- if not .Values.pods }}
apiVersion: v1
kind: ConfigMap
{{- else }}
apiVersion: batch/v1
kind: Job
spec: {template: {spec: {restartPolicy: Never, containers: [{name: hook, image: "registry.example.com/hook:1"}]}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }} }
spec:
  revisionHistoryLimit: 0
  selector: {matchLabels: {app: {{ .Release.Name }} }}
  template:
    metadata: {labels: {app: {{ .Release.Name }} }}
    spec: {containers: [{name: app, image: "registry.example.com/app:{{ .Values.run }}"}]}
{{- end }}
`

// dag is a stack whose every release changes in every run.
type dag struct {
	*harness.Env
	random *rand.Rand
	needs  [dagSize][]string
	// hookCreates is how many of them the audit log held after the last run.
	hookCreates int
}

func member(i int) string { return fmt.Sprint("r", i) }

func newDAG(e *harness.Env, stream uint64) *dag {
	d := &dag{Env: e, random: rand.New(rand.NewPCG(*seed, stream))}
	for i := dagLayer; i < dagSize; i++ {
		for _, need := range d.random.Perm(i / dagLayer * dagLayer)[:2] {
			d.needs[i] = append(d.needs[i], member(need))
		}
	}
	e.Chart("member", dagChart)
	e.Proxy.Intercept(failAFifthOfWrites(stream))
	return d
}

// start begins a run, and returns once it has sent a random part of its requests.
func (d *dag) start(run int, args ...string) *harness.Process {
	stack := "defaults: {chart: ./member, maxHistory: 2, onUpgradeFailure: rollback}\nreleases:\n"
	for i, needs := range d.needs {
		stack += fmt.Sprintf("  - {name: %s, needs: [%s], values: [{run: %d, pods: %t}]}\n", member(i), strings.Join(needs, ", "), run, i%dagLayer == 0)
	}
	d.Stack(stack)
	goal := len(d.Proxy.Requests()) + d.random.IntN(dagSize*15)
	deploy := d.Start(args...)
	d.Eventually("the run is under way", func() bool { return deploy.Ended() || len(d.Proxy.Requests()) >= goal })
	return deploy
}

// verify checks that the run has made one revision of each release, in order, and has left nothing open.
func (d *dag) verify(run int) {
	t, core := d.T, d.Kube.CoreV1()
	records, err := core.Secrets(d.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "owner=helm,status!=superseded"})
	d.Check(err)
	deployedAt := map[string]int{}
	for _, record := range records.Items {
		if labels := record.Labels; labels["status"] != "deployed" || labels["version"] != strconv.Itoa(run) {
			t.Fatalf("after run %d the history of %s is %s", run, labels["name"], d.History(labels["name"]))
		}
		deployedAt[record.Labels["name"]] = number(d.Env, record.ResourceVersion)
	}
	if left := len(d.Locks()); len(deployedAt) != dagSize || left > 0 {
		t.Fatalf("run %d left %d releases deployed, and %d Leases", run, len(deployedAt), left)
	}
	d.verifyOrder(run, deployedAt)
	d.verifyHooks(run)
}

// verifyOrder compares resourceVersions, which one etcd hands out in order.
func (d *dag) verifyOrder(run int, deployedAt map[string]int) {
	configMaps, err := d.Kube.CoreV1().ConfigMaps(d.Namespace).List(d.T.Context(), metav1.ListOptions{})
	d.Check(err)
	for i, needs := range d.needs {
		for _, o := range configMaps.Items {
			if o.Name != member(i) && o.Name != member(i)+"-hook" {
				continue
			}
			if o.Name == member(i) && o.Data["run"] != strconv.Itoa(run) {
				d.T.Fatalf("after run %d, %s holds %v", run, o.Name, o.Data)
			}
			for _, need := range needs {
				if number(d.Env, o.ResourceVersion) < deployedAt[need] {
					d.T.Fatalf("run %d wrote %s before %s was deployed", run, o.Name, need)
				}
			}
		}
	}
}

// verifyHooks allows a create to be missing from the audit log, as the apiserver may have died over it.
func (d *dag) verifyHooks(run int) {
	creates := slices.DeleteFunc(d.Cluster.Audit(testcluster.AuditFilter{Namespace: d.Namespace, Verb: "create", Wrote: true}),
		func(event testcluster.AuditEvent) bool { return !strings.HasSuffix(event.Name, "-hook") })
	created := map[string]bool{}
	for _, event := range creates[d.hookCreates:] {
		if created[event.Name] {
			d.T.Fatalf("run %d created %s twice", run, event.Name)
		}
		created[event.Name] = true
	}
	if d.hookCreates = len(creates); len(created) < dagSize-dagLayer {
		d.T.Fatalf("run %d created only %d hooks", run, len(created))
	}
}

func number(e *harness.Env, text string) int {
	n, err := strconv.Atoi(text)
	e.Check(err)
	return n
}

func TestSoakADAGSurvivesRandomFaults(t *testing.T) {
	cluster := ownCluster(t, testcluster.Options{})
	var up sync.RWMutex // The checks need the apiserver, which either half may kill.
	restarts := 0
	finish := func(d *dag, run int, deploy *harness.Process, restart bool) {
		if restart {
			up.Lock()
			cluster.KillAPIServer()
			err := cluster.StartAPIServer(t.Context())
			restarts++
			up.Unlock()
			d.Check(err)
		}
		deploy.WaitFor(longTimeout).Exits(0)
		up.RLock()
		defer up.RUnlock()
		d.verify(run)
	}
	var halves sync.WaitGroup
	for name, half := range map[string]func(*harness.Env, finisher){"local": soakLocal, "shared": soakShared} {
		halves.Go(func() {
			t.Run(name, func(t *testing.T) {
				began := time.Now()
				e := harness.On(t, cluster)
				half(e, finish)
				t.Logf("%d runs of %d releases in %s: %d requests, %d made to fail", *runs/2, dagSize,
					time.Since(began).Round(time.Second), len(e.Proxy.Requests()), countRequests(e, faulted))
			})
		})
	}
	halves.Wait()
	t.Logf("the apiserver was killed %d times", restarts)
}

type finisher func(d *dag, run int, deploy *harness.Process, restartAPIServer bool)

// soakLocal kills the command in two runs of five, and loses the state directory in one of those.
func soakLocal(e *harness.Env, finish finisher) {
	d, kills := newDAG(e.With("HELMFLOW_LEASE_DURATION=6s"), 1), 0
	for run := 1; run <= *runs/2; run++ {
		deploy := d.start(run, "deploy")
		if run%5 == 1 || run%5 == 2 {
			deploy.Kill()
			if kills++; run%5 == 2 {
				d.Env = d.NewMachine()
			}
			deploy = d.Start("deploy")
		}
		finish(d, run, deploy, run%15 == 3)
	}
	e.T.Logf("the command was killed %d times", kills)
}

// soakShared has one worker do every run, and watches it for growth.
func soakShared(e *harness.Env, finish finisher) {
	e = e.With("TEMPORAL_ADDRESS=" + startTemporal(e))
	metrics := e.Start("worker", "--cluster", "soak", "--listen", "127.0.0.1:0").Await(`"listening".*"address":"([^"]+)"`)
	d, warm := newDAG(e, 2), 0
	for run := 1; run <= *runs/2; run++ {
		finish(d, run, d.start(run, "deploy", "--cluster", "soak"), run%15 == 10)
		if run == 1 {
			e.Eventually("its watches are closed", func() bool { return e.Proxy.OpenWatches() == 0 })
			warm = goroutines(e, metrics)
		}
	}
	defer func() {
		e.T.Logf("the worker had %d goroutines after the first run and %d after the last, with %d watches", warm, goroutines(e, metrics), e.Proxy.OpenWatches())
	}()
	e.Eventually("the worker is as it was after the first run", func() bool {
		return e.Proxy.OpenWatches() == 0 && goroutines(e, metrics) <= warm+goroutineSlack
	})
}

func startTemporal(e *harness.Env) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	e.Check(err)
	address = listener.Addr().String()
	e.Check(listener.Close())
	host, port, _ := strings.Cut(address, ":")
	e.Spawn(nil, testtool.Path(e.T, "temporal"), "server", "start-dev", "--headless", "--ip", host, "--port", port,
		"--dynamic-config-value", "history.transferProcessorMaxPollRPS=2000", "--dynamic-config-value", "history.timerProcessorMaxPollRPS=200",
	).Await("Server: ")
	return address
}

func goroutines(e *harness.Env, address string) int {
	reply, err := http.Get("http://" + address + "/metrics")
	e.Check(err)
	defer func() { _ = reply.Body.Close() }()
	text, err := io.ReadAll(reply.Body)
	e.Check(err)
	match := regexp.MustCompile(`(?m)^go_goroutines (\d+)$`).FindSubmatch(text)
	if match == nil {
		e.T.Fatalf("the metrics count no goroutines:\n%s", text)
	}
	return number(e, string(match[1]))
}
