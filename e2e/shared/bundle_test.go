package shared

import (
	"encoding/hex"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAChartOfFiveMegabytesReachesTheWorker(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	e.worker()
	// Helm's record holds no subchart, and so stays within a Secret's limit.
	e.Write("app/charts/bulk/Chart.yaml", "apiVersion: v2\nname: bulk\nversion: 1.0.0\n")
	e.Write("app/charts/bulk/templates/all.yaml", `apiVersion: v1
kind: ConfigMap
metadata: {name: bulk}
data: {message: "{{ len (.Files.Get "a") }} {{ .Files.Get "b" | trunc -4 | printf "%x" }}"}`)
	noise := make([]byte, 2_600_000)
	random := rand.NewChaCha8([32]byte{})
	for _, name := range []string{"a", "b"} {
		_, err := random.Read(noise)
		e.Check(err)
		e.Write("app/charts/bulk/"+name, string(noise))
	}
	e.job.Must("upgrade", "--install", "web", "./app")
	if got, want := e.Message("bulk"), "2600000 "+hex.EncodeToString(noise[len(noise)-4:]); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// stored names the Secrets that bundles are made of.
func (e *team) stored() (names []string) {
	list, err := e.Kube.CoreV1().Secrets(e.Namespace).List(e.T.Context(), metav1.ListOptions{LabelSelector: "helmflow.io/bundle-part in (bundle, chunk)"})
	e.Check(err)
	for _, secret := range list.Items {
		names = append(names, secret.Name)
	}
	return names
}

func TestCleanUpSparesTheBundleOfAnOpenRun(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	first := e.worker()
	deploy := e.startDAG()
	inUse := e.stored()
	e.job.Must("upgrade", "--install", "other", "./app")
	if both := e.stored(); len(inUse) == 0 || len(both) <= len(inUse) {
		t.Fatalf("one run has %v, and two have %v", inUse, both)
	}

	// The new worker has no bundle in its memory, and the open run's is the older one.
	first.Signal(syscall.SIGTERM)
	first.Wait()
	e.worker("--bundle-ttl=1s")
	e.Eventually("only the open run's bundle is left", func() bool { return slices.Equal(e.stored(), inUse) })
	e.Finish(migration, true)
	e.wantOnce(deploy.Wait())
	e.Eventually("nothing is left", func() bool { return len(e.stored()) == 0 })
}
