// Package kube is the connection to one cluster. All releases share its HTTP
// connections, its discovery and its watches.
package kube

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // A kubeconfig's auth-provider, as Helm and kubectl know it.
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/internal/redact"
)

// Cluster holds the clients of one cluster. It is safe for concurrent use.
type Cluster struct {
	Typed    kubernetes.Interface
	Metadata metadata.Interface

	dynamic   dynamic.Interface
	server    *url.URL
	transport *transport
	road      *road
	apis      apiCache
	views     atomic.Int64

	mu      sync.Mutex
	streams map[scope]*stream
}

// New prepares the clients without sending a request. With allowedNamespaces,
// any request for an object outside them is refused before it is sent.
func New(config *rest.Config, allowedNamespaces []string) (*Cluster, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1 // The transport bounds the requests in flight instead.
	config.UserAgent = "helmflow"
	config.WarningHandler, config.WarningHandlerWithContext = nil, warnings{}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, redact.Errorf("read the cluster's address: %w", err)
	}
	base, err := authenticated(config)
	if err != nil {
		return nil, redact.Errorf("read the cluster's credentials: %w", err)
	}
	c := &Cluster{server: server, streams: map[scope]*stream{}, road: &road{base: base, prefix: server.Path}}
	c.transport = newTransport(c.road, server.Path, allowedNamespaces)
	client := &http.Client{Transport: c.transport, CheckRedirect: unlessInCircles}
	if c.Typed, err = kubernetes.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	if c.Metadata, err = metadata.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	if c.dynamic, err = dynamic.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	if c.apis.client, err = discovery.NewDiscoveryClientForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	return c, nil
}

// Worked reports whether the apiserver has ever accepted this connection's credentials.
func (c *Cluster) Worked() bool { return c.road.worked.Load() }

// Signed reports whether an answer has come through the apiserver, as far as this connection can tell.
func (c *Cluster) Signed(response *http.Response) bool {
	return response.Header.Get(auditID) != "" || !c.road.signed.Load()
}

// Ready asks the apiserver whether it has finished starting.
func (c *Cluster) Ready(ctx context.Context) error {
	return c.apis.client.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
}

// RoundTrip sends a request to the cluster, whatever host it names. It serves
// the lookup function of templates.
func (c *Cluster) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	target := c.server.JoinPath("/", req.URL.EscapedPath())
	target.RawQuery = req.URL.RawQuery
	parsed, err := url.Parse(target.String())
	if err != nil {
		return nil, err
	}
	req.URL, req.Host = parsed, ""
	// The client would take a check's header of that name in place of the account that it is to act as.
	maps.DeleteFunc(req.Header, func(name string, _ []string) bool { return strings.HasPrefix(strings.ToLower(name), "impersonate-") })
	return c.transport.RoundTrip(req)
}
