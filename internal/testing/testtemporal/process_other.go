//go:build !linux

package testtemporal

import "syscall"

// childAttributes has no parent-death signal to set here: only Stop or a Ctrl-C ends the server.
func childAttributes() *syscall.SysProcAttr { return nil }
