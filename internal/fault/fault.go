// Package fault decides, once and for the whole program, whether an error is
// worth retrying.
package fault

import (
	"fmt"
	"time"

	"github.com/helmflow/helmflow/api"
)

// Class says whether an error is retried.
type Class int

const (
	// ClassPermanent fails the release now.
	ClassPermanent Class = iota
	// ClassTransient is retried until the release's transientTimeout.
	ClassTransient
	// ClassDoubtful looks permanent, but a restarting or lagging server also
	// says it. It is retried for its Grace and is permanent after that.
	ClassDoubtful
	// ClassSuperseded means that someone else has the release now. The run
	// stops and cleans up nothing.
	ClassSuperseded
)

// Treatment is how one error should be treated.
type Treatment struct {
	Class Class
	Cause Cause
	// Reason is what kind of failure it is to a user, if it comes to one.
	Reason api.Reason
	// Grace is how long a doubtful error may last.
	Grace time.Duration
	// RetryAfter is the pause that the server asked for, if any.
	RetryAfter time.Duration
}

type marked struct {
	error
	treatment Treatment
}

func (m marked) Unwrap() error { return m.error }

// Mark gives err a treatment that Classify returns as it is. The outermost mark wins.
func Mark(err error, treatment Treatment) error {
	if err == nil {
		return nil
	}
	return marked{err, treatment}
}

// Permanentf returns an error that is never retried, whatever its text says.
func Permanentf(format string, args ...any) error {
	return Mark(fmt.Errorf(format, args...), Treatment{Class: ClassPermanent, Cause: CausePermanent})
}

// Failf is Permanentf with a reason.
func Failf(reason api.Reason, format string, args ...any) error {
	return Because(reason, Permanentf(format, args...))
}

// Because gives err a reason, and leaves its class as it is. The outermost reason wins.
func Because(reason api.Reason, err error) error {
	if err == nil {
		return nil
	}
	treatment := Classify(err)
	treatment.Reason = reason
	return Mark(err, treatment)
}

// Transientf returns an error that is retried.
func Transientf(cause Cause, format string, args ...any) error {
	return Mark(fmt.Errorf(format, args...), Treatment{Class: ClassTransient, Cause: cause})
}

// Doubtfulf returns an error that is retried until it has lasted for grace.
func Doubtfulf(cause Cause, grace time.Duration, format string, args ...any) error {
	return Mark(fmt.Errorf(format, args...), Treatment{Class: ClassDoubtful, Cause: cause, Grace: grace})
}

// Supersededf returns an error that says who has taken the release over.
func Supersededf(format string, args ...any) error {
	return Mark(fmt.Errorf(format, args...), Treatment{Class: ClassSuperseded, Cause: CauseSuperseded})
}
