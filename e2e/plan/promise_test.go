package plan_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

// species is a kind of object. Each form differs from the one before in a field that may or may not be immutable.
type species struct {
	apiVersion, kind, resource string
	forms                      []string
	edit                       string
}

func ofPods(selector, fields string) string {
	return `spec: {` + fields + `, selector: {matchLabels: {app: ` + selector + `}},
  template: {metadata: {labels: {app: ` + selector + `}}, spec: {containers: [{name: app, image: "app:1"}]}}}`
}

func ofClaim(fields string) string {
	return "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, " + fields + "}"
}

func ofBinding(role, user string) string {
	return "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: " + role + "}, subjects: [{kind: User, name: " + user + "}]"
}

func ofJob(image, fields string) string {
	return "spec: {suspend: true, " + fields + `, template: {spec: {restartPolicy: Never, containers: [{name: app, image: "` + image + `"}]}}}`
}

const labelled = `{"metadata": {"labels": {"edited": "yes"}}}`

var allSpecies = []species{
	{"v1", "ConfigMap", "configmaps", []string{"data: {a: b}", "data: {a: c}", "data: {a: c}, immutable: true"}, `{"data": {"a": "edited"}}`},
	{"v1", "Secret", "secrets", []string{"stringData: {a: b}", "stringData: {a: c}", "stringData: {a: c}, type: example.com/other"}, labelled},
	{"v1", "Service", "services", []string{"spec: {ports: [{port: 80}]}", "spec: {ports: [{port: 81}]}", "spec: {ports: [{port: 81}], clusterIP: None}"}, labelled},
	{"v1", "PersistentVolumeClaim", "persistentvolumeclaims", []string{ofClaim("storageClassName: a"), ofClaim("storageClassName: a, volumeMode: Filesystem"), ofClaim("storageClassName: b")}, labelled},
	{"apps/v1", "Deployment", "deployments", []string{ofPods("a", "replicas: 0, minReadySeconds: 1"), ofPods("a", "replicas: 0, minReadySeconds: 2"), ofPods("b", "replicas: 0")}, `{"spec": {"minReadySeconds": 9}}`},
	{"apps/v1", "StatefulSet", "statefulsets", []string{ofPods("s", "replicas: 0"), ofPods("s", "replicas: 0, minReadySeconds: 2"), ofPods("s", "replicas: 0, serviceName: other")}, `{"spec": {"minReadySeconds": 9}}`},
	{"batch/v1", "Job", "jobs", []string{ofJob("a:1", "backoffLimit: 1"), ofJob("a:1", "backoffLimit: 2"), ofJob("a:2", "backoffLimit: 2")}, labelled},
	{"rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings", []string{ofBinding("a", "x"), ofBinding("a", "z"), ofBinding("b", "z")}, labelled},
}

// piece is an object that a generated stack may have.
type piece struct {
	species
	name, release string
	form          int
}

// estate is a generated stack, which goes from change to change.
type estate struct {
	*harness.Env
	mode   harness.Mode
	random *rand.Rand
	client dynamic.Interface
	// releases has their names.
	releases map[string]bool
	pieces   []piece
	names    int
}

func (s *estate) name(prefix string) string {
	s.names++
	return fmt.Sprintf("%s%02d", prefix, s.names)
}

func (s *estate) anyRelease() string {
	return slices.Sorted(maps.Keys(s.releases))[s.random.IntN(len(s.releases))]
}

func (s *estate) objects(of species) dynamic.ResourceInterface {
	return s.client.Resource(schema.FromAPIVersionAndKind(of.apiVersion, "").GroupVersion().WithResource(of.resource)).Namespace(s.Namespace)
}

func (s *estate) change() {
	switch gone := s.anyRelease(); s.random.IntN(8) {
	case 0: // A release is renamed.
		renamed := s.name("r")
		s.releases[renamed] = true
		for i, p := range s.pieces {
			if p.release == gone {
				s.pieces[i].release = renamed
			}
		}
		delete(s.releases, gone)
	case 1: // One is pruned, and another is new.
		s.releases[s.name("r")] = true
		delete(s.releases, gone)
	}
	for i := range s.pieces {
		p := &s.pieces[i]
		switch roll := s.random.IntN(20); {
		case roll < 4:
			p.form = s.random.IntN(len(p.forms))
		case roll < 6, p.release == "":
			p.release = s.anyRelease()
		case roll == 6:
			p.name = s.name("o")
		case roll == 7:
			p.release = ""
		case roll == 8:
			_ = s.objects(p.species).Delete(s.T.Context(), p.name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
		case roll == 9: // It may not be there, or be immutable.
			_, _ = s.objects(p.species).Patch(s.T.Context(), p.name, types.MergePatchType, []byte(p.edit), metav1.PatchOptions{FieldManager: "kubectl-edit"})
		}
	}
	s.write()
}

func (s *estate) write() {
	stack, releases := "defaults: {wait: false}\nreleases:\n", slices.Sorted(maps.Keys(s.releases))
	for _, i := range s.random.Perm(len(releases)) {
		release, manifest, fields := releases[i], "", ""
		for _, p := range s.pieces {
			if p.release == release {
				manifest += fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}\n", p.apiVersion, p.kind, p.name, p.forms[p.form])
			}
		}
		if s.random.IntN(3) > 0 {
			fields += ", onImmutableChange: recreate"
		}
		if s.random.IntN(4) == 0 {
			fields += ", takeOwnership: true"
		}
		if i > 0 && s.random.IntN(2) == 0 {
			fields += ", needs: [" + releases[s.random.IntN(i)] + "]"
		}
		s.Chart(release, manifest)
		stack += fmt.Sprintf("  - {%s%s}\n", s.mode.And("name: "+release+", chart: ./"+release), fields)
	}
	s.Stack(stack)
}

