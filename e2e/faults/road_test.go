package faults_test

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

var (
	unauthorized = faultproxy.Reject(apierrors.NewUnauthorized("Unauthorized").Status())
	firewall     = faultproxy.Gateway(http.StatusForbidden, "text/html", "<h1>403 Forbidden</h1>")
)

func TestAWayThatIsBarredInMidRunSetsNoPolicyOff(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Stack("releases: [{name: web, chart: ./app, onInstallFailure: uninstall, values: [{outcome: hold}]}]")
	deploy := e.Start("deploy")
	deploy.Await("waiting for Deployment")
	var since atomic.Pointer[time.Time]
	e.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
		since.CompareAndSwap(nil, new(time.Now()))
		return []faultproxy.Fault{unauthorized, firewall}[r.Seq%2]
	})
	deploy.Await("retrying")
	e.Eventually("it has outlasted a restart's grace", func() bool { return time.Since(*since.Load()) > fault.RestartGrace+5*time.Second })
	e.Proxy.Intercept(nil)
	e.Finish("app=web", true)
	deploy.Wait().Exits(0)
	e.WantHistory("web", "1:deployed")
}

func TestAWayThatStaysBarredInterruptsARunAndRefusesTheNext(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]faultproxy.Fault{"Unauthorized": unauthorized, "in the apiserver's place": firewall} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			e.Stack("releases: [{name: web, chart: ./app, onInstallFailure: uninstall, transientTimeout: 2s, values: [{outcome: hold}]}]")
			var barred atomic.Bool
			e.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
				if r.Verb == "create" && r.Resource == "deployments" || barred.Load() {
					return answer
				}
				return faultproxy.Pass()
			})
			e.Run("deploy").Exits(4).Says(name)
			e.WantHistory("web", "1:pending-install")
			barred.Store(true)
			e.Run("deploy").Exits(1).Says("no access", name)
		})
	}
}

// changed returns the environment with another kubeconfig.
func changed(e *harness.Env, change func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo)) *harness.Env {
	config, err := clientcmd.LoadFromFile(e.Proxy.Kubeconfig)
	e.Check(err)
	context := config.Contexts[config.CurrentContext]
	change(config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo])
	e.Check(clientcmd.WriteToFile(*config, e.Dir+"/kubeconfig"))
	return e.With("KUBECONFIG=" + e.Dir + "/kubeconfig")
}

func TestAProxyThatDoesNotConnectIsWaitedFor(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	var up atomic.Bool
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		server, err := net.Dial("tcp", strings.TrimPrefix(e.Proxy.URL(), "https://"))
		if err != nil {
			return
		}
		defer func() { _ = server.Close() }()
		if !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		client, _, _ := http.NewResponseController(w).Hijack()
		defer func() { _ = client.Close() }()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, server) }()
		_, _ = io.Copy(server, client)
	}))
	t.Cleanup(proxy.Close)
	deploy := changed(e, func(cluster *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) { cluster.ProxyURL = proxy.URL }).Start("upgrade", "--install", "web", "./app")
	deploy.Await("retrying: .*Service Unavailable")
	up.Store(true)
	deploy.Wait().Exits(0)
}

func TestACredentialPluginThatHangsIsNamed(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	deploy := changed(e, func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		// It ends with helmflow, whose pipe it then cannot write to.
		*user = clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "sh", Args: []string{"-c", "while echo; do sleep 1; done"},
		}}
	}).Start("upgrade", "--install", "web", "./app", "--transient-timeout=1s")
	deploy.Wait().Exits(4).Says(`credential plugin "sh" has not answered`)
}

func TestOtherProgramsThatHangAreNamed(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	for _, name := range []string{"sops", "docker-credential-slow"} {
		e.Check(os.WriteFile(filepath.Join(e.Dir, name), []byte("#!/bin/sh\nwhile echo; do sleep 1; done\n"), 0o700))
	}
	e.Write("config.json", `{"credsStore": "slow"}`)
	e.Write("secret.yaml", "sops: {mac: 'ENC[]'}\n")
	e = e.With("PATH="+e.Dir+string(os.PathListSeparator)+os.Getenv("PATH"), "DOCKER_CONFIG="+e.Dir)
	decrypts, logsIn := e.Start("upgrade", "--install", "web", "./app", "-f", "secret.yaml"), e.Start("upgrade", "--install", "web", "oci://127.0.0.1:1/web")
	decrypts.Await("Waiting for sops to decrypt .*secret.yaml")
	logsIn.Await("Waiting for the credential helper that .*config.json names")
}
