//go:build soak

package objects_test

import (
	"flag"
	"testing"
)

var cases = flag.Int("cases", 500, "the number of generated cases for each oracle")

func TestSoakGeneratedUpgradesEndAsAFreshInstall(t *testing.T) {
	inBatches(t, *cases, (*batch).converges)
}

func TestSoakGeneratedStepsGoNoWorseThanWithHelm(t *testing.T) {
	inBatches(t, *cases, (*batch).holdsAgainstHelm)
}
