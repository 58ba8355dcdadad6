// Package notify tells Slack, a webhook, GitHub or GitLab of a run. Its errors hold no address, token or reply.
package notify

import (
	"bytes"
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
	"strconv"
	"syscall"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// timeout bounds one try. The Standard Webhooks scheme asks for at least as much.
	timeout = 15 * time.Second
	// maxPause is how much of a Retry-After is heeded.
	maxPause = time.Hour
)

// Failure is a try that has not arrived.
type Failure struct {
	text string
	// Final says that another try would fare no better, and Pause how long the receiver wants it put off.
	Final bool
	Pause time.Duration
}

func (f *Failure) Error() string { return f.text }

func finalf(format string, args ...any) *Failure {
	return &Failure{text: fmt.Sprintf(format, args...), Final: true}
}

// Send tries once. The endpoint's Secret must have been read into it.
func Send(ctx context.Context, kind protocol.Kind, to api.Endpoint, m protocol.Message) *Failure {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch kind {
	case protocol.KindSlack:
		return toSlack(ctx, to, m)
	case protocol.KindGitHub:
		return toGitHub(ctx, to, m)
	case protocol.KindGitLab:
		return toGitLab(ctx, to, m)
	}
	return toWebhook(ctx, to, m)
}

func encode[T any](body T) []byte {
	data, _ := json.Marshal(body) // The bodies hold only texts, numbers and times.
	return data
}

// reply is a receiver's answer.
type reply struct {
	status int
	header http.Header
	body   []byte
}

// client follows no redirect, so that credentials go to one server only.
var client = http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func post(ctx context.Context, address string, body []byte, headers map[string]string) (reply, *Failure) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil || !IsURL(address) {
		return reply{}, finalf("its address is not a URL")
	}
	request.Header.Set("User-Agent", "helmflow")
	request.Header.Set("Content-Type", "application/json")
	for name, value := range headers {
		request.Header.Set(name, value)
	}
	response, err := client.Do(request)
	if err != nil {
		return reply{}, &Failure{text: unreached(err)}
	}
	defer func() { _ = response.Body.Close() }()                  // It was only read.
	answer, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10)) // The status is what counts.
	return reply{response.StatusCode, response.Header, answer}, nil
}

// IsURL reports whether messages can be posted to an address.
func IsURL(address string) bool {
	parsed, err := url.Parse(address)
	return err == nil && (parsed.Scheme == "http" || parsed.Scheme == "https") && parsed.Host != ""
}

func unreached(err error) string {
	_, unnamed := errors.AsType[*net.DNSError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return "no answer within " + timeout.String()
	case errors.Is(err, syscall.ECONNREFUSED):
		return "the connection is refused"
	case unnamed:
		return "its host has no address"
	case untrusted:
		return "its certificate is not trusted"
	}
	return "it cannot be reached"
}

// slackError is the form of Slack's replies, which cannot hold a secret.
var slackError = regexp.MustCompile(`^[a-z]+(_[a-z]+){1,6}$`)

// failure is nil for a success. It takes a refusal for final, and an outage for passing.
func (r reply) failure() *Failure {
	if r.status/100 == 2 {
		return nil
	}
	f := &Failure{text: fmt.Sprintf("%d %s", r.status, http.StatusText(r.status))}
	if slackError.Match(r.body) {
		f.text += " (" + string(r.body) + ")"
	}
	after := r.header.Get("Retry-After")
	if seconds, err := strconv.ParseInt(after, 10, 32); err == nil {
		f.pause(time.Duration(seconds) * time.Second)
	} else if until, err := http.ParseTime(after); err == nil {
		f.pause(time.Until(until))
	} else {
		f.Final = r.status < http.StatusInternalServerError && r.status != http.StatusTooManyRequests && r.status != http.StatusRequestTimeout
	}
	return f
}

func (f *Failure) pause(d time.Duration) { f.Final, f.Pause = false, min(max(d, 0), maxPause) }