// contents has each object, without what the cluster writes.
func (s *estate) contents() map[string]string {
	all := map[string]string{}
	for _, of := range allSpecies {
		list, err := s.objects(of).List(s.T.Context(), metav1.ListOptions{})
		s.Check(err)
		for _, o := range list.Items {
			content := maps.Clone(o.Object)
			content["metadata"], content["status"] = fmt.Sprint(o.GetLabels(), o.GetAnnotations()["meta.helm.sh/release-name"]), nil
			all[of.kind+"/"+o.GetName()] = fmt.Sprint(content)
		}
	}
	return all
}

// done says what a deploy has done to each object, by the audit log. An apply that has changed nothing is left out.
func done(events []testcluster.AuditEvent, before, after map[string]string) (lines []string) {
	verbs := map[string][]string{}
	for _, event := range events {
		if i := slices.IndexFunc(allSpecies, func(of species) bool { return of.resource == event.Resource }); i >= 0 && strings.HasPrefix(event.Name, "o") {
			key := allSpecies[i].kind + "/" + event.Name
			verbs[key] = append(verbs[key], event.Verb)
		}
	}
	for key, did := range verbs {
		switch created, deleted := slices.Contains(did, "create"), slices.Contains(did, "delete"); {
		case created && deleted:
			lines = append(lines, "recreate "+key)
		case created:
			lines = append(lines, "create "+key)
		case deleted:
			lines = append(lines, "delete "+key)
		case before[key] != after[key]:
			lines = append(lines, "update "+key)
		}
	}
	return lines
}

// try plans and deploys, and returns what has happened.
func (s *estate) try() []string {
	before, plan := s.contents(), s.Run("plan", "--prune", "-o", "json")
	writes := len(s.Writes())
	deploy := s.Run("deploy", "--prune", "-o", "json")
	var foretold, happened []string
	for _, f := range parse(s.Env, plan) {
		switch {
		case len(f.Fails) > 0 && f.BlockedBy == "":
			foretold = append(foretold, "failed "+f.Name)
		case f.BlockedBy != "":
			foretold = append(foretold, "blocked "+f.Name)
		default:
			foretold = append(foretold, slices.DeleteFunc(findings{f}.objects(), func(line string) bool { return strings.HasPrefix(line, "move ") })...)
		}
	}
	for _, release := range deploy.Status().Releases {
		if release.Phase == api.PhaseFailed || release.Phase == api.PhaseBlocked {
			happened = append(happened, string(release.Phase)+" "+release.Name)
		}
	}
	happened = append(happened, done(s.Writes()[writes:], before, s.contents())...)
	slices.Sort(foretold)
	slices.Sort(happened)
	if !slices.Equal(foretold, happened) || plan.Code != deploy.Code {
		stack, _ := os.ReadFile(filepath.Join(s.Dir, "helmflow.yaml")) // It is only for the message.
		s.T.Fatalf("foretold %q\nhappened %q\n%s\n%s\n%s", foretold, happened, stack, plan, deploy)
	}
	if strings.Contains(plan.Stdout, `"move"`) {
		happened = append(happened, "move")
	}
	return happened
}

// keepPromise tries that many cases after an install, and returns what has happened in them.
func keepPromise(t *testing.T, mode harness.Mode, seed uint64, cases int) (happened []string) {
	s := &estate{Env: harness.New(t), mode: mode, random: rand.New(rand.NewPCG(seed, 1)), releases: map[string]bool{}}
	var err error
	s.client, err = dynamic.NewForConfig(s.Cluster.RESTConfig())
	s.Check(err)
	for range 3 {
		s.releases[s.name("r")] = true
	}
	for _, of := range allSpecies {
		s.pieces = append(s.pieces, piece{species: of, name: s.name("o"), release: s.anyRelease()})
	}
	s.write()
	s.Must("deploy")
	for range cases {
		s.change()
		happened = append(happened, s.try()...)
	}
	return happened
}

func TestADeployDoesWhatItsPlanHasSaid(t *testing.T) {
	t.Parallel()
	for i, mode := range []harness.Mode{harness.Helm3, harness.Helm4} {
		t.Run(mode.Name, func(t *testing.T) {
			t.Parallel()
			require.NotEmpty(t, keepPromise(t, mode, *seed+uint64(i), *rounds))
		})
	}
}
