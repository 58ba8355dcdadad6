package shared

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
	"github.com/helmflow/helmflow/internal/testing/testtemporal"
)

func TestTLSNeedsTheServersAuthority(t *testing.T) {
	t.Parallel()
	e := newTeamOn(t, ownServer(t, testtemporal.Options{Security: testtemporal.TLS}))
	e.worker()
	e.job.Must("upgrade", "--install", "web", "./app")
	e.WantHistory("web", "1:deployed")
	e.job.With("TEMPORAL_TLS_SERVER_CA_CERT_PATH="+temporal.CAFile()).Run("runs").Exits(4).Says(e.server.Address, "unknown authority")
	e.job.With("TEMPORAL_TLS=false").Run("runs").Exits(4).Says(e.server.Address)
}

func TestMutualTLSFromAProfileNeedsTheClientsCertificate(t *testing.T) {
	t.Parallel()
	e := newTeamOn(t, ownServer(t, testtemporal.Options{Security: testtemporal.MutualTLS}))
	e.worker()
	certificate, key := e.server.ClientFiles()
	e.Write("temporal.toml", fmt.Sprintf(`
[profile.team]
address = %[1]q
tls = {server_ca_cert_path = %[2]q, client_cert_path = %[3]q, client_key_path = %[4]q}
[profile.anonymous]
address = %[1]q
tls = {server_ca_cert_path = %[2]q}
`, e.server.Address, e.server.CAFile(), certificate, key))
	job := e.With("KUBECONFIG=", "TEMPORAL_CONFIG_FILE="+filepath.Join(e.Dir, "temporal.toml"), "HELMFLOW_WORKER_TIMEOUT=3m")

	job.Must("upgrade", "--install", "web", "./app", "--profile", "team", "--cluster", e.Namespace)
	e.WantHistory("web", "1:deployed")
	job.With("TEMPORAL_PROFILE=anonymous").Run("runs").Exits(4).Says(e.server.Address)
	job.Run("runs", "--profile", "absent").Exits(2).Says("absent")
}

func TestAnAPIKeyIsSentAsABearerTokenAndNeverShown(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	e.Check(err)
	headers := make(chan string, 100)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		headers <- strings.Join(metadata.ValueFromIncomingContext(stream.Context(), "authorization"), ",")
		return status.Error(codes.Unauthenticated, "the key has expired")
	}))
	go func() { _ = server.Serve(listener) }() // It ends with Stop.
	defer server.Stop()
	job := e.job.With("TEMPORAL_ADDRESS="+listener.Addr().String(), "TEMPORAL_API_KEY=key"+marker, "TEMPORAL_TLS=false")

	job.Run("runs").Exits(4).Says("the key has expired").NeverSays(marker)
	worker := job.With("KUBECONFIG="+e.Proxy.Kubeconfig).Start("worker", "--listen=", "--log-level=debug")
	worker.Await("waiting for Temporal.*the key has expired")
	worker.Kill()
	worker.Wait().NeverSays(marker)
	if len(headers) < 2 {
		t.Fatalf("%d requests", len(headers))
	}
	for len(headers) > 0 {
		if got := <-headers; got != "Bearer key"+marker {
			t.Errorf("authorization is %q", got)
		}
	}
}

func TestAMissingWorkerIsSaidWithTheWayToStartOne(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	e.dag()
	e.Shared(e.server).Run("deploy", "--cluster", e.Namespace).Exits(4).Says("no worker serves", "helmflow worker --cluster "+e.Namespace).NeverSays("Run ")
}

func TestWorkersThatDieDuringAnUploadAreSaidToBeMissing(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	w := e.worker()
	e.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
		if strings.Contains(r.Name, "-chunk-") {
			return faultproxy.BeforeCommit(w.Kill)
		}
		return faultproxy.Pass()
	})
	e.job.Run("upgrade", "--install", "web", "./app").Exits(4).Says("no worker serves")
}

func TestSettingsThatCannotWorkAreRefused(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	worker := e.job.With("KUBECONFIG="+e.Proxy.Kubeconfig, "HELMFLOW_LISTEN=127.0.0.1:0")
	e.job.Run("upgrade", "--install", "web", "./app", "--post-renderer", "cat").Exits(2).Says("--post-renderer is refused in shared mode")
	e.job.Run("upgrade", "--install", "web", "./app", "--kube-context", "test").Exits(2).Says("shared mode")
	e.job.With("TEMPORAL_NAMESPACE=absent").Run("upgrade", "--install", "web", "./app").Exits(2).Says("absent", "TEMPORAL_NAMESPACE")
	e.Run("worker", "--cluster", "a").Exits(2).Says("TEMPORAL_ADDRESS")
	worker.Run("worker", "--cluster", "a/b").Exits(2).Says("not a cluster name")
	worker.Run("worker", "--allowed-namespaces", "").Exits(2).Says("--allowed-namespaces")
	worker.Run("worker", "--allowed-namespaces", "a b").Exits(2).Says(`"a b"`)
	worker.Run("worker", "--lease-duration", "1s").Exits(2).Says("at least 2s")
	worker.Run("worker", "--bundle-ttl", "1ms").Exits(2).Says("at least")
}
