// Package released_test holds helmflow against what has been released: what that
// version has stored, the runs that it leaves open, and its exported API.
package released_test

import (
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
