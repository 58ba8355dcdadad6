package estate_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

// What a shop's check answers.
const (
	healthy = http.StatusOK
	broken  = http.StatusInternalServerError
	silent  = http.StatusTooManyRequests
)

const (
	// soaked is a release's field, or a rollout's.
	soaked     = "soak: {for: 1s, checks: [health], unknowns: 999}"
	undoes     = "rollout: {" + soaked + ", onFailure: rollback}"
	oneWave    = "clusters: [{name: eu}]"
	twoWaves   = "clusters: [{name: eu}, {name: us, wave: 2}]"
	takenBack  = "1:superseded 2:failed 3:deployed"
	claimOfApp = `{{ if .Values.claim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: "{{ .Release.Name }}-data"}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
{{ end }}`
)

// shop is an estate whose chart may have a claim, and whose check "health" answers as the test says.
type shop struct {
	*estate
	url string

	mu sync.Mutex
	// answers has the status for each cluster, and asked counts the samples since that was set.
	answers, asked map[string]int
}

func newShop(t *testing.T) *shop {
	t.Parallel()
	return shopOf(newEstate(t))
}

func shopOf(e *estate) *shop {
	s := &shop{estate: e, answers: map[string]int{"eu": healthy, "us": healthy}, asked: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.asked[r.URL.Path[1:]]++
		w.WriteHeader(s.answers[r.URL.Path[1:]])
	}))
	e.T.Cleanup(server.Close)
	s.url, s.Env = server.URL, s.With("HELMFLOW_ENVIRONMENT=production", "HELMFLOW_LEASE_DURATION=2s")
	s.Write("app/templates/claim.yaml", claimOfApp)
	return s
}

// asks writes the stack, from the fields of its environment and of each release.
func (s *shop) asks(production string, releases ...string) {
	s.Stack(`vars: {}
checks: {health: {http: {url: "` + s.url + `/$(helmflow.cluster)"}, every: 1s}}
defaults: {chart: ./app}
releases: [{` + strings.Join(releases, "}, {") + `}]
environments: {production: {` + production + `}}`)
}

func (s *shop) answer(cluster string, status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answers[cluster], s.asked[cluster] = status, 0
}

func (s *shop) samples(cluster string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.asked[cluster]
}

// deployUpTo starts a deploy that stays in a cluster's soak until that gets another answer.
func (s *shop) deployUpTo(cluster string, args ...string) *harness.Process {
	s.T.Helper()
	s.answer(cluster, silent)
	deploy := s.startDeploy(args...)
	s.Eventually(cluster+" soaks", func() bool { return s.samples(cluster) > 0 || deploy.Ended() })
	require.False(s.T, deploy.Ended(), deploy.Output())
	return deploy
}

// startDeploy runs on a machine with no state.
func (s *shop) startDeploy(args ...string) *harness.Process {
	s.Env = s.NewMachine()
	return s.Start(append([]string{"deploy", "-o", "json"}, args...)...)
}

func (s *shop) deploy(args ...string) harness.Result {
	s.T.Helper()
	return s.startDeploy(args...).Wait()
}

// claimOn returns the UID of a release's claim, or nothing if that is gone or going.
func (s *estate) claimOn(cluster, release string) types.UID {
	s.T.Helper()
	claim, err := s.on[cluster].Kube.CoreV1().PersistentVolumeClaims(s.Namespace).Get(s.T.Context(), release+"-data", metav1.GetOptions{})
	if fault.Absent(err) || err == nil && claim.DeletionTimestamp != nil {
		return ""
	}
	s.Check(err)
	return claim.UID
}

// wantMessages checks what a release runs on eu and us.
func (s *shop) wantMessages(release string, want ...string) {
	s.T.Helper()
	for i, message := range want {
		require.Equal(s.T, message, s.on[clusterNames[i]].Message(release), "%s on %s", release, clusterNames[i])
	}
}

// fail gives every request to a cluster a fault, until it is told to pass them.
func (s *estate) fail(cluster string, fault faultproxy.Fault) {
	s.on[cluster].Proxy.Intercept(func(faultproxy.Request) faultproxy.Fault { return fault })
}
