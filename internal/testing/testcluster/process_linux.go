package testcluster

import "syscall"

// childAttributes ties a child to this process. Its own process group keeps a Ctrl-C from
// killing the cluster before the parent has finished cancelling its work.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
