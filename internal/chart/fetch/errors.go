package fetch

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

const (
	maxRetryAfter = 5 * time.Minute
)

var errNotFound = redact.Errorf("is not there")

// statusError leaves out the reply's body, which may echo credentials.
type statusError struct {
	code       int
	retryAfter time.Duration
}

func (e statusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("%d %s", e.code, http.StatusText(e.code)))
}

func (e statusError) refuses() bool {
	return e.code == http.StatusUnauthorized || e.code == http.StatusForbidden
}

func newStatusError(response *http.Response) statusError {
	var pause time.Duration
	header := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseInt(header, 10, 32); err == nil {
		pause = time.Duration(seconds) * time.Second
	} else if until, err := http.ParseTime(header); err == nil {
		pause = time.Until(until)
	}
	return statusError{response.StatusCode, min(max(pause, 0), maxRetryAfter)}
}

func isOutage(code int) bool {
	return code == http.StatusTooManyRequests || code == http.StatusRequestTimeout || code >= http.StatusInternalServerError
}

// judge gives a request's error its treatment. It keeps only redacted text of the
// cause, whose URLs may be signed.
func judge(where string, err error) error {
	if err == nil {
		return nil
	}
	if status, ok := statusOf(err); ok {
		return judgeStatus(where, status)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fault.Permanentf("%s: %s; give the repository its CA", where, cause(err))
	}
	if refused, ok := errors.AsType[*net.OpError](err); ok && refused.Op == "remote error" && strings.Contains(refused.Err.Error(), "certificate") {
		return fault.Permanentf("%s: %s; give the repository a client certificate that it accepts", where, cause(err))
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return fault.Permanentf("%s speaks plain HTTP: use an http:// URL, or plainHttp for a registry", where)
	}
	if strings.Contains(err.Error(), "invalid header field value") {
		return fault.Permanentf("the token for %s holds a line break or another control character", where)
	}
	if _, ok := errors.AsType[*url.Error](err); ok && !errors.Is(err, errRedirect) || fault.Classify(err).Class == fault.ClassTransient {
		return outage(where, err)
	}
	return fault.Permanentf("%s: %s", where, cause(err))
}

func statusOf(err error) (statusError, bool) {
	if reply, ok := errors.AsType[*errcode.ErrorResponse](err); ok {
		return statusError{code: reply.StatusCode}, true
	}
	switch {
	case errors.Is(err, errdef.ErrNotFound):
		return statusError{code: http.StatusNotFound}, true
	case errors.Is(err, auth.ErrBasicCredentialNotFound):
		return statusError{code: http.StatusUnauthorized}, true
	}
	return errors.AsType[statusError](err)
}

func judgeStatus(where string, status statusError) error {
	switch {
	case isOutage(status.code):
		return fault.Mark(redact.Errorf("%s answers %w", where, status),
			fault.Treatment{Class: fault.ClassTransient, Cause: fault.CauseRepository, RetryAfter: status.retryAfter})
	case status.code == http.StatusNotFound:
		return missingf("%s %w", where, errNotFound)
	case status.refuses():
		return fault.Permanentf("%s answers %w: check the chart's name and the repository's credentials", where, status)
	}
	return fault.Permanentf("%s answers %w", where, status)
}

func outage(where string, err error) error {
	return fault.Transientf(fault.CauseRepository, "%s is out of reach: %s", where, cause(err))
}

func cause(err error) string {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	// net/http quotes a header that it cannot parse, and it need not look like a URL.
	text, _, _ := strings.Cut(err.Error(), " Location header ")
	return pack.Redact(text)
}

func tooLarge(where string, limit int64) error {
	return fault.Permanentf("%s is larger than the limit of %d MiB", where, limit>>20)
}

// display is a URL without its user-info and its query.
func display(u *url.URL) string { return u.Scheme + "://" + u.Host + u.EscapedPath() }
