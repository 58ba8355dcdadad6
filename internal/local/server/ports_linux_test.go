package server

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestTheHostListensOnlyOnItsTwoLoopbackPorts(t *testing.T) {
	path := t.TempDir()
	h := hold(t, path)
	proc := fmt.Sprint("/proc/", h.Process.Pid)
	owned := map[string]bool{}
	for _, descriptor := range must(filepath.Glob(proc + "/fd/*"))(t) {
		target, _ := os.Readlink(descriptor) // It may have been closed since.
		owned[target] = true
	}
	var got, want []string
	for _, table := range must(filepath.Glob(proc + "/net/tcp*"))(t) {
		for line := range strings.Lines(string(must(os.ReadFile(table))(t))) {
			const address, state, inode, listening = 1, 3, 9, "0A"
			if f := strings.Fields(line); f[state] == listening && owned["socket:["+f[inode]+"]"] {
				got = append(got, f[address])
			}
		}
	}
	for _, address := range []string{frontendAddress(t, path), strings.Split(h.uiURL, "/")[2]} {
		want = append(want, fmt.Sprintf("0100007F:%04X", netip.MustParseAddrPort(address).Port()))
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("it listens on %v, want %v", got, want)
	}
}
