package fault

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// RestartGrace is how long a 401, a 403 or a missing API may last before it is
// believed. An apiserver answers so for a moment while it starts.
const RestartGrace = 10 * time.Second

// Classify judges err by its mark, its type and its status, and by its text last.
func Classify(err error) Verdict {
	if m, ok := errors.AsType[marked](err); ok {
		return m.verdict
	}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return byStatus(status.ErrStatus)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return doubtful("certificate")
	}
	if brokenConnection(err) {
		return transient("network")
	}
	if verdict, ok := byText(err.Error()); ok {
		return verdict
	}
	return permanent
}

// Absent reports whether the apiserver said that the very object does not
// exist. A bare 404, as for an API that is not served yet, says no such thing.
func Absent(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || status.ErrStatus.Reason != metav1.StatusReasonNotFound || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	return status.ErrStatus.Details != nil && status.ErrStatus.Details.Name != ""
}

var permanent = Verdict{Class: ClassPermanent, Cause: "permanent"}

func transient(cause string) Verdict { return Verdict{Class: ClassTransient, Cause: cause} }

func doubtful(cause string) Verdict {
	return Verdict{Class: ClassDoubtful, Cause: cause, Grace: RestartGrace}
}

func byStatus(status metav1.Status) Verdict {
	verdict := byCode(status)
	if status.Details != nil {
		verdict.RetryAfter = time.Duration(status.Details.RetryAfterSeconds) * time.Second
	}
	return verdict
}

func byCode(status metav1.Status) Verdict {
	code := int(status.Code)
	// These quote the object, so their text proves nothing.
	if code == http.StatusUnprocessableEntity || code == http.StatusBadRequest || code == http.StatusRequestEntityTooLarge {
		return permanent
	}
	// One code covers both kinds here, and only the text tells them apart.
	if verdict, ok := byText(status.Message); ok {
		return verdict
	}
	switch {
	case code == http.StatusTooManyRequests:
		return transient("throttled")
	case code == http.StatusConflict:
		return transient("conflict")
	case code == http.StatusGone, code == http.StatusRequestTimeout, code >= http.StatusInternalServerError:
		return transient("apiserver")
	case code == http.StatusUnauthorized:
		return doubtful("unauthorized")
	case code == http.StatusForbidden && strings.Contains(status.Message, " cannot "):
		return doubtful("forbidden")
	case code == http.StatusNotFound:
		return doubtful("not-found")
	}
	return permanent
}

func brokenConnection(err error) bool {
	for _, known := range []error{io.EOF, io.ErrUnexpectedEOF, context.DeadlineExceeded, context.Canceled, syscall.ECONNRESET, syscall.EPIPE} {
		if errors.Is(err, known) {
			return true
		}
	}
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return true
	}
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

// phrases is searched in order: what is permanent though it looks transient comes first.
var phrases = []struct {
	verdict Verdict
	texts   []string
}{
	{permanent, []string{
		"denied the request", "denied request", "request is too large", "larger than max", "exceeded quota",
		"field is immutable", "failed to create typed", "unable to find api field", "does not contain declared merge key",
		"cannot be handled as a", "cannot unmarshal",
	}},
	{transient("webhook"), []string{"failed calling webhook", "conversion webhook for"}},
	{transient("etcd"), []string{
		"leader changed", "request timed out", "no leader", "etcdserver: too many requests", "raft proposal dropped", "database is locked",
	}},
	{transient("quota"), []string{"status unknown for quota", "Operation cannot be fulfilled on resourcequotas"}},
	{transient("terminating"), []string{"object is being deleted", "because it is being terminated", "custom resource definition is terminating"}},
	{transient("apiserver"), []string{"not yet ready to handle request", "apiserver is shutting down", "storage is (re)initializing"}},
	{doubtful("service-account"), []string{"error looking up service account"}},
	{doubtful("credentials"), []string{"getting credentials"}},
	{transient("network"), []string{
		"connection refused", "connection reset", "broken pipe", "unexpected EOF", ": EOF", "GOAWAY", "TLS handshake timeout",
		"i/o timeout", "http2: ", "stream error", "server closed idle connection", "no such host", "transport connection broken",
	}},
}

func byText(text string) (Verdict, bool) {
	for _, group := range phrases {
		for _, phrase := range group.texts {
			if strings.Contains(text, phrase) {
				return group.verdict, true
			}
		}
	}
	return Verdict{}, false
}
