// Package fault decides, once and for the whole program, whose fault an error is: the release's,
// which fails it, or the road's, which is retried and in the end only interrupts it.
package fault

import (
	"fmt"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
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
	// ClassUnforeseen is what nobody has classified. It is retried for its Grace,
	// and then interrupts: it is no ground for a rollback or an uninstall.
	ClassUnforeseen
)

// Treatment is how one error should be treated.
type Treatment struct {
	Class Class
	Cause Cause
	// Reason is what kind of failure it is to a user, if it comes to one.
	Reason api.Reason
	// Barred marks a transient error that a wrong setting would also give, as a refused
	// credential does. It is doubtful until the road has worked in this run.
	Barred bool
	// Foreseen says that the step has failed before its first write.
	Foreseen bool
	// Grace is how long an error may last while it is in doubt.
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
	return Mark(redact.Errorf(format, args...), Treatment{Class: ClassPermanent, Cause: CausePermanent})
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
	return Mark(redact.Errorf(format, args...), Treatment{Class: ClassTransient, Cause: cause})
}

// Barredf returns an error that is retried if the road has worked in this run, and else only for RestartGrace.
func Barredf(cause Cause, format string, args ...any) error {
	return Mark(redact.Errorf(format, args...), barred(cause))
}

// Doubtfulf returns an error that is retried until it has lasted for grace.
func Doubtfulf(cause Cause, grace time.Duration, format string, args ...any) error {
	return Mark(redact.Errorf(format, args...), Treatment{Class: ClassDoubtful, Cause: cause, Grace: grace})
}

// Supersededf returns an error that says who has taken the release over.
func Supersededf(format string, args ...any) error {
	return Mark(redact.Errorf(format, args...), Treatment{Class: ClassSuperseded, Cause: CauseSuperseded})
}

// Catch turns a panic in do into an error that is not retried, since it would come again.
// Each goroutine that works for a release needs it: a panic there ends the whole worker.
func Catch(do func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = Mark(redact.Errorf("internal error in helmflow: %v", cause), Treatment{Class: ClassUnforeseen, Cause: CauseUnforeseen})
		}
	}()
	return do()
}

// Refusedf is the error of what a cluster's policy does not allow.
func Refusedf(format string, args ...any) error {
	return Failf(api.ReasonAccess, "%s", redact.Own(Refusal+fmt.Sprintf(format, args...)))
}

// Refusal begins the message of such an error.
const Refusal = "no access: "
