package testtool_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/internal/testing/testtool"
)

func TestFindLooksWhereTheInstallerInstalls(t *testing.T) {
	for _, variable := range []string{"HELMFLOW_TOOLS", "XDG_CACHE_HOME", "HOME"} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv("HELMFLOW_TOOLS", "")
			t.Setenv("XDG_CACHE_HOME", "")
			t.Setenv(variable, t.TempDir())
			help, err := exec.Command("../../../tools/install", "--help").Output()
			if err != nil {
				t.Fatal(err)
			}
			_, dir, _ := strings.Cut(string(help), "Installs programs into ")
			dir, _, _ = strings.Cut(dir, " (set")

			_, err = testtool.Find("etcd")
			if err == nil || !strings.Contains(err.Error(), filepath.Join(dir, "etcd")) || !strings.Contains(err.Error(), "tools/install etcd") {
				t.Errorf("error = %v, want it to name %s and the installer", err, dir)
			}
		})
	}
}
