// Package patches is the folder of all that reaches past Temporal's public API. Each patch says
// why it is there, and has a test that fails when Temporal changes what it relies on or no longer needs it.
package patches
