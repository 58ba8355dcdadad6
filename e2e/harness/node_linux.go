package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

// ImageBuilder is deploy/image as a program, since a real node's sandbox has no Go.
var ImageBuilder string

// MainOnRealNode is Main for tests whose pods run in containers. They all run in a sandbox, with their servers.
func MainOnRealNode(m *testing.M) {
	given := testcluster.Sandbox(func() (map[string]string, error) {
		builder := filepath.Join(Root(), "bin", "image")
		err := errors.Join(Build(), build("./deploy/image", builder))
		return map[string]string{"checkout": Root(), "helmflow": Binary, "image": builder}, err
	})
	movedRoot, ImageBuilder = given("checkout"), given("image")
	if err := errors.Join(os.Setenv("HELMFLOW_BINARY", given("helmflow")), os.Unsetenv("LD_LIBRARY_PATH")); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	run(m, testcluster.Options{RealNode: true})
}
