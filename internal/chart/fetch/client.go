package fetch

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

const (
	connectTimeout  = 10 * time.Second
	headerTimeout   = time.Minute
	downloadTimeout = 5 * time.Minute
	maxRedirects    = 10
)

// client talks to one source with one set of credentials.
type client struct {
	http   *http.Client
	access api.Access
	// origin is the scheme, host and port that the credentials belong to.
	origin *url.URL
	// key keeps what these credentials may see from those who lack them.
	key string
}

func (f *Fetcher) connect(ctx context.Context, source pack.Source, request Request) (*client, error) {
	access, err := withSecret(ctx, source.Repository.Access, source.URL, request)
	if err != nil {
		return nil, err
	}
	c := &client{access: access, origin: &url.URL{Scheme: source.URL.Scheme, Host: source.URL.Host}}
	c.key = pack.Digest(fmt.Appendf(nil, "%#v", access))
	if c.origin.Scheme == "oci" {
		if c.origin.Scheme = "https"; access.PlainHTTP {
			c.origin.Scheme = "http"
		}
	}
	own, ownErr := f.transport(access)
	access.Cert, access.Key = nil, nil
	anonymous, err := f.transport(access)
	if err := cmp.Or(ownErr, err); err != nil {
		return nil, permanent(err)
	}
	c.http = &http.Client{Transport: router{c, own, anonymous}, CheckRedirect: checkRedirect, Timeout: downloadTimeout}
	return c, nil
}

// transport returns the connection pool for the TLS settings of access.
func (f *Fetcher) transport(access api.Access) (*http.Transport, error) {
	key := pack.Digest(fmt.Appendf(nil, "%q %q %q %t", access.CA, access.Cert, access.Key, access.InsecureSkipTLSVerify))
	if transport := f.transports.Get(key); transport != nil {
		return transport.Value(), nil
	}
	config, err := tlsConfig(access)
	if err != nil {
		return nil, err
	}
	first, _ := f.transports.GetOrSet(key, &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:       config,
		TLSHandshakeTimeout:   connectTimeout,
		ResponseHeaderTimeout: headerTimeout,
		IdleConnTimeout:       30 * time.Second,
		MaxIdleConnsPerHost:   8,
	})
	return first.Value(), nil
}

func tlsConfig(access api.Access) (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: access.InsecureSkipTLSVerify} //nolint:gosec // The user's choice.
	if len(access.CA) > 0 {
		// The system's roots stay, for a private registry often redirects to public storage.
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		if !roots.AppendCertsFromPEM(access.CA) {
			return nil, redact.Errorf("the repository's CA holds no PEM certificate")
		}
		config.RootCAs = roots
	}
	if len(access.Cert)+len(access.Key) > 0 {
		pair, err := tls.X509KeyPair(access.Cert, access.Key)
		if err != nil {
			return nil, redact.Errorf("the repository's client certificate and key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// router shows the client certificate only where credentials may go. It also
// turns an outage's status into an error, since oras would drop Retry-After.
type router struct {
	client         *client
	own, anonymous *http.Transport
}

func (r router) RoundTrip(request *http.Request) (*http.Response, error) {
	first := request
	for first.Response != nil {
		first = first.Response.Request
	}
	transport := r.anonymous
	if r.client.trusts(first.URL) && pack.SameOrigin(first.URL, request.URL) {
		transport = r.own
	}
	request = request.Clone(request.Context())
	request.Header.Set("User-Agent", "helmflow")
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if isOutage(response.StatusCode) {
		_ = response.Body.Close()
		return nil, newStatusError(response)
	}
	response.Body = &paced{ReadCloser: response.Body}
	return response, nil
}

func (c *client) trusts(target *url.URL) bool {
	return c.access.PassCredentials || pack.SameOrigin(c.origin, target)
}

var errRedirect = redact.Errorf("a redirect is refused")

// checkRedirect is stricter than net/http, which hands credentials on to
// subdomains, to other ports and to plain HTTP.
func checkRedirect(request *http.Request, via []*http.Request) error {
	if len(via) >= maxRedirects {
		return redact.Errorf("%w: there are more than %d", errRedirect, maxRedirects)
	}
	request.Header.Del("Referer") // It holds the query.
	for _, earlier := range via {
		if pack.SameOrigin(earlier.URL, request.URL) {
			continue
		}
		if request.Method == http.MethodPost {
			return redact.Errorf("%w: it would send a token to another host", errRedirect)
		}
		request.Header.Del("Authorization")
	}
	return nil
}

// encoding says whether a download may be compressed in transit. Some servers
// label an archive itself as gzip-encoded, and it must not be unpacked.
type encoding bool

const (
	compressed encoding = true
	asStored   encoding = false
)

func (c *client) get(ctx context.Context, target *url.URL, limit int64, transit encoding) ([]byte, error) {
	body, err := c.open(ctx, target, limit, transit)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	return readAtMost(body, limit, display(target))
}

func (c *client) open(ctx context.Context, target *url.URL, limit int64, transit encoding) (io.ReadCloser, error) {
	where := display(target)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, fault.Permanentf("%s is not a valid URL", where)
	}
	if transit == asStored {
		request.Header.Set("Accept-Encoding", "identity")
		request.Header.Set("Accept", "application/gzip,application/octet-stream") // GitHub's API otherwise describes the asset.
	}
	switch {
	case !c.trusts(target):
	case c.access.Token != "":
		request.Header.Set("Authorization", "Bearer "+c.access.Token)
	case c.access.Username != "":
		request.SetBasicAuth(c.access.Username, c.access.Password)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, judge(where, err)
	}
	switch {
	case response.StatusCode != http.StatusOK:
		err = judge(where, newStatusError(response))
	case response.ContentLength > limit:
		err = tooLarge(where, limit)
	default:
		return response.Body, nil
	}
	_ = response.Body.Close()
	return nil, err
}

func readAtMost(body io.Reader, limit int64, where string) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(body, limit+1))
	if err != nil {
		return nil, outage(where, err)
	}
	if int64(len(data)) > limit {
		return nil, tooLarge(where, limit)
	}
	return data, nil
}

// Reach returns the transport and the whole credentials for another server that is reached as a repository is.
func (f *Fetcher) Reach(ctx context.Context, access api.Access, host string, request Request) (http.RoundTripper, api.Access, error) {
	access, err := withSecret(ctx, access, &url.URL{Scheme: "https", Host: host}, request)
	if err != nil {
		return nil, access, err
	}
	transport, err := f.transport(access)
	return transport, access, err
}
