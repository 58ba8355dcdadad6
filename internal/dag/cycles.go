package dag

import "slices"

// Cycles returns one cycle for each group of nodes that all need each other:
// the shortest through the group's lowest node, starting there. Each node of a
// cycle needs the next, and the last needs the first.
func Cycles(needs [][]int) [][]int {
	group := components(needs)
	reported := make([]bool, len(needs))
	var cycles [][]int
	for node := range needs {
		if reported[group[node]] {
			continue
		}
		reported[group[node]] = true
		if cycle := shortestCycle(needs, group, node); cycle != nil {
			cycles = append(cycles, cycle)
		}
	}
	return cycles
}

// components labels each node with one node of its strongly connected
// component, by Kosaraju's algorithm.
func components(needs [][]int) []int {
	dependents := Reverse(needs)
	group := slices.Repeat([]int{-1}, len(needs))
	for _, root := range slices.Backward(postorder(needs)) {
		for todo := []int{root}; len(todo) > 0; {
			node := todo[len(todo)-1]
			todo = todo[:len(todo)-1]
			if group[node] < 0 {
				group[node] = root
				todo = append(todo, dependents[node]...)
			}
		}
	}
	return group
}

func postorder(needs [][]int) []int {
	seen := make([]bool, len(needs))
	next := make([]int, len(needs))
	var order []int
	for root := range needs {
		if seen[root] {
			continue
		}
		seen[root] = true
		for path := []int{root}; len(path) > 0; {
			node := path[len(path)-1]
			if next[node] == len(needs[node]) {
				order, path = append(order, node), path[:len(path)-1]
				continue
			}
			need := needs[node][next[node]]
			next[node]++
			if !seen[need] {
				seen[need] = true
				path = append(path, need)
			}
		}
	}
	return order
}

func shortestCycle(needs [][]int, group []int, start int) []int {
	parent := map[int]int{start: -1}
	for queue := []int{start}; len(queue) > 0; queue = queue[1:] {
		for _, need := range needs[queue[0]] {
			if need == start {
				var cycle []int
				for node := queue[0]; node >= 0; node = parent[node] {
					cycle = append(cycle, node)
				}
				slices.Reverse(cycle)
				return cycle
			}
			if _, seen := parent[need]; !seen && group[need] == group[start] {
				parent[need] = queue[0]
				queue = append(queue, need)
			}
		}
	}
	return nil
}
