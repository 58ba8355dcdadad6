package node

import (
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
)

func TestMain(m *testing.M) { harness.MainOnRealNode(m) }
