//go:build soak

package plan_test

import (
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
)

var promises = flag.Int("cases", 500, "generated cases in each mode")

// casesPerEstate follow each other, so that each begins with what the last has left, also after a failure.
const casesPerEstate = 10

func TestSoakADeployDoesWhatItsPlanHasSaid(t *testing.T) {
	for _, mode := range []harness.Mode{harness.Helm3, harness.Helm4} {
		var mu sync.Mutex
		seen := map[string]int{}
		t.Run(mode.Name, func(t *testing.T) {
			for i := range uint64(*promises / casesPerEstate) {
				t.Run(fmt.Sprint(*seed+i), func(t *testing.T) {
					t.Parallel()
					happened := keepPromise(t, mode, *seed+i, casesPerEstate)
					mu.Lock()
					defer mu.Unlock()
					for _, line := range happened {
						seen[strings.Fields(line)[0]]++
					}
				})
			}
		})
		t.Logf("%s: %v", mode.Name, seen)
	}
}
