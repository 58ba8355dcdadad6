//go:build !unix

package statedir

import "io/fs"

// ours leaves the question to the access lists of systems without user IDs.
func ours(fs.FileInfo) bool { return true }
