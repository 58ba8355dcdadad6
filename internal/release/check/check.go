// Package check samples the checks of a soak. A sample goes into histories, so its text has no query, address, body or credential.
package check

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/expression"
	"github.com/helmflow/helmflow/internal/probe"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// The limits of one sample. docs/rollouts.md states them.
const (
	timeout = 10 * time.Second
	maxBody = 4 << 20
)

// Sampler takes samples for one release, or for the stack whose Host that is.
type Sampler struct{ draft.Source }

// Host returns the release in whose namespace a stack's own checks find their Secret and run their Job, unless they name another.
func Host(stack api.Stack) string {
	for _, release := range stack.Releases {
		if release.State.Present() {
			return release.ID()
		}
	}
	return ""
}

// Sample also has what only a sealed answer may hold.
type Sample struct {
	protocol.Sample
	Detail string
}

func unknown(text string, detail error) Sample {
	sample := Sample{Sample: protocol.Sample{Verdict: protocol.VerdictUnknown, Text: text}}
	if detail != nil {
		sample.Detail = text + ": " + detail.Error()
	}
	return sample
}

func judged(passes bool, text string) Sample {
	if passes {
		return Sample{Sample: protocol.Sample{Verdict: protocol.VerdictPass, Text: text}}
	}
	return Sample{Sample: protocol.Sample{Verdict: protocol.VerdictFail, Text: text}}
}

// Take samples a Prometheus or an HTTP check.
func (s Sampler) Take(ctx context.Context, c api.Check) (sample Sample) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if c.Prometheus != nil {
		sample = s.query(ctx, c)
	} else if status, body, err := s.get(ctx, c, c.HTTP.URL, c.HTTP.Service, func(address *url.URL) *url.URL { return address }); err != nil {
		sample = unreached(err)
	} else {
		sample = judgeResponse(c.Pass, status, body)
	}
	sample.Check = c.Name
	return sample
}

func judgeResponse(expr string, status int, body []byte) Sample {
	text := fmt.Sprint("status ", status)
	const names = `status[^&|]*\b%[1]d\b|\b%[1]d\b[^&|]*status`
	if turnedAway := []int{401, 403, 407, 429}; slices.Contains(turnedAway, status) && !regexp.MustCompile(fmt.Sprintf(names, status)).MatchString(expr) {
		return unknown(text+", so it could not ask", nil)
	}
	pass, err := expression.OverResponse(cmp.Or(expr, "status >= 200 && status < 300"))
	if err != nil {
		return unknown("pass does not compile", err)
	}
	variables := map[string]any{"status": status, "body": strings.ToValidUTF8(string(body), "\ufffd")}
	if decoded := new(any); json.Unmarshal(body, decoded) == nil {
		variables["json"] = *decoded
	}
	holds, err := pass.Holds(variables)
	// An error page has none of the fields that pass asks for, and is a failure all the same.
	if err != nil && status < http.StatusBadRequest {
		return unknown(text+", and pass does not fit the body", err)
	}
	if !holds && status/100 == 2 {
		text += ", but pass is false"
	}
	return judged(holds, text)
}

var (
	errTooLarge    = redact.Errorf("its answer is larger than the limit of %d MiB", maxBody>>20)
	errUnproxied   = redact.Errorf("the apiserver has not passed the request on")
	errCredentials = redact.Errorf("its credentials cannot be read")
)

// get asks a URL or else a Service, at the address that complete makes of it.
// It follows no redirect, so credentials go to one server only.
func (s Sampler) get(ctx context.Context, c api.Check, direct, service string, complete func(*url.URL) *url.URL) (int, []byte, error) {
	address, err := url.Parse(direct)
	if service != "" {
		address, err = probe.ParseService(service)
	}
	if err != nil {
		return 0, nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, complete(address).String(), nil)
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("User-Agent", "helmflow")
	for name, value := range c.Headers {
		if err := probe.CheckHeader(name, value); err != nil {
			return 0, nil, err
		}
		request.Header.Set(name, value)
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	if service != "" {
		return s.throughProxy(request)
	}
	transport, access, err := s.Reach(ctx, c.Access, request.URL.Host)
	if err != nil {
		return 0, nil, redact.Errorf("%w: %w", errCredentials, err)
	}
	if access.Token != "" {
		request.Header.Set("Authorization", "Bearer "+access.Token)
	} else if access.Username != "" {
		request.SetBasicAuth(access.Username, access.Password)
	}
	return read(transport.RoundTrip(request)) //nolint:bodyclose // read closes it.
}

// throughProxy tells the Service's answer from one that the apiserver, or a gateway before it, gives in its place.
func (s Sampler) throughProxy(request *http.Request) (int, []byte, error) {
	response, err := s.Cluster.RoundTrip(request) //nolint:bodyclose // read closes it.
	status, body, err := read(response, err)
	if err != nil || status < http.StatusBadRequest && s.Cluster.Signed(response) {
		return status, body, err
	}
	var refusal metav1.Status
	if json.Unmarshal(body, &refusal) == nil && refusal.Kind == "Status" && refusal.APIVersion == "v1" || !s.Cluster.Signed(response) {
		return 0, nil, redact.Errorf("%w: %s", errUnproxied, cmp.Or(refusal.Message, response.Status))
	}
	return status, body, nil
}

func read(response *http.Response, err error) (status int, body []byte, _ error) {
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }() // It was only read.
	if body, err = io.ReadAll(io.LimitReader(response.Body, maxBody+1)); len(body) > maxBody {
		err = errTooLarge
	}
	return response.StatusCode, body, err
}

func unreached(err error) Sample {
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err // Its URL may hold a token.
	}
	_, unnamed := errors.AsType[*net.DNSError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, errTooLarge):
		return unknown(errTooLarge.Error(), nil)
	case errors.Is(err, errCredentials):
		return Sample{unknown(errCredentials.Error(), nil).Sample, err.Error()}
	case errors.Is(err, errUnproxied):
		return Sample{unknown(errUnproxied.Error(), nil).Sample, err.Error()}
	case errors.Is(err, context.DeadlineExceeded):
		return unknown("no answer within "+timeout.String(), nil)
	case errors.Is(err, syscall.ECONNREFUSED):
		return unknown("the connection is refused", nil)
	case unnamed:
		return unknown("its host has no address", err)
	case untrusted:
		return unknown("its certificate is not trusted", err)
	}
	return unknown("it cannot be reached", err)
}
