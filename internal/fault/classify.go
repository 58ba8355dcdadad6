package fault

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
)

// RestartGrace is how long a 401, a 403 or a missing API may last before it is
// believed. An apiserver answers so for a moment while it starts.
const RestartGrace = 10 * time.Second

// Pause is how much of a cluster's Retry-After is heeded. The apiserver itself asks for 32 s at most.
func Pause(seconds int) time.Duration { return time.Duration(min(seconds, 32)) * time.Second }

// Classify judges err by its mark, its type and its status, and by its text last.
func Classify(err error) Treatment {
	if m, ok := errors.AsType[marked](err); ok {
		return m.treatment
	}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return byStatus(status.ErrStatus)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return barred(CauseCertificate)
	}
	if brokenConnection(err) {
		return transient(CauseNetwork)
	}
	if treatment, ok := byText(err.Error(), unsent); ok {
		return treatment
	}
	return Treatment{Class: ClassUnforeseen, Cause: CauseUnforeseen, Grace: RestartGrace}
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

var permanent = Treatment{Class: ClassPermanent, Cause: CausePermanent}

func transient(cause Cause) Treatment { return Treatment{Class: ClassTransient, Cause: cause} }

func doubtful(cause Cause) Treatment {
	return Treatment{Class: ClassDoubtful, Cause: cause, Grace: RestartGrace}
}

func barred(cause Cause) Treatment {
	return Treatment{Class: ClassTransient, Cause: cause, Reason: api.ReasonAccess, Barred: true, Grace: RestartGrace}
}

func byStatus(status metav1.Status) Treatment {
	treatment := byCode(status)
	treatment.Reason = cmp.Or(treatment.Reason, api.ReasonRefused)
	if status.Details != nil {
		treatment.RetryAfter = Pause(int(status.Details.RetryAfterSeconds))
	}
	return treatment
}

func byCode(status metav1.Status) Treatment {
	code := int(status.Code)
	if treatment, ok := byUnreadyPolicy(status.Message); ok {
		return treatment
	}
	// These quote the object, so their text proves nothing.
	if code == http.StatusUnprocessableEntity || code == http.StatusBadRequest || code == http.StatusRequestEntityTooLarge {
		return permanent
	}
	// One code covers both kinds here, and only the text tells them apart.
	if treatment, ok := byText(status.Message, phrases); ok {
		return treatment
	}
	switch {
	case code == http.StatusTooManyRequests:
		return transient(CauseThrottled)
	case code == http.StatusConflict:
		return transient(CauseConflict)
	case code == http.StatusGone, code == http.StatusRequestTimeout, code >= http.StatusInternalServerError:
		return transient(CauseAPIServer)
	case code == http.StatusUnauthorized, code == http.StatusForbidden && strings.Contains(status.Message, `User "system:anonymous" cannot `):
		return barred(CauseUnauthorized)
	case code == http.StatusForbidden && strings.Contains(status.Message, " cannot "):
		return doubtful(CauseForbidden)
	case code == http.StatusNotFound:
		return doubtful(CauseNotFound)
	}
	return permanent
}

// unreadyPolicy matches what k8s.io/apiserver's pkg/admission/plugin/policy says of a policy that it could not
// set up. The apiserver reports that as the policy's denial, though nothing was evaluated.
var unreadyPolicy = regexp.MustCompile(`denied request: failed to configure (?:policy|binding): (.*)`)

// policyRefresh is how often the apiserver looks for the kind of a policy's parameters.
const policyRefresh = 30 * time.Second

func byUnreadyPolicy(message string) (Treatment, bool) {
	match := unreadyPolicy.FindStringSubmatch(message)
	switch {
	case match == nil:
	case strings.Contains(match[1], "not yet synced"):
		return transient(CausePolicy), true
	case strings.Contains(match[1], "no params found"):
		return doubtful(CausePolicy), true
	case strings.Contains(match[1], "failed to find resource referenced by paramKind"):
		return Treatment{Class: ClassDoubtful, Cause: CausePolicy, Grace: policyRefresh + RestartGrace}, true
	}
	return Treatment{}, false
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

type phrasing struct {
	treatment Treatment
	texts     []string
}

// unsent is for errors that are no answer of the apiserver's. The client refuses some names itself, and an
// answer that it cannot read is no fault of the release's, whatever words the decoder uses.
var unsent = slices.Concat([]phrasing{{permanent, []string{
	"name is required", "resource name may not be empty", "invalid resource name", "invalid namespace", "an empty namespace may not be set",
}}}, phrases[1:])

// phrases is searched in order: what is permanent though it looks transient comes first.
var phrases = []phrasing{
	{permanent, []string{
		"denied the request", "denied request", "request is too large", "larger than max", "exceeded quota",
		"field is immutable", "failed to create typed", "unable to find api field", "does not contain declared merge key",
		"cannot be handled as a", "cannot unmarshal",
	}},
	{transient(CauseWebhook), []string{"failed calling webhook", "conversion webhook for"}},
	{transient(CauseEtcd), []string{
		"leader changed", "request timed out", "no leader", "etcdserver: too many requests", "raft proposal dropped", "database is locked",
	}},
	{transient(CauseQuota), []string{"status unknown for quota", "Operation cannot be fulfilled on resourcequotas"}},
	{transient(CauseTerminating), []string{"object is being deleted", "because it is being terminated", "custom resource definition is terminating"}},
	{transient(CauseAPIServer), []string{"not yet ready to handle request", "apiserver is shutting down", "storage is (re)initializing"}},
	{doubtful(CauseServiceAccount), []string{"error looking up service account"}},
	{transient(CauseNetwork), []string{
		"connection refused", "connection reset", "broken pipe", "unexpected EOF", ": EOF", "GOAWAY", "TLS handshake timeout",
		"i/o timeout", "http2: ", "stream error", "server closed idle connection", "no such host", "transport connection broken",
	}},
}

func byText(text string, known []phrasing) (Treatment, bool) {
	for _, group := range known {
		for _, phrase := range group.texts {
			if strings.Contains(text, phrase) {
				return group.treatment, true
			}
		}
	}
	return Treatment{}, false
}
