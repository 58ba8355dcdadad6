//go:build !linux

package testcluster

import "syscall"

// childAttributes leaves a child in this process group: with no parent-death signal, a Ctrl-C
// is all that ends the children of a parent that does not call Stop.
func childAttributes() *syscall.SysProcAttr {
	return nil
}
