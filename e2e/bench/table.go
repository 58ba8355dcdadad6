package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

type cell struct{ tool, phase string }

type table map[cell][]sample

func median[T cmp.Ordered](samples []sample, of func(sample) T) T {
	var values []T
	for _, s := range samples {
		values = append(values, of(s))
	}
	slices.Sort(values)
	return values[len(values)/2]
}

func took(s sample) time.Duration { return s.took }

// print writes the workload's results as Markdown.
func (t table) print(w workload) {
	fmt.Printf("\n### %s\n\n| tool | phase | seconds | range | ÷ helmflow | requests | peak MB |\n|---|---|---|---|---|---|---|\n", w.name)
	for _, tool := range w.tools {
		for _, p := range phases {
			samples := t[cell{tool.name, p.name}]
			if len(samples) == 0 {
				continue
			}
			ratio, memory := "", ""
			if ours := t[cell{helmflow.name, p.name}]; len(ours) > 0 && tool.name != helmflow.name {
				ratio = fmt.Sprintf("%.2f", float64(median(samples, took))/float64(median(ours, took)))
			}
			if peak := median(samples, func(s sample) int64 { return s.memory }); peak > 0 {
				memory = fmt.Sprint(peak / 1e6)
			}
			slices.SortFunc(samples, func(a, b sample) int { return cmp.Compare(a.took, b.took) })
			fmt.Printf("| %s | %s | %.2f | %.2f–%.2f | %s | %d | %s |\n", tool.name, p.name, median(samples, took).Seconds(),
				samples[0].took.Seconds(), samples[len(samples)-1].took.Seconds(), ratio, median(samples, func(s sample) int { return s.requests }), memory)
		}
	}
}
