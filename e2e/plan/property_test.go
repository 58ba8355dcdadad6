package plan_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/helmflow/helmflow/e2e/harness"
)

var (
	seed   = flag.Uint64("seed", 1, "seed of the generated changes")
	rounds = flag.Int("rounds", 5, "rounds of generated changes, each to several releases")
)

// shape is a kind of object: the forms that a chart may give it, and the edits that a person may make.
type shape struct {
	kind     string
	resource schema.GroupVersionResource
	// Neighbouring forms often mean the same, and must then not be listed.
	forms, edits []string
}

func shapes(group string) []shape {
	const pod = `"selector":{"matchLabels":{"a":"b"}},"template":{"metadata":{"labels":{"a":"b"}},"spec":{"containers":[{"name":"app",%s}]}}`
	deployment := func(container string) string { return `"spec":{"replicas":0,` + fmt.Sprintf(pod, container) + `}` }
	return []shape{
		{"ConfigMap", schema.GroupVersionResource{Version: "v1", Resource: "configmaps"},
			[]string{`"data":{"a":"1"}`, `"data":{"a":"1","b":"2"}`, `"data":{"a":"2"}`, `"data":null`, `"data":{}`},
			[]string{`{"data":{"a":"edited"}}`, `{"data":{"foreign":"x"}}`, `{"data":{"a":null}}`}},
		{"Secret", schema.GroupVersionResource{Version: "v1", Resource: "secrets"},
			[]string{`"stringData":{"a":"one"}`, `"data":{"a":"b25l"}`, `"stringData":{"a":"two"}`, `"stringData":{"a":"one","b":"two"}`},
			[]string{`{"stringData":{"a":"edited"}}`, `{"stringData":{"foreign":"x"}}`}},
		{"Service", schema.GroupVersionResource{Version: "v1", Resource: "services"},
			[]string{`"spec":{"ports":[{"port":80}]}`, `"spec":{"clusterIP":"","ports":[{"port":80,"protocol":"TCP","nodePort":null}]}`, `"spec":{"ports":[{"port":81}]}`},
			[]string{`{"spec":{"sessionAffinity":"ClientIP"}}`, `{"metadata":{"labels":{"app.kubernetes.io/managed-by":null}}}`}},
		{"Deployment", schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "deployments"},
			[]string{
				deployment(`"image":"a:1","resources":{"limits":{"cpu":"0.5","memory":"1024Mi"}}`), deployment(`"image":"a:1","resources":{"limits":{"cpu":"500m","memory":"1Gi"}}`),
				deployment(`"image":"a:1","resources":{"limits":{"cpu":1}}`), deployment(`"image":"a:1","env":[{"name":"A","value":""}]`), deployment(`"image":"a:2","env":[]`),
			},
			[]string{`{"spec":{"replicas":1}}`, `{"spec":{"minReadySeconds":1}}`}},
		{"Widget", schema.GroupVersionResource{Group: group, Version: "v1", Resource: "widgets"},
			[]string{`"spec":{"list":[1,2]}`, `"spec":{"list":[1,2],"size":3}`, `"spec":{"list":[2],"size":4}`, `"spec":{"nested":{"a":1}}`},
			[]string{`{"spec":{"list":[9]}}`, `{"spec":{"foreign":true}}`, `{"spec":{"size":null}}`}},
	}
}

// world is several releases, which each may hold two objects of every shape.
type world struct {
	*harness.Env
	random *rand.Rand
	client dynamic.Interface
	shapes []shape
	// forms is keyed by KIND/NAME.
	forms map[string]string
}

var generatedReleases = []string{"p", "q", "r", "s"}

