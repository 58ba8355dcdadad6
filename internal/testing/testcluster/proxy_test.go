package testcluster_test

import (
	"errors"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/helmflow/helmflow/internal/testing/testcluster"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

func newProxy(t *testing.T, user *testcluster.User) *testcluster.Proxy {
	t.Helper()
	proxy, err := cluster.NewProxy(user)
	check(t, err)
	t.Cleanup(func() { check(t, proxy.Close()) })
	return proxy
}

func isBrokenConnection(err error) bool {
	var transport *url.Error
	return errors.As(err, &transport)
}

func TestAFaultStrikesBeforeOrAfterTheCommit(t *testing.T) {
	t.Parallel()
	succeeds := func(err error) bool { return err == nil }
	says := func(text string) func(error) bool {
		return func(err error) bool { return err != nil && err.Error() == text }
	}
	_, namespace := newNamespace(t)
	for name, test := range map[string]struct {
		fault    faultproxy.Fault
		expected func(error) bool
		writes   int
	}{
		"pass":        {faultproxy.Pass(), succeeds, 1},
		"leader":      {faultproxy.LeaderChanged(), says("etcdserver: leader changed"), 0},
		"late":        {faultproxy.RequestTimedOut().Committed(), says("etcdserver: request timed out"), 1},
		"throttled":   {faultproxy.TooManyRequests(0), succeeds, 1}, // client-go obeys Retry-After
		"unavailable": {faultproxy.Unavailable(), apierrors.IsServiceUnavailable, 0},
		"reset":       {faultproxy.ConnectionReset(), isBrokenConnection, 0},
		"lost":        {faultproxy.LoseReply(), isBrokenConnection, 1},
	} {
		t.Run(name, func(t *testing.T) {
			user, err := cluster.NewUser(name)
			check(t, err)
			proxy := newProxy(t, user)
			proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
				if r.Seq > 1 {
					return faultproxy.Pass()
				}
				return test.fault
			})
			if err := createConfigMap(t, connect(t, proxy.Kubeconfig), namespace, name); !test.expected(err) {
				t.Errorf("unexpected result: %v", err)
			}
			if got := cluster.Audit(testcluster.AuditFilter{User: user.Name, Wrote: true}); len(got) != test.writes {
				t.Errorf("writes = %v, want %d", got, test.writes)
			}
			r := proxy.Requests()[0]
			if r.Verb != "create" || r.Resource != "configmaps" || r.Namespace != namespace || r.Name != name || r.Faulted == (name == "pass") {
				t.Errorf("logged %+v", r)
			}
		})
	}
}

func TestACallbackRunsOnItsSideOfTheCommit(t *testing.T) {
	t.Parallel()
	for want, fault := range []func(func()) faultproxy.Fault{faultproxy.BeforeCommit, faultproxy.AfterCommit} {
		_, namespace := newNamespace(t)
		proxy := newProxy(t, nil)
		writes := make(chan int, 1)
		proxy.Intercept(func(faultproxy.Request) faultproxy.Fault {
			return fault(func() {
				writes <- len(cluster.Audit(testcluster.AuditFilter{Namespace: namespace, Resource: "configmaps"}))
			})
		})
		if err := createConfigMap(t, connect(t, proxy.Kubeconfig), namespace, "a"); !isBrokenConnection(err) {
			t.Fatalf("error = %v, want a broken connection", err)
		}
		if got := <-writes; got != want {
			t.Errorf("the callback saw %d writes, want %d", got, want)
		}
	}
}

func TestWatchesStreamAndAreCountedApartFromRequests(t *testing.T) {
	t.Parallel()
	_, namespace := newNamespace(t)
	proxy := newProxy(t, nil)
	proxy.SetLatency(time.Millisecond)
	client := connect(t, proxy.Kubeconfig)
	watch, err := client.CoreV1().ConfigMaps(namespace).Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0", TimeoutSeconds: new(int64(30))})
	check(t, err)

	var arrived, done sync.WaitGroup
	arrived.Add(2)
	proxy.Intercept(func(faultproxy.Request) faultproxy.Fault {
		arrived.Done()
		arrived.Wait()
		return faultproxy.Pass()
	})
	for _, name := range []string{"a", "b"} {
		done.Go(func() {
			if err := createConfigMap(t, client, namespace, name); err != nil {
				t.Error(err)
			}
		})
	}
	done.Wait()
	if event := <-watch.ResultChan(); event.Type != "ADDED" {
		t.Errorf("event = %v", event)
	}
	if watches, peak := proxy.OpenWatches(), proxy.PeakInFlight(); watches != 1 || peak != 2 {
		t.Errorf("%d watches and a peak of %d, want 1 and 2", watches, peak)
	}
	watch.Stop()
	eventually(t, "the watch is closed", func() bool { return proxy.OpenWatches() == 0 })
}

func TestAServiceAccountKeepsItsIdentityThroughTheProxy(t *testing.T) {
	t.Parallel()
	_, namespace := newNamespace(t)
	token, err := cluster.ServiceAccountToken(t.Context(), namespace, "default")
	check(t, err)
	direct, err := cluster.KubeconfigFor(token, "limited")
	check(t, err)
	proxied, err := cluster.KubeconfigWith(newProxy(t, nil).URL(), "limited", &clientcmdapi.AuthInfo{Token: token})
	check(t, err)
	for _, kubeconfig := range []string{direct, proxied} {
		err := createConfigMap(t, connect(t, kubeconfig), namespace, "a")
		if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "system:serviceaccount:"+namespace+":default") {
			t.Errorf("error = %v, want RBAC to refuse the service account", err)
		}
	}
}
