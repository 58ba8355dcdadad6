package fault

import "time"

// Outcome is what an error comes to.
type Outcome int

// The outcomes. Only Fail sets a release's failure policy off.
const (
	Retry Outcome = iota
	Fail
	Interrupt
	Supersede
)

// Course is how a step's errors have gone so far.
type Course struct {
	// Faults is how long there have been errors, and Doubts how long all of them have been in doubt.
	Faults, Doubts time.Duration
	// Limit is how long faults may last.
	Limit time.Duration
	// Proven says that the road has worked in this run.
	Proven bool
}

// InDoubt reports whether the error is retried only for its Grace.
func (t Treatment) InDoubt(proven bool) bool {
	return t.Class == ClassDoubtful || t.Class == ClassUnforeseen || t.Barred && !proven
}

// OfTheRoad reports whether the error says nothing about the release or its objects.
func (t Treatment) OfTheRoad() bool { return t.Class == ClassTransient || t.Class == ClassUnforeseen }

// Outcome decides what an error with this treatment comes to.
func (t Treatment) Outcome(c Course) Outcome {
	inDoubt := t.InDoubt(c.Proven)
	switch {
	case t.Class == ClassPermanent:
		return Fail
	case t.Class == ClassSuperseded:
		return Supersede
	case inDoubt && c.Doubts < min(t.Grace, c.Limit), !inDoubt && c.Faults < c.Limit:
		return Retry
	case inDoubt && t.Class != ClassUnforeseen:
		return Fail
	}
	return Interrupt
}
