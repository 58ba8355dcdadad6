package faults_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/helmflow/helmflow/e2e/harness"
)

func TestAFaultAtASampledRequestLeavesNoTrace(t *testing.T) {
	t.Parallel()
	sweep(t, func(op operation, m mishap, all []request) []request {
		// The modes share the mishaps out, differently for each operation.
		modes := harness.Modes()
		if modes[(len(op.name)+int(m)+int(*seed))%len(modes)].Name != op.mode.Name {
			return nil
		}
		random := rand.New(rand.NewPCG(*seed, uint64(len(op.name))<<8|uint64(m)))
		random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		write := all[slices.IndexFunc(all, request.writes)]
		if op.alone {
			return []request{write}
		}
		return []request{write, all[slices.IndexFunc(all, func(r request) bool { return !r.writes() })]}
	})
}

// operation is a command, and the deploys that must come before it.
type operation struct {
	name string
	// before and release are release fields, in YAML's flow style.
	before  []string
	release string
	args    func(namespace string) []string
	// alone says that the command works on one release only.
	alone bool
	// taker adds a release that needs the first, and has the claim that this drops.
	taker bool
	// rollout is set for what follows a deploy, in YAML's flow style. Only the requests from then on are swept, in one mode.
	rollout string
	exit    int
	history string
	mode    harness.Mode
}

func fixed(args ...string) func(string) []string { return func(string) []string { return args } }

const (
	first          = "values: [{version: 1}]"
	firstBare      = first + ", disableHooks: true, wait: false"
	second         = "values: [{version: 2}]"
	secondBare     = second + ", disableHooks: true, wait: false"
	firstWithClaim = "values: [{version: 1, claim: true}], disableHooks: true, wait: false"
)

var operations = []operation{
	{name: "install", release: first + ", test: true", args: fixed("deploy"), history: "1:deployed"},
	{name: "upgrade", before: []string{first}, release: "values: [{version: 2}], test: true", args: fixed("deploy"), history: "1:superseded 2:deployed"},
	{name: "uninstall", before: []string{firstBare}, release: first, args: fixed("destroy", "--yes")},
	{
		name: "rollback", before: []string{firstBare, secondBare}, alone: true, history: "1:superseded 2:superseded 3:deployed",
		args: func(namespace string) []string { return []string{"rollback", namespace + "/app", "1"} },
	},
	{
		name: "recreation", before: []string{firstBare}, args: fixed("deploy"), history: "1:superseded 2:deployed",
		release: "values: [{version: 2, selector: other}], onImmutableChange: recreate",
	},
	{name: "move", before: []string{firstWithClaim}, release: second, taker: true, args: fixed("deploy"), history: "1:superseded 2:deployed"},
	{
		name: "soak", before: []string{firstBare}, alone: true, history: "1:superseded 2:deployed", args: fixed("deploy", "-e", "live"),
		release: second + ", soak: {for: 1s, checks: [passes]}", rollout: "soak: {for: 1s}",
	},
	{
		name: "undoing", before: []string{firstWithClaim}, alone: true, history: "1:superseded 2:failed 3:deployed", args: fixed("deploy", "-e", "live"),
		release: second, rollout: "soak: {for: 1s, checks: [fails]}, onFailure: rollback", exit: 1,
	},
	{
		name: "commit", before: []string{firstWithClaim}, alone: true, history: "1:superseded 2:deployed", args: fixed("deploy", "-e", "live"),
		release: second, rollout: "onFailure: rollback",
	},
}

const sweptClaim = `apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`

// sweptChart changes, adds and drops an object from one version to the next.
const sweptChart = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: "only-in-{{ .Values.version }}"}}
{{- if .Values.claim }}
---
` + sweptClaim + `
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  replicas: 0
  revisionHistoryLimit: {{ .Values.version }}
  selector: {matchLabels: {app: {{ .Values.selector | default "app" }} }}
  template:
    metadata: {labels: {app: {{ .Values.selector | default "app" }} }}
    spec: {containers: [{name: app, image: "registry.example.com/app:1"}]}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pre
  annotations: {helm.sh/hook: "pre-install,pre-upgrade,pre-rollback,pre-delete"}
