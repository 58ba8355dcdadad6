package objects_test

import (
	"crypto/rand"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func TestAChartMayHoldTheNamespaceThatIsCreatedForIt(t *testing.T) {
	l := newLab(t, "createNamespace: true, namespace: NS-new")
	l.holds(namespace("NS-new, labels: {team: a}"), plain).Must("plan").NeverSays("fail")
	l.Must("deploy")
	l.want("namespace/NS-new", ".metadata.labels.team", "a")

	l.fields = "createNamespace: true"
	l.fails(namespace("NS")).Says("invalid ownership metadata")
}

func TestAManifestSavedFromAClusterDeploys(t *testing.T) {
	l := newLab(t)
	l.create(configMap("a", "data: {k: one}"), service("ports: [{port: 80}]"), deployment("", "", ""))
	saved := func() string {
		return l.Kubectl("get", "cm/a", "service/s", "deploy/w", "-o", "yaml", "--show-managed-fields")
	}
	l.Write("k8s/saved.yaml", saved())
	l.Kubectl("delete", "cm/a", "service/s", "deploy/w", "--cascade=foreground")
	l.Stack("releases: [{name: r, manifests: [k8s], transientTimeout: 10s}]")
	l.Must("deploy")
	l.Must("drift", "--exit-code")
	l.Kubectl("patch", "cm/a", "-p", `{"data":{"k":"two"}}`)
	l.Must("deploy", "--redeploy")
	l.want("cm/a", ".data.k", "one")

	stale := "h, resourceVersion: '1', uid: 00000000-0000-0000-0000-000000000000"
	l.Write("k8s/saved.yaml", l.manifest(configMap(annotated(stale, hook("pre-upgrade")), ""), crd(", resourceVersion: '1'", "", "")))
	l.Must("deploy")
}

func TestAKubeconfigMayUseTheOIDCProvider(t *testing.T) {
	l := newLab(t)
	l.limited()
	// The provider sends any token that has not expired, and a service account's is one.
	token, err := l.Cluster.ServiceAccountToken(t.Context(), l.Namespace, "default")
	l.Check(err)
	kubeconfig, err := l.Cluster.KubeconfigWith(l.Cluster.URL(), "test", &clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{
		Name: "oidc", Config: map[string]string{"idp-issuer-url": "https://127.0.0.1:1", "client-id": "helmflow", "id-token": token},
	}})
	l.Check(err)
	l.holds(plain).With("KUBECONFIG=" + kubeconfig).Must("deploy")
	l.WantHistory("r", "1:deployed")
}

func TestAnUpgradeNeedsNoRightToTheChartsNewCRDs(t *testing.T) {
	l := newLab(t).limited()
	l.deploy(plain)
	l.Write("c/crds/widget.yaml", l.manifest(crd("", "", "")))
	l.deploy(plain).Says("crds/ could not be installed", "forbidden")
}

func TestARecordThatIsTooLargeNamesItsLargestFiles(t *testing.T) {
	l := newLab(t).holds(secret("s", `data: {a: {{ .Files.Get "files/model.bin" | b64enc }} }`))
	noise := make([]byte, 500_000)
	_, _ = rand.Read(noise)
	l.Write("c/files/model.bin", string(noise))
	l.Run("validate").Exits(2).Says("too large for its record", "files/model.bin (6")
	l.Run("deploy").Exits(1).Says("files/model.bin (6")
}

func TestARollbackAdvisesNoSettingThatItLacks(t *testing.T) {
	l := newLab(t)
	l.deploy(configMap("c", ""))
	l.deploy()
	l.create(configMap("c", ""))
	l.Run("rollback", l.Namespace+"/r").Exits(1).Says("a rollback adopts nothing").NeverSays("set takeOwnership")
}
