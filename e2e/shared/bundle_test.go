package shared

import (
	"encoding/hex"
	"math/rand/v2"
	"strings"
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

// bundles counts the bundles in the workers' namespace, and all the Secrets that they are made of.
func (e *team) bundles() (bundles, secrets int) {
	list, err := e.Kube.CoreV1().Secrets(e.Namespace).List(e.T.Context(), metav1.ListOptions{})
	e.Check(err)
	for _, secret := range list.Items {
		if strings.Contains(secret.Name, "-bundle-") {
			bundles++
			secrets++
		} else if strings.Contains(secret.Name, "-chunk-") {
			secrets++
		}
	}
	return bundles, secrets
}

func TestCleanUpSparesTheBundleOfAnOpenRun(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	first := e.worker()
	deploy := e.startDAG()
	e.job.Must("upgrade", "--install", "other", "./app")
	if bundles, _ := e.bundles(); bundles != 2 {
		t.Fatalf("two runs have %d bundles", bundles)
	}

	// The new worker has no bundle in its memory, and the open run's is the older one.
	first.Signal(syscall.SIGTERM)
	first.Wait()
	e.worker("--bundle-ttl=1s")
	e.Eventually("the finished run's bundle is gone", func() bool { bundles, _ := e.bundles(); return bundles < 2 })
	e.Finish(migration, true)
	e.wantOnce(deploy.Wait())
	e.Eventually("nothing is left", func() bool { _, secrets := e.bundles(); return secrets == 0 })
}
