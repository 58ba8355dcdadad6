package objects_test

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
)

var (
	seed = flag.Uint64("seed", 1, "the seed of the generated charts")
	only = flag.Int("case", -1, "run only the generated case of this number")
)

// casesPerBatch share each helmflow command, as releases of one stack.
const casesPerBatch = 25

// trial is one generated case. Its release, r, exists twice: helmflow's, and the oracle's.
type trial struct {
	generator
	number       int
	mode         harness.Mode
	ours, oracle string
	revisions    []revision
}

func (c *trial) String() string {
	text := fmt.Sprintf("-mode %s -seed %d -case %d", c.mode.Name, *seed, c.number)
	for i, r := range c.revisions {
		text += fmt.Sprintf("\nchart %d (fails: %t, client-side: %t):\n%s", i+1, r.fails, r.clientSide, r.manifest())
	}
	return text
}

func (c *trial) uses(k kind) bool {
	return slices.ContainsFunc(c.revisions, func(r revision) bool {
		return slices.ContainsFunc(slices.Collect(maps.Values(r.objects)), func(o fields) bool { return o["kind"] == k.name })
	})
}

// batch is some trials, which go through their revisions in step.
type batch struct {
	*harness.Env
	client dynamic.Interface
	mode   harness.Mode
	trials []*trial
	// fields are more fields of the release in a namespace.
	fields map[string]string
}

func inBatches(t *testing.T, cases int, run func(*batch)) {
	harness.InEachMode(t, func(t *testing.T, mode harness.Mode) { inBatchesOf(t, mode, cases, run) })
}

func inBatchesOf(t *testing.T, mode harness.Mode, cases int, run func(*batch)) {
	for first := 0; first < cases; first += casesPerBatch {
		if *only >= 0 && *only/casesPerBatch != first/casesPerBatch {
			continue
		}
		t.Run(fmt.Sprint("from case ", first), func(t *testing.T) {
			b := &batch{Env: harness.New(t), mode: mode, fields: map[string]string{}}
			var err error
			b.client, err = dynamic.NewForConfig(b.Cluster.RESTConfig())
			b.Check(err)
			b.Write("gadgets.yaml", gadgetCRD)
			b.Kubectl("apply", "--server-side", "-f", "gadgets.yaml")
			b.Eventually("gadgets are served", func() bool { return b.Tool("kubectl", "get", "gadgets").Code == 0 })
			for number := first; number < min(first+casesPerBatch, cases); number++ {
				if *only < 0 || *only == number {
					b.add(number)
				}
			}
			run(b)
			for _, c := range b.trials {
				b.freePorts(c)
			}
		})
	}
}

func (b *batch) add(number int) {
	c := &trial{generator: generator{Rand: rand.New(rand.NewPCG(*seed, uint64(number))), tame: b.mode.ServerSide()}, number: number, mode: b.mode}
	c.ours, c.oracle = fmt.Sprint(b.Namespace, "-ours-", number), fmt.Sprint(b.Namespace, "-oracle-", number)
	b.CreateNamespace(c.ours)
	b.CreateNamespace(c.oracle)
	b.trials = append(b.trials, c)
}

// freePorts deletes a trial's Services, as node ports would run out.
func (b *batch) freePorts(c *trial) {
	for _, namespace := range []string{c.ours, c.oracle} {
		b.Check(b.Kube.CoreV1().RESTClient().Delete().Namespace(namespace).Resource("services").Do(b.T.Context()).Error())
	}
}

// chart writes a chart to the folder of a namespace's name. Each step has a version of its own, so that none is unchanged.
func (b *batch) chart(namespace string, step int, r revision) {
	b.Write(namespace+"/Chart.yaml", fmt.Sprintf("apiVersion: v2\nname: generated\nversion: %d.0.0\n", step))
	b.Write(namespace+"/templates/all.yaml", r.manifest())
}

// run runs a command on the release r in each of the namespaces, and returns how each ended.
func (b *batch) run(namespaces []string, defaults string, args ...string) map[string]api.ReleaseStatus {
	b.T.Helper()
	ended := map[string]api.ReleaseStatus{}
	if len(namespaces) == 0 {
		return ended
	}
	stack := "defaults: {" + b.mode.And(defaults) + "}\nreleases:\n"
	for _, namespace := range namespaces {
		stack += fmt.Sprintf("  - {name: r, namespace: %s, chart: ./%[1]s, %s}\n", namespace, b.fields[namespace])
	}
	b.Stack(stack)
	for _, status := range b.Run(append(args, "-o", "json")...).Status().Releases {
		ended[status.Namespace] = status
	}
	return ended
}

// live returns what charts have left in a namespace, by KIND/NAME.
func (b *batch) live(c *trial, namespace string) map[string]*unstructured.Unstructured {
	b.T.Helper()
	all := map[string]*unstructured.Unstructured{}
	for _, k := range kinds {
		if !c.uses(k) {
			continue
		}
		list, err := b.resource(k, namespace).List(b.T.Context(), metav1.ListOptions{LabelSelector: "owner!=helm"})
		b.Check(err)
		for _, o := range list.Items {
			if o.GetDeletionTimestamp() == nil && o.GetName() != "default" && o.GetName() != "kube-root-ca.crt" {
				all[k.name+"/"+o.GetName()] = &o
			}
		}
	}
	return all
}

func (b *batch) resource(k kind, namespace string) dynamic.ResourceInterface {
	group, version, grouped := strings.Cut(k.version, "/")
	if !grouped {
		group = ""
	}
	return b.client.Resource(schema.GroupVersionResource{Group: group, Version: cmp.Or(version, k.version), Resource: k.resource}).Namespace(namespace)
}
