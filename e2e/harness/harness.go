// Package harness runs the real helmflow program, the real Helm CLI and kubectl
// against a test cluster. Each test gets its own namespace, user, fault proxy
// and state directory, so tests can run side by side.
package harness

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

// Timeout bounds every wait for a condition. It is no measure of speed.
const Timeout = 3 * time.Minute

var (
	// Cluster is shared by the tests of a package. A test that harms it must not run in parallel.
	Cluster *testcluster.Cluster
	// Binary is the program under test.
	Binary string

	//go:embed app
	appChart   embed.FS
	namespaces atomic.Int64
	// movedRoot is where a sandbox has the checkout.
	movedRoot string
)

// Root is the folder of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return cmp.Or(movedRoot, filepath.Join(filepath.Dir(file), "..", ".."))
}

// Main is a package's TestMain. It builds bin/helmflow, unless HELMFLOW_BINARY names a program.
func Main(m *testing.M) {
	AddModeFlag()
	err := Build()
	if err == nil {
		Cluster, err = testcluster.Start(context.Background(), testcluster.Options{})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	if err := Cluster.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// Build sets Binary.
func Build() error {
	if Binary = os.Getenv("HELMFLOW_BINARY"); Binary != "" {
		return nil
	}
	Binary = filepath.Join(Root(), "bin", "helmflow")
	return build("./cmd/helmflow", Binary)
}

func build(program, output string) error {
	command := exec.Command("go", "build", "-o", output, program)
	command.Dir = Root()
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", program, err, out)
	}
	return nil
}

// Env is one user's view of a cluster.
type Env struct {
	T       testing.TB
	Cluster *testcluster.Cluster
	// Binary is the helmflow that it runs.
	Binary string
	// Kube is an administrator's client, past the proxy.
	Kube kubernetes.Interface
	// Namespace exists, and is the default of every program.
	Namespace string
	// Dir is the working directory. It holds the chart ./app; see its values.yaml.
	Dir string
	// User is helmflow's identity in the audit log, and Proxy its way to the apiserver.
	User  *testcluster.User
	Proxy *testcluster.Proxy
	// Vars are added to each program's environment. Later ones win.
	Vars []string
}

// New returns an environment on the package's cluster.
func New(t testing.TB) *Env { return On(t, Cluster) }

// On returns an environment on a cluster.
func On(t testing.TB, cluster *testcluster.Cluster) *Env {
	t.Helper()
	e := &Env{T: t, Cluster: cluster, Binary: Binary, Dir: t.TempDir(), Namespace: fmt.Sprint("t", namespaces.Add(1))}
	var err error
	e.Kube, err = kubernetes.NewForConfig(cluster.RESTConfig())
	e.Check(err)
	e.User, err = cluster.NewUser(e.Namespace)
	e.Check(err)
	e.Proxy, err = cluster.NewProxy(e.User)
	e.Check(err)
	t.Cleanup(func() { _ = e.Proxy.Close() }) // A test may have closed it.
	e.CreateNamespace(e.Namespace)
	chart, err := fs.Sub(appChart, "app")
	e.Check(err)
	e.Check(os.CopyFS(filepath.Join(e.Dir, "app"), chart))
	e.Vars = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "USER=tester", "HELM_NAMESPACE=" + e.Namespace, "KUBECONFIG=" + e.Proxy.Kubeconfig}
	return e.NewMachine()
}

// With returns the environment with more variables.
func (e *Env) With(vars ...string) *Env {
	other := *e
	other.Vars = append(append([]string(nil), e.Vars...), vars...)
	return &other
}

// NewMachine returns the environment with an empty state directory, as on another CI runner.
func (e *Env) NewMachine() *Env {
	return e.With("HELMFLOW_STATE_DIR=" + filepath.Join(e.T.TempDir(), "state"))
}

// Check ends the test on an error.
func (e *Env) Check(err error) {
	e.T.Helper()
	if err != nil {
		e.T.Fatal(err)
	}
}

// CreateNamespace creates a namespace, and waits until pods can be created in it.
func (e *Env) CreateNamespace(name string) {
	e.T.Helper()
	_, err := e.Kube.CoreV1().Namespaces().Create(e.T.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	e.Check(err)
	e.Eventually("the default service account exists", func() bool {
		_, err := e.Kube.CoreV1().ServiceAccounts(name).Get(e.T.Context(), "default", metav1.GetOptions{})
		return err == nil
	})
}

// Write writes a file under Dir.
func (e *Env) Write(name, content string) {
	e.T.Helper()
	path := filepath.Join(e.Dir, name)
	e.Check(os.MkdirAll(filepath.Dir(path), 0o755))
	e.Check(os.WriteFile(path, []byte(content), 0o644))
}

// Chart writes a chart with one template to the folder of its name.
func (e *Env) Chart(name, template string) {
	e.T.Helper()
	e.Write(name+"/Chart.yaml", "apiVersion: v2\nname: "+name+"\nversion: 1.0.0\n")
	e.Write(name+"/templates/all.yaml", template)
}

// Stack writes helmflow.yaml for a stack named after the namespace. body is all that follows the name.
func (e *Env) Stack(body string) {
	e.T.Helper()
	e.Write("helmflow.yaml", "apiVersion: helmflow/v1\nname: "+e.Namespace+"\n"+body+"\n")
}

// Eventually waits until a condition holds.
func (e *Env) Eventually(what string, holds func() bool) {
	e.T.Helper()
	for end, pause := time.Now().Add(Timeout), 5*time.Millisecond; !holds(); pause = min(pause*2, 200*time.Millisecond) {
		if time.Now().After(end) {
			e.T.Fatalf("waited in vain until %s", what)
		}
		time.Sleep(pause)
	}
}
