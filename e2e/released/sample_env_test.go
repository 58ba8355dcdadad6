package released_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
	"github.com/helmflow/helmflow/internal/testing/testreceiver"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

const (
	// sampleCluster is the name that the workers had when they sealed a sample bundle.
	sampleCluster = "eu"
	// basic is the topic that every version has. Its stack file is helmflow.yaml.
	basic = "helmflow"
)

// sample is the environment in which a released program has written the samples of one topic.
// Its working directory is a copy of testdata/VERSION/stack, and its stack file is TOPIC.yaml.
// The keys in the samples protect nothing else.
type sample struct {
	*harness.Env
	topic string
	// folder holds the samples.
	folder string
}

func newSample(t *testing.T, cluster *testcluster.Cluster, v version, topic string) *sample {
	t.Helper()
	e := harness.On(t, cluster)
	e.Dir = t.TempDir()
	e.Namespace = sampleNamespace(v, topic)
	e.CreateNamespace(e.Namespace)
	e.Check(os.CopyFS(e.Dir, os.DirFS(samplePath(e, v, "stack"))))
	e.Check(os.Rename(filepath.Join(e.Dir, topic+".yaml"), filepath.Join(e.Dir, "helmflow.yaml")))
	e = e.With("HELM_NAMESPACE="+e.Namespace, "GREETING=from-the-vault")
	return &sample{Env: e, topic: topic, folder: samplePath(e, v, "")}
}

// sampleNamespace is fixed, since a release's digest covers its namespace.
// The basic stacks have its name, so that neither takes the other's releases for its orphans.
func sampleNamespace(v version, topic string) string {
	if v == v1 {
		return "sample"
	}
	return v.name + "-" + topic
}

func samplePath(e *harness.Env, v version, name string) string {
	path, err := filepath.Abs(filepath.Join("testdata", v.name, name))
	e.Check(err)
	return path
}

// restored returns a topic's environment, with the objects that the released program has left in the cluster.
func restored(t *testing.T, v version, topic string) *sample {
	t.Helper()
	s := newSample(t, harness.Cluster, v, topic)
	restore(s.Env, s.objectsFile())
	return s
}

func (s *sample) path(name string) string  { return filepath.Join(s.folder, name) }
func (s *sample) id(release string) string { return s.Namespace + "/" + release }

func (s *sample) objectsFile() string {
	if s.topic == basic {
		return s.path("cluster.json")
	}
	return s.path(s.topic + ".json")
}

// restore creates a file's objects in the environment's namespace, with their owners and their fields' managers.
// An owner must come before what it owns.
func restore(e *harness.Env, path string) {
	e.T.Helper()
	text, err := os.ReadFile(path)
	e.Check(err)
	var list unstructured.UnstructuredList
	e.Check(list.UnmarshalJSON(text))
	client, err := dynamic.NewForConfig(e.Cluster.RESTConfig())
	e.Check(err)
	uids := map[string]types.UID{}
	for _, object := range list.Items {
		owners := object.GetOwnerReferences()
		for i, owner := range owners {
			owners[i].UID = uids[owner.Kind+"/"+owner.Name]
		}
		object.SetOwnerReferences(owners)
		resource := object.GroupVersionKind().GroupVersion().WithResource(strings.ToLower(object.GetKind()) + "s")
		objects := client.Resource(resource).Namespace(e.Namespace)
		created, err := objects.Create(e.T.Context(), &object, metav1.CreateOptions{})
		e.Check(err)
		uids[object.GetKind()+"/"+object.GetName()] = created.GetUID()
		if len(object.GetManagedFields()) == 0 {
			continue
		}
		// Creating an object makes its creator the manager of every field.
		var managers unstructured.Unstructured
		managers.SetManagedFields(object.GetManagedFields())
		patch, err := managers.MarshalJSON()
		e.Check(err)
		_, err = objects.Patch(e.T.Context(), object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
		e.Check(err)
	}
}

func (s *sample) wantNoWrites() {
	s.T.Helper()
	writes := s.Writes()
	if len(writes) > 0 {
		s.T.Errorf("it wrote %v", writes)
	}
}

// serveRemoteChart starts the repository that the topic "promotion" takes a chart from.
func (s *sample) serveRemoteChart() *testrepo.Repo {
	archive, err := os.ReadFile(s.path("remote-1.0.0.tgz"))
	s.Check(err)
	repo := testrepo.HTTP(s.T, testrepo.Options{})
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256(archive))
	repo.Add(&testrepo.Chart{Name: "remote", Version: "1.0.0", Archive: archive, Digest: digest}, nil)
	return repo
}

// startSlack starts the Slack that the topic "incident" tells.
func (s *sample) startSlack() *testreceiver.Server {
	slack := testreceiver.Start(s.T)
	s.Env = s.With("SLACK=" + slack.URL + testreceiver.SlackPath)
	return slack
}
