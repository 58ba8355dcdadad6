// Package testrelease gives a test one release on a real cluster, and takes it through its steps without Temporal.
package testrelease

import (
	"context"
	"fmt"
	"log"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/chart/render"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

var (
	renderer = render.NewPool(2)

	starting sync.Once
	cluster  *testcluster.Cluster
	errStart error
)

// Main is the TestMain of a package that calls New. It stops the cluster, which the first call of New starts.
func Main(m *testing.M) {
	m.Run()
	renderer.Close()
	if cluster == nil {
		return
	}
	err := cluster.Stop()
	if err != nil {
		log.Fatal(err)
	}
}

// manifest always has the ConfigMap "settings". The value "extra" adds a second ConfigMap, and "password" a Secret.
// The value "hook" adds the Pod "migrate" as a hook, and is that Pod's simulated outcome.
const manifest = `
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  color: {{ .Values.color | default "red" }}
  size: small
  login: admin:{{ .Values.password }}@db
{{- if .Values.extra }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Values.extra }}}
{{- end }}
{{- if .Values.password }}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: {{ .Values.password }}}
{{- end }}
{{- if .Values.hook }}
---
apiVersion: v1
kind: Pod
metadata:
  name: migrate
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback,pre-delete
    sim.helmflow.io/outcome: {{ .Values.hook }}
spec:
  restartPolicy: Never
  containers: [{name: migrate, image: registry.example.com/migrate}]
{{- end }}
`

// Release is the release "app", in a namespace of its own.
type Release struct {
	// Spec is what the next run is asked for.
	Spec api.Release
	// Admin is the test's own connection, and Config leads to the same.
	Admin  *kube.Cluster
	Config *rest.Config

	t      *testing.T
	driver record.Driver
	runs   int
}

// New returns a release that is not installed.
func New(t *testing.T) *Release {
	t.Helper()
	starting.Do(func() { cluster, errStart = testcluster.Start(context.Background(), testcluster.Options{}) })
	require.NoError(t, errStart)
	admin, err := kube.New(cluster.RESTConfig(), nil)
	require.NoError(t, err)
	driver, err := record.NewDriver("secret")
	require.NoError(t, err)

	core := admin.Typed.CoreV1()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	namespace, err = core.Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		_, err := core.ServiceAccounts(namespace.Name).Get(t.Context(), "default", metav1.GetOptions{})
		return err == nil
	}, time.Minute, 5*time.Millisecond, "a pod needs its service account")

	r := &Release{Admin: admin, Config: cluster.RESTConfig(), t: t, driver: driver}
	r.Spec = api.Release{Name: "app", Namespace: namespace.Name}
	r.SetChart(&pack.File{Name: "templates/all.yaml", Data: []byte(manifest)})
	return r
}

// SetChart replaces the chart with one that has these files and a Chart.yaml.
func (r *Release) SetChart(files ...*pack.File) {
	r.t.Helper()
	metadata := &pack.File{Name: "Chart.yaml", Data: []byte("{apiVersion: v2, name: app, version: 1.0.0}")}
	archive, err := pack.Pack("app", append([]*pack.File{metadata}, files...))
	require.NoError(r.t, err)
	r.Spec.Chart = api.Chart{Archive: archive}
}

// Set adds a layer of values, in the syntax of --set.
func (r *Release) Set(values string) {
	r.Spec.Values = append(r.Spec.Values, api.Values{Format: api.FormatSet, Data: []byte(values)})
}

// Deploy takes a new run through all its steps.
func (r *Release) Deploy() {
	r.t.Helper()
	r.NewRun().Finish()
}

// Records returns the store of the release's records.
func (r *Release) Records() *record.Store {
	return record.NewStore(r.Admin, r.driver, r.Spec.Namespace, r.Spec.Name)
}

// History returns the release's records.
func (r *Release) History() record.History {
	r.t.Helper()
	history, err := r.Records().History(r.t.Context())
	require.NoError(r.t, err)
	return history
}

// Statuses returns the history as in "1 superseded, 2 deployed".
func (r *Release) Statuses() string {
	r.t.Helper()
	var statuses []string
	for _, head := range r.History() {
		statuses = append(statuses, fmt.Sprint(head.Revision, " ", head.Status))
	}
	return strings.Join(statuses, ", ")
}

// Setting returns one key of the live ConfigMap "settings".
func (r *Release) Setting(key string) string {
	r.t.Helper()
	live, err := r.Admin.Typed.CoreV1().ConfigMaps(r.Spec.Namespace).Get(r.t.Context(), "settings", metav1.GetOptions{})
	require.NoError(r.t, err)
	return live.Data[key]
}

// EditSetting changes one key of the live ConfigMap "settings", as a person does with kubectl.
func (r *Release) EditSetting(key, value string) {
	r.t.Helper()
	patch := fmt.Appendf(nil, `{"data":{%q:%q}}`, key, value)
	byHand := metav1.PatchOptions{FieldManager: "kubectl-edit"}
	configMaps := r.Admin.Typed.CoreV1().ConfigMaps(r.Spec.Namespace)
	_, err := configMaps.Patch(r.t.Context(), "settings", types.MergePatchType, patch, byHand)
	require.NoError(r.t, err)
}

// HooksCreated counts, by the audit log, how often the hook's Pod has been created.
func (r *Release) HooksCreated() int {
	created := testcluster.AuditFilter{Verb: "create", Resource: "pods", Namespace: r.Spec.Namespace, Wrote: true}
	return len(cluster.Audit(created))
}
