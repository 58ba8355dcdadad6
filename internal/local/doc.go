// Package local holds local mode: backend puts it together, statedir keeps its files,
// and server is the embedded Temporal.
package local
