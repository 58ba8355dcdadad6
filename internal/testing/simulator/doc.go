// Package simulator plays stories through the model of a run and the ledger's rules, against a model of Temporal and
// of clusters, and checks the invariants in invariants.go after each step.
//
// A story is one run in all its detail, with the jobs that come before it, in the middle of it and after it. A Saga
// is a story of jobs alone. It leaves nothing to chance, and so can be played against real clusters too.
package simulator
