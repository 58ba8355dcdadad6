// Package testtool finds the pinned programs that tools/install has installed.
// It never looks on the PATH, so that every machine runs the same versions.
package testtool

import (
	"fmt"
	"os"
	"path/filepath"
)

// TB is the part of testing.TB that Path needs. Naming it keeps the testing
// package out of the demo and the benchmark, which call Find.
type TB interface {
	Helper()
	Fatal(args ...any)
}

// Path returns the absolute path of the named program, or fails the test.
func Path(tb TB, name string) string {
	tb.Helper()
	path, err := Find(name)
	if err != nil {
		tb.Fatal(err)
	}
	return path
}

// Find returns the absolute path of the named program, or an error that says how to install it.
func Find(name string) (string, error) {
	dir, err := Home()
	if err != nil {
		return "", fmt.Errorf("find %s: %w; set HELMFLOW_TOOLS", name, err)
	}
	path := filepath.Join(dir, "bin", name)
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%s is not installed: run `tools/install %s`: %w", name, name, err)
	}
	return filepath.Abs(path)
}

// Home is the folder of all tools. It follows tools/install, which uses ~/.cache on macOS too, unlike os.UserCacheDir.
func Home() (string, error) {
	if dir := os.Getenv("HELMFLOW_TOOLS"); dir != "" {
		return dir, nil
	}
	if dir := os.Getenv("XDG_CACHE_HOME"); dir != "" {
		return filepath.Join(dir, "helmflow-tools"), nil
	}
	dir, err := os.UserHomeDir()
	return filepath.Join(dir, ".cache", "helmflow-tools"), err
}
