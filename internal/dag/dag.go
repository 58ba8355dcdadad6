// Package dag answers questions about a dependency graph in which needs[i]
// lists the nodes that node i needs. Every result is deterministic, so that
// workflows can use it, and nothing recurses, so depth has no limit.
package dag

import (
	"container/heap"
	"slices"
	"time"
)

// Order returns the nodes so that each follows all that it needs, the lowest
// ready node first. It leaves out those on a cycle and those that need one, so
// the graph is acyclic if and only if the result is as long as needs.
func Order(needs [][]int) []int {
	dependents := Reverse(needs)
	unmet := make([]int, len(needs))
	var ready minHeap
	for node, list := range needs {
		if unmet[node] = len(list); len(list) == 0 {
			ready = append(ready, node)
		}
	}
	order := make([]int, 0, len(needs))
	for len(ready) > 0 {
		node := heap.Pop(&ready).(int)
		order = append(order, node)
		for _, dependent := range dependents[node] {
			if unmet[dependent]--; unmet[dependent] == 0 {
				heap.Push(&ready, dependent)
			}
		}
	}
	return order
}

// Reverse returns, for each node, the nodes that need it, in ascending order.
func Reverse(needs [][]int) [][]int {
	dependents := make([][]int, len(needs))
	for node, list := range needs {
		for _, need := range list {
			dependents[need] = append(dependents[need], node)
		}
	}
	return dependents
}

// Closure returns the selected nodes and all that they need, directly or not,
// in ascending order.
func Closure(needs [][]int, selected []int) []int {
	seen := make([]bool, len(needs))
	var closure []int
	for todo := slices.Clone(selected); len(todo) > 0; {
		node := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if !seen[node] {
			seen[node] = true
			closure = append(closure, node)
			todo = append(todo, needs[node]...)
		}
	}
	slices.Sort(closure)
	return closure
}

// CriticalPath returns the chain whose durations add up to the most, from the
// node that starts it to the one that ends it, and that sum. It ignores the
// nodes that Order leaves out.
func CriticalPath(needs [][]int, durations []time.Duration) ([]int, time.Duration) {
	finish := make([]time.Duration, len(needs))
	previous := make([]int, len(needs))
	last := -1
	for _, node := range Order(needs) {
		previous[node] = -1
		for _, need := range needs[node] {
			if previous[node] < 0 || finish[need] > finish[node] {
				previous[node], finish[node] = need, finish[need]
			}
		}
		finish[node] += durations[node]
		if last < 0 || finish[node] >= finish[last] {
			last = node
		}
	}
	if last < 0 {
		return nil, 0
	}
	var path []int
	for node := last; node >= 0; node = previous[node] {
		path = append(path, node)
	}
	slices.Reverse(path)
	return path, finish[last]
}

type minHeap []int

func (h minHeap) Len() int           { return len(h) }
func (h minHeap) Less(i, j int) bool { return h[i] < h[j] }
func (h minHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *minHeap) Push(node any)     { *h = append(*h, node.(int)) }

func (h *minHeap) Pop() any {
	node := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return node
}
