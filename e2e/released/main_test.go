// Package released_test holds helmflow against what has been released: what those
// versions have stored, the runs that they leave open, and the exported API.
package released_test

import (
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// version is a released helmflow.
type version struct {
	// name is that of its folder in testdata.
	name string
	// program is what tools/install calls its build.
	program string
}

var (
	v1       = version{name: "v1", program: "helmflow-9925845"}
	v2       = version{name: "v2", program: "helmflow-453b0e4"}
	versions = []version{v1, v2}
)

func forEachVersion(t *testing.T, test func(*testing.T, version)) {
	t.Parallel()
	for _, v := range versions {
		t.Run(v.name, func(t *testing.T) {
			t.Parallel()
			test(t, v)
		})
	}
}
