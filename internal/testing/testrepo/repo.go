// Package testrepo serves charts to tests on loopback, from an HTTP chart
// repository or an OCI registry.
package testrepo

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/helmflow/helmflow/api"
)

// Options say what a server demands. The zero value is open plain HTTP.
type Options struct {
	// Username and Password demand basic authentication.
	Username, Password string
	// Token demands that bearer token. A registry that also has a Username hands
	// it out from a token service in exchange for the password.
	Token string
	// TLS serves a certificate that only Repo.Access trusts.
	TLS bool
	// ClientCert demands a client certificate, and implies TLS.
	ClientCert bool
}

// Repo is a running server. It stops when the test ends.
type Repo struct {
	// URL is http(s)://HOST/charts or oci://HOST/charts.
	URL string
	// Host is the address with its port.
	Host string
	// Access reaches the server.
	Access api.Access

	t       testing.TB
	options Options
	store   store

	mu        sync.Mutex
	intercept http.HandlerFunc
	paths     []string
}

// store is what differs between a repository and a registry.
type store interface {
	http.Handler
	add(chart *Chart, provenance []byte) error
}

// HTTP starts an empty chart repository.
func HTTP(t testing.TB, options Options) *Repo {
	t.Helper()
	return start(t, options, newIndexStore())
}

// OCI starts an empty registry.
func OCI(t testing.TB, options Options) *Repo {
	t.Helper()
	r := start(t, options, newRegistryStore())
	r.Access.PlainHTTP = strings.HasPrefix(r.URL, "http://")
	r.URL = "oci://" + r.Host + "/charts"
	if options.Username != "" {
		r.Access.Token = ""
	}
	return r
}

func start(t testing.TB, options Options, s store) *Repo {
	t.Helper()
	r := &Repo{t: t, options: options, store: s}
	r.Access = api.Access{Username: options.Username, Password: options.Password, Token: options.Token}
	server := httptest.NewUnstartedServer(http.HandlerFunc(r.serve))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	if options.TLS || options.ClientCert {
		id := newIdentity(t)
		r.Access.CA = id.cert
		server.TLS = &tls.Config{Certificates: []tls.Certificate{id.pair}}
		if options.ClientCert {
			client := newIdentity(t)
			r.Access.Cert, r.Access.Key = client.cert, client.key
			server.TLS.ClientAuth, server.TLS.ClientCAs = tls.RequireAndVerifyClientCert, client.pool
		}
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	r.URL, r.Host = server.URL+"/charts", server.Listener.Addr().String()
	return r
}

// Repository returns a stack's entry for the server.
func (r *Repo) Repository(name string) api.Repository {
	return api.Repository{Name: name, URL: r.URL, Access: r.Access}
}

// Down drops every connection until Up. The port stays taken, so that no other
// test can get it meanwhile.
func (r *Repo) Down() {
	r.Intercept(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
}

// Intercept lets handler answer every request until Up.
func (r *Repo) Intercept(handler http.HandlerFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.intercept = handler
}

// Up ends Down and Intercept.
func (r *Repo) Up() { r.Intercept(nil) }

// Requests counts the requests so far whose path contains part.
func (r *Repo) Requests(part string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	count := 0
	for _, path := range r.paths {
		if strings.Contains(path, part) {
			count++
		}
	}
	return count
}

func (r *Repo) serve(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	r.paths = append(r.paths, request.URL.Path)
	intercept := r.intercept
	r.mu.Unlock()

	username, password, _ := request.BasicAuth()
	loggedIn := r.options.Username != "" && username == r.options.Username && password == r.options.Password
	switch {
	case intercept != nil:
		intercept(w, request)
	case request.URL.Path == "/token" && loggedIn:
		_, _ = io.WriteString(w, `{"token":"`+r.options.Token+`"}`)
	case r.options.Token != "" && request.Header.Get("Authorization") != "Bearer "+r.options.Token:
		realm := "http://" + request.Host + "/token"
		if request.TLS != nil {
			realm = "https://" + request.Host + "/token"
		}
		w.Header().Set("WWW-Authenticate", `Bearer realm="`+realm+`",service="charts"`)
		w.WriteHeader(http.StatusUnauthorized)
	case r.options.Token == "" && r.options.Username != "" && !loggedIn:
		w.Header().Set("WWW-Authenticate", `Basic realm="charts"`)
		w.WriteHeader(http.StatusUnauthorized)
	default:
		r.store.ServeHTTP(w, request)
	}
}
