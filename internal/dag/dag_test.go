package dag

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestADiamondGivesItsOrderClosureAndCriticalPath(t *testing.T) {
	needs := [][]int{{1, 2}, {3}, {3}, {}, {}}
	if got := Order(needs); !slices.Equal(got, []int{3, 1, 2, 0, 4}) {
		t.Errorf("order %v", got)
	}
	if got := Closure(needs, []int{2, 4}); !slices.Equal(got, []int{2, 3, 4}) {
		t.Errorf("closure %v", got)
	}
	if got := Reverse(needs); !reflect.DeepEqual(got, [][]int{nil, {0}, {0}, {1, 2}, nil}) {
		t.Errorf("reverse %v", got)
	}
	if path, sum := CriticalPath(needs, []time.Duration{1, 2, 5, 1, 6}); !slices.Equal(path, []int{3, 2, 0}) || sum != 7 {
		t.Errorf("critical path %v of %d", path, sum)
	}
}

func TestEachTangleIsReportedOnce(t *testing.T) {
	got := Cycles([][]int{{1}, {2, 3}, {1}, {4}, {5}, {3, 4}, {6}})
	if want := [][]int{{1, 2}, {3, 4, 5}, {6}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAGraphHasEitherAFullOrderOrRealCycles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(1, 9).Draw(t, "n")
		needs := rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(0, n-1), 0, 2), n, n).Draw(t, "needs")
		order, cycles := Order(needs), Cycles(needs)
		if (len(order) == n) != (len(cycles) == 0) {
			t.Fatalf("order %v with cycles %v", order, cycles)
		}
		for i, node := range order {
			for _, need := range needs[node] {
				if !slices.Contains(order[:i], need) {
					t.Fatalf("%d precedes its need %d in %v", node, need, order)
				}
			}
		}
		for _, cycle := range cycles {
			for i, node := range cycle {
				if !slices.Contains(needs[node], cycle[(i+1)%len(cycle)]) {
					t.Fatalf("%v is no cycle", cycle)
				}
			}
		}
	})
}

func TestDepthHasNoLimit(t *testing.T) {
	const n = 100_000
	needs := make([][]int, n)
	for i := range n - 1 {
		needs[i] = []int{i + 1}
	}
	path, sum := CriticalPath(needs, slices.Repeat([]time.Duration{1}, n))
	if len(path) != n || sum != n || len(Closure(needs, []int{0})) != n || Cycles(needs) != nil {
		t.Errorf("a chain of %d has a path of %d", n, len(path))
	}
	needs[n-1] = []int{0}
	if cycles := Cycles(needs); len(cycles) != 1 || len(cycles[0]) != n {
		t.Errorf("a ring has %d cycles", len(cycles))
	}
}
