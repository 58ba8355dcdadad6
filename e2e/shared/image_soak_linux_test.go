//go:build soak

package shared

import "testing"

// It compiles with the Dockerfile's flags, which share nothing with the usual build cache.
func TestSoakTheImageAsItIsCompiledForUsers(t *testing.T) { deployThroughImage(t, "") }