spec:
  template:
    spec: {restartPolicy: Never, containers: [{name: pre, image: "registry.example.com/pre:1"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: post
  labels: {hook: post}
  annotations: {helm.sh/hook: "post-install,post-upgrade,post-rollback,post-delete", helm.sh/hook-delete-policy: hook-succeeded}
spec: {restartPolicy: Never, containers: [{name: post, image: "registry.example.com/post:1"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: test
  labels: {hook: test}
  annotations: {helm.sh/hook: test}
spec: {restartPolicy: Never, containers: [{name: test, image: "registry.example.com/test:1"}]}
`

const (
	// casesPerCommand share one process, each as a release in a namespace of its own.
	casesPerCommand = 16
	commandsAtOnce  = 2
)

// tally counts the cases, and those whose request came about. Polls and renewals need not.
type tally struct{ cases, struck atomic.Int64 }

// sweep learns each operation's requests from a fault-free run, and tries every mishap on those that choose returns.
func sweep(t *testing.T, choose func(operation, mishap, []request) []request) {
	harness.InEachMode(t, func(t *testing.T, mode harness.Mode) {
		var all sync.WaitGroup
		for _, op := range operations {
			if op.rollout != "" && mode.Name != harness.OneMode().Name {
				continue
			}
			op.mode = mode
			all.Go(func() { t.Run(op.name, func(t *testing.T) { op.sweep(t, choose) }) })
		}
		all.Wait()
	})
}

func (op operation) sweep(t *testing.T, choose func(operation, mishap, []request) []request) {
	requests, want := op.baseline(t)
	var count tally
	for m := range mishaps {
		t.Run(m.String(), func(t *testing.T) {
			victims := choose(op, m, slices.Clone(requests))
			if len(victims) == 0 {
				return
			}
			namespaces := op.prepare(t, len(victims))
			var commands errgroup.Group
			commands.SetLimit(commandsAtOnce)
			for _, cases := range op.group(namespaces, victims) {
				commands.Go(func() error {
					t.Run("", func(t *testing.T) { op.try(t, m, cases, want, &count) })
					return nil
				})
			}
			_ = commands.Wait() // The subtests have reported.
		})
	}
	t.Logf("%s: %d requests, %d cases, %d struck", op.name, len(requests), count.cases.Load(), count.struck.Load())
	if count.struck.Load() == 0 && count.cases.Load() > 0 {
		t.Error("no fault struck")
	}
}

func (op operation) baseline(t *testing.T) ([]request, string) {
	namespace := op.prepare(t, 1)[0]
	e := op.stack(t, namespace)
	e.Run(op.args(namespace)...).Exits(op.exit)
	in(e, namespace).WantHistory("app", op.history)
	var requests []request
	seen := counter{}
	for _, r := range e.Proxy.Requests() {
		// The first takes the lock. Later renewals only say how long the run took.
		id := seen.next(r)
		if id.verb != "patch" || id.resource != "leases" || id.occurrence <= 2 {
			requests = append(requests, id)
		}
	}
	if op.rollout != "" {
		requests = requests[slices.Index(requests, request{"update", "secrets", "sh.helm.release.v1.app.v1", 1})+1:]
	}
	slices.SortFunc(requests, func(a, b request) int { return strings.Compare(a.String(), b.String()) })
	want := outcome(in(e, namespace))
	times := fmt.Sprint(1 + op.exit) // An undoing runs the hooks of a rollback.
	for _, hook := range []string{"created pre " + times + " times", "created post " + times + " times"} {
		if !strings.Contains(want, hook) {
			t.Fatalf("want %q of the fault-free run:\n%s", hook, want)
		}
	}
	return requests, want
}

// prepare returns namespaces that are ready for the operation.
func (op operation) prepare(t *testing.T, n int) (namespaces []string) {
	e := harness.New(t)
	for i := range n {
		namespaces = append(namespaces, fmt.Sprint(e.Namespace, "-", i))
		e.CreateNamespace(namespaces[i])
	}
	for _, release := range op.before {
		op.write(e, release, "", namespaces).Start(op.deploy()...).WaitFor(longTimeout).Exits(0)
	}
	return namespaces
}

// group deals the cases out to commands, as victims by namespace.
func (op operation) group(namespaces []string, victims []request) (commands []map[string]request) {
	var shared map[string]request
	for i, victim := range victims {
		// A command with many namespaces would read their freezes in one list.
		if op.alone || victim.processWide() || victim.name == "helmflow-freeze" {
			commands = append(commands, map[string]request{namespaces[i]: victim})
			continue
		}
		if len(shared)%casesPerCommand == 0 {
			shared = map[string]request{}
			commands = append(commands, shared)
		}
		shared[namespaces[i]] = victim
	}
	return commands
}

func (op operation) try(t *testing.T, m mishap, victims map[string]request, want string, count *tally) {
	namespaces := slices.Sorted(maps.Keys(victims))
	e := op.stack(t, namespaces...)
	args := op.args(namespaces[0])
	trap := setTrap(e, m, victims)
	command := e.Start(args...)
	count.cases.Add(int64(len(victims)))
	struck := trap.spring(command)
	count.struck.Add(int64(struck))
	switch m {
	case killedStateKept:
		command = e.Start(args...)
	case killedStateLost:
		for _, namespace := range namespaces {
			hastenLeases(in(e, namespace))
		}
		command = e.NewMachine().Start(args...)
	}
	result := command.WaitFor(longTimeout)
	if result.Code != op.exit {
		t.Errorf("after faults at %v, %s", victims, result)
	}
	for _, namespace := range namespaces {
		if got := outcome(in(e, namespace)); got != want {
			t.Errorf("%s, %s at %s:\n%s\nwant:\n%s", namespace, m, victims[namespace], got, want)
		}
	}
	t.Logf("%d of %d struck", struck, len(victims))
}

func (op operation) deploy() []string {
	if op.rollout != "" {
		return op.args("")
	}
	return []string{"deploy"}
}

func (op operation) stack(t *testing.T, namespaces ...string) *harness.Env {
	return op.write(harness.New(t), op.release, op.rollout, namespaces)
}

func (op operation) write(e *harness.Env, release, rollout string, namespaces []string) *harness.Env {
	e.Chart("swept", sweptChart)
	stack := "apiVersion: helmflow/v1\nname: swept\nreleases:\n"
	for _, namespace := range namespaces {
		stack += fmt.Sprintf("  - {name: app, chart: ./swept, namespace: %s, %s}\n", namespace, op.mode.And(release))
		if op.taker && release == op.release {
			e.Chart("taker", sweptClaim)
			stack += fmt.Sprintf("  - {name: taker, chart: ./taker, namespace: %s, needs: [%[1]s/app], %s}\n", namespace, op.mode.And("wait: false"))
		}
	}
	if op.rollout != "" {
		e.Write("passes.yaml", fmt.Sprintf(journey, `""`))
		e.Write("fails.yaml", fmt.Sprintf(journey, "fail"))
		stack += "checks: {passes: {job: passes.yaml}, fails: {job: fails.yaml}}\n"
		stack += "environments: {live: {rollout: {" + rollout + "}, clusters: [{name: here, kubeContext: " + e.Context() + "}]}}\n"
	}
	e.Write("helmflow.yaml", stack)
	return e
}

const journey = `apiVersion: batch/v1
kind: Job
metadata: {name: journey}
spec:
  backoffLimit: 0
  template:
    metadata: {annotations: {sim.helmflow.io/outcome: %s}}
    spec: {restartPolicy: Never, containers: [{name: journey, image: "registry.example.com/journey:1"}]}
`
