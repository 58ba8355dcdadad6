package fault_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"syscall"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/internal/fault"
)

func status(code int32, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Message: message}}
}

const calling = `Internal error occurred: failed calling webhook "w.example.com": failed to call webhook: Post "https://w.ns.svc:443/": `

const policyDenial = `configmaps "c" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request: `

var cases = map[fault.Class][]error{
	fault.ClassTransient: {
		status(500, "etcdserver: leader changed"), status(500, "etcdserver: request timed out"), status(500, "etcdserver: no leader"),
		status(500, "etcdserver: too many requests"), status(500, "raft proposal dropped"), status(500, "rpc error: code = Unknown desc = database is locked"),
		status(500, calling+"connect: connection refused"), status(500, calling+"context deadline exceeded"),
		status(500, calling+`no endpoints available for service "w"`), status(500, calling+`service "w" not found`),
		status(500, calling+"x509: certificate signed by unknown authority"),
		status(429, ""), status(502, ""), status(503, ""), status(504, ""),
		status(409, `Operation cannot be fulfilled on resourcequotas "q": the object has been modified`),
		status(403, `services "s" is forbidden: status unknown for quota: q, resources: services`),
		status(409, `object is being deleted: jobs.batch "j" already exists`),
		status(403, `secrets "s" is forbidden: not yet ready to handle request`),
		io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, context.DeadlineExceeded,
		&url.Error{Op: "Get", Err: &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}},
		errors.New("http2: server sent GOAWAY and closed the connection"), errors.New("net/http: TLS handshake timeout"),
		errors.New("create: failed to create: etcdserver: leader changed"),
		status(422, policyDenial+"failed to configure binding: paramKind kind `example.com/v1, Kind=Limit` not yet synced to use for admission"),
		status(401, "Unauthorized"), status(403, `secrets is forbidden: User "system:anonymous" cannot list resource "secrets"`),
		&tls.CertificateVerificationError{Err: errors.New("unknown authority")},
	},
	fault.ClassDoubtful: {
		status(403, `secrets is forbidden: User "u" cannot list resource "secrets"`),
		status(404, "the server could not find the requested resource"),
		status(422, policyDenial+"failed to configure binding: no params found for policy binding with `Deny` parameterNotFoundAction"),
		status(422, policyDenial+"failed to configure policy: failed to find resource referenced by paramKind: 'example.com/v1, Kind=Limit'"),
	},
	fault.ClassPermanent: {
		status(400, `admission webhook "w" denied the request: no`), status(403, `admission webhook "w" denied the request: connection refused`),
		status(500, `admission webhook "w" denied the request: request timed out`),
		status(422, `ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no`),
		status(500, "etcdserver: request is too large"), status(413, "Request entity too large"),
		status(500, "rpc error: code = ResourceExhausted desc = trying to send message larger than max"),
		status(403, `pods "p" is forbidden: exceeded quota: q`), status(422, "spec.selector: field is immutable"),
		status(422, `ConfigMap "c" is invalid: data: Invalid value: "leader changed"`),
		status(422, policyDenial+"the image is not yet synced to our registry"), errors.New(`invalid resource name "a/b": [may not contain '/']`),
		fault.Permanentf("execution error at (a.yaml:1:3): %s", "connection refused"),
	},
	fault.ClassUnforeseen: {errors.New("unexpected end of JSON input"), errors.New("json: cannot unmarshal array into Go value")},
	fault.ClassSuperseded: {&url.Error{Op: "Patch", Err: fault.Supersededf("run b has taken over")}},
}

func TestErrorsAreToldFromTheirLookalikes(t *testing.T) {
	for want, errs := range cases {
		for _, err := range errs {
			for _, err := range []error{err, fmt.Errorf("apply ConfigMap/c: %w", err)} {
				if got := fault.Classify(err); got.Class != want || got.Cause == "" || (got.Grace > 0) != got.InDoubt(false) {
					t.Errorf("%v: got %+v, want class %d", err, got, want)
				}
			}
		}
	}
}

func TestTheOutermostMarkWins(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		class := rapid.SampledFrom([]fault.Class{fault.ClassPermanent, fault.ClassTransient, fault.ClassDoubtful, fault.ClassSuperseded})
		inner, want := rapid.SampledFrom(cases[class.Draw(t, "inner")]).Draw(t, "error"), fault.Treatment{Class: class.Draw(t, "outer")}
		if err := fault.Mark(inner, want); fault.Classify(err) != want || !errors.Is(err, inner) {
			t.Fatalf("got %+v", fault.Classify(err))
		}
	})
}

func TestTheServersRetryAfterIsPassedOn(t *testing.T) {
	if got := fault.Classify(apierrors.NewTooManyRequests("later", 7)).RetryAfter; got != 7*time.Second {
		t.Errorf("got %s", got)
	}
}

func TestOnlyA404ThatNamesTheObjectMeansAbsent(t *testing.T) {
	secrets := schema.GroupResource{Resource: "secrets"}
	for err, want := range map[error]bool{
		fmt.Errorf("read: %w", apierrors.NewNotFound(secrets, "s")):                   true,
		apierrors.NewNotFound(secrets, ""):                                            false,
		apierrors.NewGenericServerResponse(404, "GET", secrets, "s", "text", 0, true): false,
		status(500, `secrets "s" not found`):                                          false,
		io.EOF:                                                                        false,
	} {
		if fault.Absent(err) != want {
			t.Errorf("%v: want %t", err, want)
		}
	}
}
