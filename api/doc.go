// Package api holds what a program says to helmflow and hears back: the specs
// of stacks and releases, the statuses of runs, and the signals that steer
// them. It needs only the standard library.
package api
