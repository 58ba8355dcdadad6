package testcluster

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const contextName = "test"

// User is an administrator of the cluster, known by a client certificate.
type User struct {
	// Name is the user's name in the audit log.
	Name string
	// Kubeconfig is the path of the user's kubeconfig, with one context, "test".
	Kubeconfig string

	cluster *Cluster
	pair    keyPair
}

// NewUser returns an administrator whose name is the given one plus a unique suffix,
// so that a test can find its own requests in the audit log. It makes no request.
func (c *Cluster) NewUser(name string) (*User, error) {
	return c.newUser(fmt.Sprintf("%s-%d", name, c.files.Add(1)), c.newKubeconfigPath())
}

func (c *Cluster) newUser(name, kubeconfig string) (*User, error) {
	pair, err := c.authority.issueAdmin(name)
	if err != nil {
		return nil, fmt.Errorf("issue a certificate for %s: %w", name, err)
	}
	user := &User{Name: name, Kubeconfig: kubeconfig, cluster: c, pair: pair}
	return user, c.writeKubeconfig(kubeconfig, c.URL(), contextName, user.AuthInfo())
}

// RESTConfig returns a new configuration for the user, with no client-side rate limit.
func (u *User) RESTConfig() *rest.Config {
	return &rest.Config{
		Host: u.cluster.URL(),
		QPS:  -1,
		TLSClientConfig: rest.TLSClientConfig{
			CAData:   u.cluster.CABundle(),
			CertData: u.pair.certificate,
			KeyData:  u.pair.key,
		},
	}
}

// AuthInfo returns the user's credentials, for KubeconfigWith.
func (u *User) AuthInfo() *clientcmdapi.AuthInfo {
	return &clientcmdapi.AuthInfo{ClientCertificateData: u.pair.certificate, ClientKeyData: u.pair.key}
}

// ServiceAccountToken returns a token, good for a day, of a service account that exists.
func (c *Cluster) ServiceAccountToken(ctx context.Context, namespace, name string) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 60 * 60))}}
	reply, err := c.client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("create a token for %s/%s: %w", namespace, name, err)
	}
	return reply.Status.Token, nil
}

// KubeconfigFor writes a kubeconfig that uses a bearer token, and returns its path.
func (c *Cluster) KubeconfigFor(token, contextName string) (string, error) {
	return c.KubeconfigWith(c.URL(), contextName, &clientcmdapi.AuthInfo{Token: token})
}

// KubeconfigWith writes a kubeconfig for the URL of the cluster or of a Proxy, and returns its path.
// Every entry is named after the context, so that several files can be merged in KUBECONFIG.
func (c *Cluster) KubeconfigWith(url, contextName string, credentials *clientcmdapi.AuthInfo) (string, error) {
	path := c.newKubeconfigPath()
	return path, c.writeKubeconfig(path, url, contextName, credentials)
}

func (c *Cluster) newKubeconfigPath() string {
	return c.path(fmt.Sprintf("%d.kubeconfig", c.files.Add(1)))
}

func (c *Cluster) writeKubeconfig(path, url, name string, credentials *clientcmdapi.AuthInfo) error {
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: url, CertificateAuthorityData: c.CABundle()}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: credentials},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}
