package deploy_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"
)

// standIn is a repository with tools/dist and a program that only prints its version.
func standIn(t *testing.T) string {
	t.Helper()
	script, err := os.ReadFile("../tools/dist")
	if err != nil {
		t.Fatal(err)
	}
	root := t.TempDir()
	if err := os.CopyFS(root, fstest.MapFS{
		"tools/dist": {Data: script}, "LICENSE": {}, "README.md": {},
		"go.mod":               {Data: []byte("module github.com/helmflow/helmflow\n")},
		"internal/cli/cli.go":  {Data: []byte("package cli\nvar version string\nfunc Run() { print(version) }\n")},
		"cmd/helmflow/main.go": {Data: []byte("package main\nimport \"github.com/helmflow/helmflow/internal/cli\"\nfunc main() { cli.Run() }\n")},
	}); err != nil {
		t.Fatal(err)
	}
	return root
}

func dist(root, version string, args ...string) (string, error) {
	command := exec.Command("bash", append([]string{filepath.Join(root, "tools", "dist")}, args...)...)
	command.Env = append(os.Environ(), "VERSION="+version)
	out, err := command.CombinedOutput()
	return string(out), err
}

func TestAnArchiveHoldsTheStampedProgramAndMatchesItsChecksum(t *testing.T) {
	root := standIn(t)
	if out, err := dist(root, "v1.2.3", "host"); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	name := "helmflow_v1.2.3_" + runtime.GOOS + "_" + runtime.GOARCH + ".tar.gz"
	archive, err := os.ReadFile(filepath.Join(root, "dist", name))
	if err != nil {
		t.Fatal(err)
	}
	if sums, err := os.ReadFile(filepath.Join(root, "dist", "SHA256SUMS")); string(sums) != fmt.Sprintf("%x  %s\n", sha256.Sum256(archive), name) {
		t.Errorf("SHA256SUMS: %q, %v", sums, err)
	}
	unpack := exec.Command("sh", "-c", `tar -tzf "$0" && tar -xzf "$0" && ./helmflow`, name)
	unpack.Dir = filepath.Join(root, "dist")
	if out, err := unpack.CombinedOutput(); string(out) != "helmflow\nLICENSE\nREADME.md\nv1.2.3" {
		t.Errorf("%q, %v", out, err)
	}
}

func TestDistRefusesBadInputAndWritesNothing(t *testing.T) {
	root := standIn(t)
	for _, c := range []struct{ version, platform, cause string }{
		{"v1", "linux", "no OS/ARCH"}, {"release/1", "host", "set VERSION"}, {"v1 -X a=b", "host", "set VERSION"},
	} {
		if out, err := dist(root, c.version, c.platform); err == nil || !strings.Contains(out, c.cause) {
			t.Errorf("%+v: %v: %s", c, err, out)
		}
	}
	if _, err := os.Stat(filepath.Join(root, "dist")); err == nil {
		t.Error("dist/ was created")
	}
}
