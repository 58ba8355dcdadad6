package faults_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

func TestAnExecCredentialThatExpiresDuringTheWaitIsRenewed(t *testing.T) {
	t.Parallel()
	const version = "client.authentication.k8s.io/v1"
	e := harness.New(t)
	e.Kubectl("create", "rolebinding", "deployers", "--clusterrole", "cluster-admin", "--group", "system:serviceaccounts:"+e.Namespace)
	issue := func(account string) {
		e.Kubectl("create", "serviceaccount", account)
		token, err := e.Cluster.ServiceAccountToken(t.Context(), e.Namespace, account)
		e.Check(err)
		e.Write("credential.json", fmt.Sprintf(`{"apiVersion": %q, "kind": "ExecCredential", "status": {"token": %q}}`, version, token))
	}
	issue("first")
	kubeconfig, err := e.Cluster.KubeconfigWith(e.Proxy.URL(), "test", &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
		APIVersion: version, Command: "cat", Args: []string{filepath.Join(e.Dir, "credential.json")}, InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
	}})
	e.Check(err)
	e.Stack("releases: [{name: web, chart: ./app, onInstallFailure: uninstall, values: [{outcome: hold}]}]")
	deploy := e.With("KUBECONFIG=" + kubeconfig).Start("deploy")
	deploy.Await("waiting for Deployment")

	issue("second")
	e.Kubectl("delete", "serviceaccount", "first")
	e.Eventually("the apiserver refuses the first token", func() bool {
		return countRequests(e, func(r faultproxy.Request) bool { return r.Code == http.StatusUnauthorized }) > 0
	})
	e.Finish("app=web", true)
	deploy.Wait().Exits(0)
	e.WantHistory("web", "1:deployed")
}
