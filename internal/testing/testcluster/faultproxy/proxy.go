// Package faultproxy stands between a client and an apiserver. It records requests, delays them,
// and fails chosen ones before or after they commit.
package faultproxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Config says where the apiserver is, and who the proxy is to both sides.
type Config struct {
	// Upstream is the apiserver's host and port.
	Upstream string
	// Authority verifies the apiserver and clients' certificates.
	Authority *x509.CertPool
	// Server is presented to clients.
	Server tls.Certificate
	// Client is presented to the apiserver for clients that showed a certificate themselves.
	Client tls.Certificate
}

// Proxy is a running fault proxy. Its methods are safe for concurrent use.
type Proxy struct {
	upstream        string
	address         string
	server          *http.Server
	withCertificate *http.Transport
	passThrough     *http.Transport

	mu           sync.Mutex
	latency      time.Duration
	intercept    func(Request) Fault
	requests     []Request
	watches      int
	inFlight     int
	peakInFlight int
}

type connectionKey struct{}

// quiet discards net/http's complaints about broken connections, which are this proxy's purpose.
var quiet = log.New(io.Discard, "", 0)

// Start serves TLS with HTTP/2 on a free loopback port.
func Start(config Config) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		upstream:        config.Upstream,
		address:         listener.Addr().String(),
		withCertificate: newTransport(config.Authority, config.Client),
		passThrough:     newTransport(config.Authority),
	}
	p.server = &http.Server{
		Handler: http.HandlerFunc(p.serve),
		TLSConfig: &tls.Config{
			Certificates: []tls.Certificate{config.Server},
			ClientAuth:   tls.VerifyClientCertIfGiven,
			ClientCAs:    config.Authority,
		},
		ConnContext: func(ctx context.Context, connection net.Conn) context.Context {
			return context.WithValue(ctx, connectionKey{}, connection)
		},
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          quiet,
	}
	go func() {
		_ = p.server.ServeTLS(listener, "", "") // ends with Close
		_ = listener.Close()
	}()
	return p, nil
}

func newTransport(authority *x509.CertPool, certificates ...tls.Certificate) *http.Transport {
	return &http.Transport{
		TLSClientConfig:    &tls.Config{RootCAs: authority, Certificates: certificates},
		ForceAttemptHTTP2:  true,
		DisableCompression: true,
		IdleConnTimeout:    10 * time.Second,
	}
}

// URL is where clients reach the proxy.
func (p *Proxy) URL() string { return "https://" + p.address }

// Close stops listening and ends every connection.
func (p *Proxy) Close() error {
	err := p.server.Close()
	p.withCertificate.CloseIdleConnections()
	p.passThrough.CloseIdleConnections()
	return err
}

// SetLatency delays each later request by d.
func (p *Proxy) SetLatency(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latency = d
}

// Intercept lets decide choose the fate of each later request; nil passes them all.
// It is called concurrently, and holds its request for as long as it blocks.
func (p *Proxy) Intercept(decide func(Request) Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.intercept = decide
}

// Requests returns every request so far, in order of arrival.
func (p *Proxy) Requests() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

// OpenWatches counts the watches that are open now.
func (p *Proxy) OpenWatches() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.watches
}

// PeakInFlight is the most requests that were ever open at once, not counting watches.
func (p *Proxy) PeakInFlight() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.peakInFlight
}