func (w *world) change(release string) {
	var manifest []string
	// A release that is only edited by hand tests the correction of drift.
	chartChanges := w.random.IntN(4) > 0
	for _, s := range w.shapes {
		for _, name := range []string{release + "1", release + "2"} {
			key, objects := s.kind+"/"+name, w.client.Resource(s.resource).Namespace(w.Namespace)
			var err error
			switch roll := w.random.IntN(12); {
			case roll < 6 && chartChanges:
				w.forms[key] = s.forms[w.random.IntN(len(s.forms))]
			case roll == 6 && chartChanges:
				delete(w.forms, key)
			case roll == 7:
				err = objects.Delete(w.T.Context(), name, metav1.DeleteOptions{})
			case roll == 8 || roll == 9:
				_, err = objects.Patch(w.T.Context(), name, types.MergePatchType, []byte(s.edits[w.random.IntN(len(s.edits))]), metav1.PatchOptions{FieldManager: "person"})
			}
			if !apierrors.IsNotFound(err) {
				w.Check(err)
			}
			if form, ok := w.forms[key]; ok {
				manifest = append(manifest, fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: %s}\n%s\n", s.resource.GroupVersion(), s.kind, name, strings.Replace(form, ":", ": ", 1)))
			}
		}
	}
	w.Chart(release, strings.Join(manifest, "---\n"))
}

// versions returns what changes with each write to an object. A Deployment's
// controller writes too, so there it is the content that is not the controller's.
func (w *world) versions() map[string]string {
	versions := map[string]string{}
	for _, s := range w.shapes {
		list, err := w.client.Resource(s.resource).Namespace(w.Namespace).List(w.T.Context(), metav1.ListOptions{LabelSelector: "owner!=helm"})
		w.Check(err)
		for _, o := range list.Items {
			version := o.GetResourceVersion()
			if s.kind == "Deployment" {
				content, err := json.Marshal([]any{o.GetUID(), o.GetLabels(), o.Object["spec"]})
				w.Check(err)
				version = string(content)
			}
			if o.GetName() != "kube-root-ca.crt" {
				versions[s.kind+"/"+o.GetName()] = version
			}
		}
	}
	return versions
}

func written(before, after map[string]string) (lines []string) {
	for key, version := range after {
		if was, existed := before[key]; !existed {
			lines = append(lines, "create "+key)
		} else if was != version {
			lines = append(lines, "update "+key)
		}
	}
	for key := range before {
		if _, exists := after[key]; !exists {
			lines = append(lines, "delete "+key)
		}
	}
	slices.Sort(lines)
	return lines
}

// Each round costs three commands, which rules shrinking out: the generator is a plain seeded one.
func TestPlanListsExactlyWhatDeployThenWrites(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	apply(e, crd(e, "size: {type: integer, default: 3}"))
	e.Kubectl("wait", "--for=condition=Established", "crd/widgets."+group(e))
	e.Stack(`defaults: {wait: false, drift: {mode: correct}}
releases: [{name: p, chart: ./p}, {name: q, chart: ./q}, {name: r, chart: ./r}, {name: s, chart: ./s, drift: {mode: "off"}}]`)
	client, err := dynamic.NewForConfig(e.Cluster.RESTConfig())
	e.Check(err)
	w := &world{Env: e, random: rand.New(rand.NewPCG(*seed, 0)), client: client, shapes: shapes(group(e)), forms: map[string]string{}}
	seen := map[string]int{}
	for round := range *rounds {
		for _, release := range generatedReleases {
			w.change(release)
		}
		before := w.versions()
		planned := ask(e, "plan")
		e.Must("deploy")
		wrote := written(before, w.versions())
		t.Logf("seed %d, round %d: %s, %d objects", *seed, round, planned.actions(), len(wrote))
		planned.want(e, planned.actions(), wrote...)
		ask(e, "plan").want(e, "p:nothing q:nothing r:nothing s:nothing")
		for _, line := range wrote {
			seen[strings.Fields(line)[0]]++
		}
	}
	if len(seen) != 3 {
		t.Errorf("the generated changes lack creations, updates or deletions: %v", seen)
	}
}
