package kube

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

// auditID is a header that the apiserver puts on every answer. A gateway may strip it.
const auditID = "Audit-Id"

// maxRefusal is more than the apiserver's longest Status, which may quote a whole object.
const maxRefusal = 8 << 20

// shortPause is the longest Retry-After, in seconds, that is left to the client.
const shortPause = 1

// viaService matches a request that the apiserver passes on to a Service, whose answer can be anything.
var viaService = regexp.MustCompile(`/api/v1/namespaces/[^/]+/services/[^/]+/proxy/`)

// road lets only the apiserver's own answers through. Whatever a proxy or a gateway says in its
// place becomes an error that is no fault of the release's, and that nobody can take for "not found".
type road struct {
	base http.RoundTripper
	// prefix is the path of the server's own URL.
	prefix string
	// signed says that answers have come with an audit ID, and worked that the credentials have been accepted.
	signed, worked atomic.Bool
}

func (r *road) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := r.base.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	resp.Body = roadBody{resp.Body}
	if viaService.MatchString(req.URL.Path) {
		return resp, nil
	}
	if err := longPause(resp); err != nil {
		_ = resp.Body.Close() // It is of no use.
		return nil, err
	}
	own, err := r.fromAPIServer(req, resp)
	if !own {
		_ = resp.Body.Close() // It is of no use.
		return nil, cmp.Or(err, inItsPlace(resp))
	}
	if resp.StatusCode < http.StatusMultipleChoices && !plainPath(req.URL.Path) {
		r.worked.Store(true)
	}
	return resp, nil
}

// plainPath reports whether the apiserver's answer there is no object.
func plainPath(urlPath string) bool {
	return slices.Contains([]string{"version", "readyz", "log"}, path.Base(urlPath))
}

func (r *road) fromAPIServer(req *http.Request, resp *http.Response) (bool, error) {
	media, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	signed, code := resp.Header.Get(auditID) != "", resp.StatusCode
	if signed {
		r.signed.Store(true)
	}
	switch succeeded := code < http.StatusMultipleChoices; {
	case code == http.StatusTemporaryRedirect, code == http.StatusPermanentRedirect:
		return true, nil // The client follows these, and the next answer is judged.
	case code == http.StatusTooManyRequests:
		return true, nil // Whoever says it, the client knows what to do.
	case media == "text/html":
		return false, nil
	case media == runtime.ContentTypeProtobuf, succeeded && (signed || plainPath(req.URL.Path) || isWatch(req)):
		return true, nil
	}
	reader := io.Reader(resp.Body)
	if code >= http.StatusMultipleChoices {
		reader = io.LimitReader(reader, maxRefusal)
	}
	data, err := io.ReadAll(reader)
	if err != nil {
		return false, err
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{bytes.NewReader(data), resp.Body}
	var object metav1.TypeMeta
	if json.Unmarshal(data, &object) == nil && (object.Kind == "Status" || object.Kind != "" && code < http.StatusMultipleChoices) {
		return true, nil
	}
	// The apiserver has no Status for an API that it does not serve, and a gateway written in Go uses the same words.
	return code == http.StatusNotFound && (signed || !r.signed.Load() && strings.TrimSpace(string(data)) == "404 page not found" && r.leadsThrough(req)), nil
}

// leadsThrough reports whether the request's road reaches the apiserver, by asking for what every one serves.
func (r *road) leadsThrough(req *http.Request) bool {
	target := *req.URL
	target.Path, target.RawPath, target.RawQuery = path.Join("/", r.prefix, "api"), "", ""
	probe, err := http.NewRequestWithContext(req.Context(), http.MethodGet, target.String(), nil)
	if err != nil {
		return false
	}
	resp, err := r.base.RoundTrip(probe)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

// longPause is the error for an answer that asks for one. The client would sleep through it in silence, ten times over.
func longPause(resp *http.Response) error {
	seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After")) // The client heeds no other form.
	if seconds <= shortPause || resp.StatusCode != http.StatusTooManyRequests && resp.StatusCode < http.StatusInternalServerError {
		return nil
	}
	return fault.Mark(redact.Errorf("the cluster has answered %d %s, and asks for a pause of %d s", resp.StatusCode, http.StatusText(resp.StatusCode), seconds),
		fault.Treatment{Class: fault.ClassTransient, Cause: fault.CauseThrottled, RetryAfter: fault.Pause(seconds)})
}

// inItsPlace leaves the answer's body out, which may echo credentials.
func inItsPlace(resp *http.Response) error {
	const format = "a proxy or gateway has answered %d %s in the apiserver's place"
	switch code := resp.StatusCode; {
	case code >= http.StatusInternalServerError && resp.Header.Get(auditID) != "":
		return fault.Transientf(fault.CauseAPIServer, "the apiserver has answered %d %s", code, http.StatusText(code))
	case code >= http.StatusInternalServerError, code == http.StatusRequestTimeout:
		return fault.Transientf(fault.CauseGateway, format, code, http.StatusText(code))
	}
	return fault.Barredf(fault.CauseGateway, format+"; check the cluster's address, and your login there", resp.StatusCode, http.StatusText(resp.StatusCode))
}

// unlessInCircles follows as many redirects as net/http does.
func unlessInCircles(_ *http.Request, via []*http.Request) error {
	if len(via) < 10 {
		return nil
	}
	return fault.Barredf(fault.CauseGateway, "a proxy or gateway redirects in circles; check the cluster's address, and your login there")
}

// roadBody makes an answer that breaks off the road's fault, whatever the error is.
type roadBody struct{ io.ReadCloser }

func (b roadBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = onTheWire(err)
	}
	return n, err
}

// onTheWire classifies an error of the connection itself. It leaves those alone that are
// known to be transient, as the client tells by their types which it may repeat at once.
func onTheWire(err error) error {
	alert, _ := errors.AsType[*net.OpError](err)
	switch text := err.Error(); {
	case alert != nil && alert.Op == "remote error" && strings.Contains(text, "certificate"):
		return fault.Barredf(fault.CauseCertificate, "%w", err)
	case strings.Contains(text, "invalid header field value"):
		return fault.Barredf(fault.CauseCredentials, "the kubeconfig's token holds a line break or another control character")
	case strings.Contains(text, "does not look like a TLS handshake"):
		return fault.Barredf(fault.CauseGateway, "%w", err)
	case fault.Classify(err).Class == fault.ClassTransient:
		return err
	// Of a refused CONNECT, net/http keeps only the words after the status code.
	case text == http.StatusText(http.StatusForbidden), text == http.StatusText(http.StatusProxyAuthRequired):
		return fault.Barredf(fault.CauseGateway, "the proxy refuses to connect: %w", err)
	}
	return fault.Transientf(fault.CauseNetwork, "the connection has failed: %w", err)
}

func isWatch(req *http.Request) bool { return req.URL.Query().Get("watch") == "true" }
