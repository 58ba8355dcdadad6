package faultproxy

import (
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Fault is what the proxy does to one request. The zero value passes it on.
type Fault struct {
	active   bool
	commit   bool           // the apiserver handles the request first
	callback func()         // runs before the client hears anything
	status   *metav1.Status // the answer; without one the connection is reset
	page     *page          // a gateway's answer, in place of a status
}

type page struct {
	code        int
	media, body string
}

// Gateway answers as a proxy in front of the apiserver might, with no Status and none of its headers.
func Gateway(code int, media, body string) Fault {
	return Fault{active: true, page: &page{code, media, body}}
}

// Pass leaves the request alone.
func Pass() Fault { return Fault{} }

// Reject answers with the status, and the apiserver never sees the request.
func Reject(status metav1.Status) Fault {
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	status.Status = metav1.StatusFailure
	if status.Code == 0 {
		status.Code = http.StatusInternalServerError
	}
	return Fault{active: true, status: &status}
}

// LeaderChanged rejects the request as the apiserver does when etcd elects a leader.
func LeaderChanged() Fault { return Reject(metav1.Status{Message: "etcdserver: leader changed"}) }

// RequestTimedOut rejects the request as the apiserver does when etcd is slow.
func RequestTimedOut() Fault { return Reject(metav1.Status{Message: "etcdserver: request timed out"}) }

// TooManyRequests rejects the request with 429 and Retry-After, which counts whole seconds.
// client-go repeats such a request by itself.
func TooManyRequests(retryAfter time.Duration) Fault {
	return Reject(apierrors.NewTooManyRequests("Too many requests, please try again later.", int(retryAfter.Seconds())).Status())
}

// Unavailable rejects the request with 503.
func Unavailable() Fault {
	return Reject(apierrors.NewServiceUnavailable("the server is currently unable to handle the request").Status())
}

// ConnectionReset resets the connection, and the apiserver never sees the request.
// As with a real reset, the client's other requests on that connection fail too.
func ConnectionReset() Fault { return Fault{active: true} }

// LoseReply lets the apiserver handle the request and then resets the connection.
func LoseReply() Fault { return ConnectionReset().Committed() }

// BeforeCommit is ConnectionReset after a callback, such as one that kills the client.
func BeforeCommit(callback func()) Fault { return Fault{active: true, callback: callback} }

// AfterCommit is LoseReply with a callback between the commit and the reset.
func AfterCommit(callback func()) Fault { return BeforeCommit(callback).Committed() }

// Committed lets the apiserver handle the request before the fault strikes.
// RequestTimedOut().Committed() is a write that etcd applied too late.
func (f Fault) Committed() Fault {
	f.commit = true
	return f
}

func writeStatus(w http.ResponseWriter, status *metav1.Status) {
	w.Header().Set("Content-Type", "application/json")
	if status.Code == http.StatusTooManyRequests && status.Details != nil {
		w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) // fails only if the client has gone
}
