package harness

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

// EnterSandbox begins the TestMain of tests whose pods run in containers. They all run in a sandbox, with their servers.
// That has no Go, so it first builds helmflow and some more packages. It returns where each is, by its last element.
func EnterSandbox(packages ...string) (program func(name string) string) {
	given := testcluster.Sandbox(func() (map[string]string, error) {
		err := Build()
		files := map[string]string{"checkout": Root(), "helmflow": Binary}
		for _, one := range packages {
			files[path.Base(one)] = filepath.Join(Root(), "bin", path.Base(one))
			err = errors.Join(err, build(one, files[path.Base(one)]))
		}
		return files, err
	})
	movedRoot, Binary = given("checkout"), given("helmflow")
	if err := os.Unsetenv("LD_LIBRARY_PATH"); err != nil { // It is the container runtime's.
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	return given
}
