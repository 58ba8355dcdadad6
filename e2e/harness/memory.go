package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// WatchMemory samples the memory of a process and its descendants until stop,
// which returns the peak in bytes. Pages of mapped files count once, for the
// process itself. Without /proc the peak is 0.
func WatchMemory(pid int) (stop func() int64) {
	return watch(func() int64 { return residentPages(strconv.Itoa(pid), true) })
}

// WatchOwnMemory leaves out the descendants and the mapped files.
func WatchOwnMemory(pid int) (stop func() int64) {
	return watch(func() int64 { return ownPages(strconv.Itoa(pid), false) })
}

func watch(pages func() int64) (stop func() int64) {
	stopped, peak := make(chan struct{}), make(chan int64)
	go func() {
		var most int64
		for {
			select {
			case <-stopped:
				peak <- most * int64(os.Getpagesize())
				return
			case <-time.After(100 * time.Millisecond):
				most = max(most, pages())
			}
		}
	}()
	return func() int64 {
		close(stopped)
		return <-peak
	}
}

// ownPages counts a process that has just ended as none.
func ownPages(pid string, withShared bool) int64 {
	var size, pages, shared int64
	statm, _ := os.ReadFile("/proc/" + pid + "/statm")
	if _, err := fmt.Sscan(string(statm), &size, &pages, &shared); err != nil {
		return 0
	}
	if !withShared {
		pages -= shared
	}
	return pages
}

func residentPages(pid string, withShared bool) int64 {
	pages := ownPages(pid, withShared)
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			pages += residentPages(child, false)
		}
	}
	return pages
}
