// Package fault decides, once and for the whole program, whether an error is
// worth retrying.
package fault

import (
	"fmt"
	"time"
)

// Class is how an error should be treated.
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

// Verdict is the classification of one error.
type Verdict struct {
	Class Class
	// Cause is one word from a small set, fit to be a metric's label.
	Cause string
	// Grace is how long a doubtful error may last.
	Grace time.Duration
	// RetryAfter is the pause that the server asked for, if any.
	RetryAfter time.Duration
}

type marked struct {
	error
	verdict Verdict
}

func (m marked) Unwrap() error { return m.error }

// Mark gives err a verdict that Classify returns as it is. The outermost mark wins.
func Mark(err error, verdict Verdict) error {
	if err == nil {
		return nil
	}
	return marked{err, verdict}
}

// Permanentf returns an error that is never retried, whatever its text says.
func Permanentf(format string, args ...any) error {
	return Mark(fmt.Errorf(format, args...), Verdict{Class: ClassPermanent, Cause: "permanent"})
}

// Transientf returns an error that is retried.
func Transientf(cause, format string, args ...any) error {
	return Mark(fmt.Errorf(format, args...), Verdict{Class: ClassTransient, Cause: cause})
}

// Doubtfulf returns an error that is retried until it has lasted for grace.
func Doubtfulf(cause string, grace time.Duration, format string, args ...any) error {
	return Mark(fmt.Errorf(format, args...), Verdict{Class: ClassDoubtful, Cause: cause, Grace: grace})
}

// Supersededf returns an error that says who has taken the release over.
func Supersededf(format string, args ...any) error {
	return Mark(fmt.Errorf(format, args...), Verdict{Class: ClassSuperseded, Cause: "superseded"})
}
