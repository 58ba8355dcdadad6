package report

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/dag"
)

type node struct {
	name string
	// phase and took are empty without a run.
	phase api.Phase
	took  string
	// outside marks what a release needs but is not among the releases.
	outside bool
}

type graph struct {
	nodes []node
	needs [][]int
	// path is the critical path, and place is 1 + a node's index in it.
	path   []int
	place  map[int]int
	length time.Duration
}

// Graph draws the releases' dependencies as "text", "mermaid" or "dot". Where
// the statuses have phases and times, it shows them and the critical path.
func Graph(w io.Writer, format string, run api.RunStatus) error {
	draw := map[string]func(*graph) string{"text": (*graph).text, "mermaid": (*graph).mermaid, "dot": (*graph).dot}[format]
	if draw == nil {
		return fmt.Errorf("%q is not a format for graphs: use text, mermaid or dot", format)
	}
	return writeLog(w, draw(newGraph(run.Releases, run.Clusters, time.Now())))
}

func newGraph(releases []api.ReleaseStatus, clusters []api.ClusterStatus, now time.Time) *graph {
	// A release's name leaves out the cluster if all have the same.
	var run api.RunStatus
	if len(releases) > 0 && !slices.ContainsFunc(releases, func(r api.ReleaseStatus) bool { return r.Cluster != releases[0].Cluster }) {
		run.Cluster = releases[0].Cluster
	}
	g := &graph{place: map[int]int{}}
	index := map[[2]string]int{}
	var durations []time.Duration
	add := func(r *api.ReleaseStatus, outside bool) {
		index[[2]string{r.Cluster, r.ID()}] = len(g.nodes)
		took, _ := elapsed(r.Phase, r.StartedAt, r.FinishedAt, now)
		g.nodes = append(g.nodes, node{releaseName(&run, r), r.Phase, releaseSpan(r, now), outside})
		g.needs, durations = append(g.needs, nil), append(durations, took)
	}
	for _, r := range pointers(releases) {
		add(r, false)
	}
	for i, r := range releases {
		for _, need := range r.Needs {
			target, known := index[[2]string{r.Cluster, need}]
			if !known {
				namespace, name, _ := strings.Cut(need, "/")
				target = len(g.nodes)
				add(&api.ReleaseStatus{Cluster: r.Cluster, Namespace: namespace, Name: name}, true)
			}
			g.needs[i] = append(g.needs[i], target)
		}
	}
	needs := inWaves(g.needs, releases, clusters)
	if path, length := dag.CriticalPath(needs, append(durations, make([]time.Duration, len(needs)-len(durations))...)); length > 0 {
		g.path, g.length = slices.DeleteFunc(path, func(i int) bool { return i >= len(g.nodes) }), length
	}
	for place, i := range g.path {
		g.place[i] = place + 1
	}
	return g
}

// inWaves adds a node between each wave and the next, which follows all of the one and precedes all of the other.
func inWaves(needs [][]int, releases []api.ReleaseStatus, clusters []api.ClusterStatus) [][]int {
	waveOf := map[string]int{}
	for _, cluster := range clusters {
		waveOf[cluster.Name] = cluster.Wave
	}
	members := map[int][]int{}
	for i, r := range releases {
		members[waveOf[r.Cluster]] = append(members[waveOf[r.Cluster]], i)
	}
	needs = slices.Clone(needs)
	waves := slices.Sorted(maps.Keys(members))
	for w := 1; w < len(waves); w++ {
		for _, i := range members[waves[w]] {
			needs[i] = append(slices.Clip(needs[i]), len(needs))
		}
		needs = append(needs, members[waves[w-1]])
	}
	return needs
}

func (g *graph) critical(need, i int) bool { return g.place[need] > 0 && g.place[need]+1 == g.place[i] }

func (n node) state() string {
	switch {
	case n.outside:
		return "not selected"
	case n.phase == "":
		return ""
	}
	return phaseName(n.phase)
}

func (n node) label() []string {
	if state := joinSet(", ", n.state(), n.took); state != "" {
		return []string{n.name, state}
	}
	return []string{n.name}
}

// text lists the releases by their depth in the graph. A drawn tree would
// repeat shared dependencies, and grow as wide as the longest chain.
func (g *graph) text() string {
	depth, order := make([]int, len(g.nodes)), make([]int, len(g.nodes))
	for _, i := range dag.Order(g.needs) {
		for _, need := range g.needs[i] {
			depth[i] = max(depth[i], depth[need]+1)
		}
	}
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return depth[a] - depth[b] })
	t := table{{"DEPTH", "RELEASE", "PHASE", "TIME", "NEEDS"}}
	for _, i := range order {
		n := g.nodes[i]
		t = append(t, []string{strconv.Itoa(depth[i]), n.name, n.state(), n.took, g.names(g.needs[i], ", ")})
	}
	if len(g.path) == 0 {
		return t.text()
	}
	return t.text() + "\ncritical path, " + duration(g.length) + ": " + g.names(g.path, " -> ") + "\n"
}

func (g *graph) names(nodes []int, separator string) string {
	var names []string
	for _, i := range nodes {
		names = append(names, g.nodes[i].name)
	}
	return strings.Join(names, separator)
}

func (g *graph) mermaid() string {
	var out strings.Builder
	out.WriteString("flowchart LR\n")
	for i, n := range g.nodes {
		label := n.label()
		for line := range label {
			label[line] = escapeRunes(label[line], "#%d;", " -,./")
		}
		fmt.Fprintf(&out, "  n%d[\"%s\"]\n", i, strings.Join(label, "<br>"))
		if n.phase != "" {
			fmt.Fprintf(&out, "  style n%d fill:%s,color:#000,stroke-width:%dpx\n", i, lookOf(n.phase).fill, g.stroke(i))
		}
	}
	for i, needs := range g.needs {
		for _, need := range needs {
			arrow := "-->"
			if g.critical(need, i) {
				arrow = "==>"
			}
			fmt.Fprintf(&out, "  n%d %s n%d\n", need, arrow, i)
		}
	}
	return out.String()
}

func (g *graph) stroke(i int) int {
	if g.place[i] > 0 {
		return 3
	}
	return 1
}

var dotText = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;", "\n", `\n`)

func (g *graph) dot() string {
	var out strings.Builder
	out.WriteString("digraph releases {\n  rankdir=LR;\n  node [shape=box];\n")
	for i, n := range g.nodes {
		fmt.Fprintf(&out, `  n%d [label="%s"`, i, dotText.Replace(strings.Join(n.label(), "\n")))
		if n.phase != "" {
			fmt.Fprintf(&out, `, style=filled, fillcolor="%s", penwidth=%d`, lookOf(n.phase).fill, g.stroke(i))
		}
		out.WriteString("];\n")
	}
	for i, needs := range g.needs {
		for _, need := range needs {
			style := ""
			if g.critical(need, i) {
				style = " [penwidth=3]"
			}
			fmt.Fprintf(&out, "  n%d -> n%d%s;\n", need, i, style)
		}
	}
	return out.String() + "}\n"
}
