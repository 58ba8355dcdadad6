package faultproxy

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"time"
)

// commitLimit bounds a request that no longer ends with its client.
const commitLimit = time.Minute

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	request, err := describe(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	latency, decide := p.begin(&request)
	defer p.end(request)

	select {
	case <-time.After(latency):
	case <-r.Context().Done():
		return
	}
	if decide != nil {
		if fault := decide(request); fault.active {
			p.strike(w, r, request, fault)
			return
		}
	}
	p.forward(w, r, request)
}

func (p *Proxy) forward(w http.ResponseWriter, r *http.Request, request Request) {
	proxy := httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { p.redirect(r.Out) },
		Transport: p.transportFor(r),
		ErrorLog:  quiet,
		ModifyResponse: func(response *http.Response) error {
			p.update(request, func(logged *Request) { logged.Code = response.StatusCode })
			return nil
		},
		// A dead apiserver sends no 502. A client that gave one request up keeps its connection.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) {
			if r.Context().Err() == nil {
				reset(r)
			}
		},
	}
	proxy.ServeHTTP(w, r)
}

func (p *Proxy) strike(w http.ResponseWriter, r *http.Request, request Request, fault Fault) {
	p.update(request, func(logged *Request) { logged.Faulted = true })
	if fault.commit {
		p.commit(r, request)
	}
	if fault.callback != nil {
		fault.callback()
	}
	if page := fault.page; page != nil {
		w.Header().Set("Content-Type", page.media)
		w.WriteHeader(page.code)
		_, _ = io.WriteString(w, page.body) // fails only if the client has gone
		return
	}
	if fault.status == nil {
		reset(r)
		return
	}
	writeStatus(w, fault.status)
}

// commit sends the request and discards the reply.
func (p *Proxy) commit(r *http.Request, request Request) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), commitLimit)
	defer cancel()
	out := r.Clone(ctx)
	p.redirect(out)
	response, err := p.transportFor(r).RoundTrip(out)
	if err != nil {
		return // the log shows it, as a request without a code
	}
	defer func() { _ = response.Body.Close() }()
	if r.Method != http.MethodGet {
		// The end of the reply means that the write is in the audit log. A read may never end.
		_, _ = io.Copy(io.Discard, response.Body)
	}
	p.update(request, func(logged *Request) { logged.Code = response.StatusCode })
}

func (p *Proxy) redirect(out *http.Request) {
	out.URL.Scheme, out.URL.Host = "https", p.upstream
	out.Host, out.RequestURI = "", ""
}

func (p *Proxy) transportFor(r *http.Request) http.RoundTripper {
	if len(r.TLS.VerifiedChains) > 0 {
		return p.withCertificate
	}
	return p.passThrough
}

// reset closes the request's connection with a TCP reset and no TLS farewell.
func reset(r *http.Request) {
	connection := r.Context().Value(connectionKey{}).(*tls.Conn).NetConn().(*net.TCPConn)
	_ = connection.SetLinger(0) // both fail only if it is closed already
	_ = connection.Close()
}

// begin numbers, logs and counts the request, and returns the settings that apply to it.
func (p *Proxy) begin(request *Request) (time.Duration, func(Request) Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	request.Seq = len(p.requests) + 1
	p.requests = append(p.requests, *request)
	*p.counter(*request)++
	p.peakInFlight = max(p.peakInFlight, p.inFlight)
	return p.latency, p.intercept
}

func (p *Proxy) end(request Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	*p.counter(request)--
}

func (p *Proxy) counter(request Request) *int {
	if request.Verb == "watch" {
		return &p.watches
	}
	return &p.inFlight
}

func (p *Proxy) update(request Request, change func(*Request)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.requests[request.Seq-1])
}
