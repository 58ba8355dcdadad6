//go:build unix

package statedir

import (
	"io/fs"
	"os"
	"syscall"
	"testing"
)

// reowned is a file that only root could really give away.
type reowned struct {
	fs.FileInfo
	uid int
}

func (r reowned) Sys() any { return &syscall.Stat_t{Uid: uint32(r.uid)} }

func TestAnotherUsersFileIsNotOurs(t *testing.T) {
	info := must(os.Stat(t.TempDir()))(t)
	if !ours(info) || ours(reowned{info, os.Geteuid() + 1}) {
		t.Error("ownership is misjudged")
	}
}
