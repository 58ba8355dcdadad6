package testcluster

import (
	"crypto/tls"
	"errors"
	"fmt"

	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

// Proxy is a fault proxy in front of the cluster's apiserver. The caller closes it.
type Proxy struct {
	*faultproxy.Proxy
	// Kubeconfig is the path of a kubeconfig that leads the user through the proxy.
	// Its one context is "test".
	Kubeconfig string

	user *User
}

// NewProxy starts a proxy for the user, or for "admin" if user is nil.
// A client that sends a bearer token instead of a certificate keeps its own identity.
func (c *Cluster) NewProxy(user *User) (*Proxy, error) {
	if user == nil {
		user = c.admin
	}
	server, err := c.ServingCertificate()
	if err != nil {
		return nil, fmt.Errorf("start proxy: %w", err)
	}
	client, err := tls.X509KeyPair(user.pair.certificate, user.pair.key)
	if err != nil {
		return nil, fmt.Errorf("start proxy: %w", err)
	}
	proxy, err := faultproxy.Start(faultproxy.Config{
		Upstream: loopback(c.apiPort), Authority: c.authority.pool(), Server: server, Client: client,
	})
	if err != nil {
		return nil, fmt.Errorf("start proxy: %w", err)
	}
	kubeconfig, err := c.KubeconfigWith(proxy.URL(), contextName, user.AuthInfo())
	if err != nil {
		return nil, errors.Join(err, proxy.Close())
	}
	return &Proxy{Proxy: proxy, Kubeconfig: kubeconfig, user: user}, nil
}

// RESTConfig returns a new configuration that leads the user through the proxy.
func (p *Proxy) RESTConfig() *rest.Config {
	config := p.user.RESTConfig()
	config.Host = p.URL()
	return config
}
