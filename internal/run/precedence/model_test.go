package precedence_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/precedence"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// The model moves runs one stage at a time, in any order, and asks the rule wherever helmflow does.
// e2e/shared has the same experiment on the real thing.

const releases = 3

type run struct {
	precedence.Party
	// wants is what it makes of each release that it selects.
	wants string
	nodes map[int]*node
	// announced is false for as long as a rollout waits for the cluster's wave.
	announced bool
}

type node struct {
	stage     precedence.Stage
	phase     api.Phase
	contested bool
	yield     *protocol.Yield
	// left is the revision that it has ended with.
	left int
}

func (r *run) open() bool {
	for _, n := range r.nodes {
		if n.phase == "" {
			return true
		}
	}
	return false
}

type world struct {
	*rand.Rand
	runs []*run
	// commands has the run that each command follows, oldest first.
	commands  []*run
	content   [releases]string
	revisions [releases]int
	holders   [releases]*run
	log       []string
}

func (w *world) command() {
	r := &run{Party: precedence.Party{ID: fmt.Sprint(len(w.commands)), StartedAt: time.Unix(int64(len(w.commands)), 0), Operation: api.OperationDeploy}, nodes: map[int]*node{}}
	selection := 1 + w.IntN(1<<releases-1)
	if w.IntN(2) == 0 {
		selection = 1<<releases - 1
	}
	for i := range releases {
		if selection>>i&1 == 1 {
			r.nodes[i] = &node{}
		}
	}
	switch r.wants = []string{"one", "one", "two", "gone", "back"}[w.IntN(5)]; r.wants {
	case "gone":
		r.Operation = api.OperationUninstall
	case "back":
		r.Operation = api.OperationRollback
	default:
		r.Work = fmt.Sprint(r.wants, selection)
	}
	for _, other := range slices.Backward(w.runs) {
		if other.open() && r.Rank(other.Party, time.Now()) == precedence.Alike && precedence.Attaches(w.pasts(other)) {
			w.commands, w.log = append(w.commands, other), append(w.log, "attach to "+other.ID)
			return
		}
	}
	w.runs, w.commands, w.log = append(w.runs, r), append(w.commands, r), append(w.log, fmt.Sprintf("start %s: %s of %03b", r.ID, r.wants, selection))
}

func (w *world) pasts(r *run) (pasts []precedence.Past) {
	for i, n := range r.nodes {
		pasts = append(pasts, precedence.Past{
			Phase: n.phase, Moved: n.phase.Succeeded() && n.left != w.revisions[i],
			Claimed: slices.ContainsFunc(w.runs, func(other *run) bool { return other.StartedAt.After(r.StartedAt) && other.nodes[i] != nil }),
		})
	}
	return pasts
}

func (w *world) announce(r *run) {
	r.announced = true
	for _, other := range w.runs {
		for i, n := range r.nodes {
			if other == r || !other.announced || other.nodes[i] == nil {
				continue
			}
			switch precedence.Meet(r.Rank(other.Party, time.Now()), other.open()) {
			case precedence.GiveUp:
				w.ask(r, i, protocol.Yield{})
			case precedence.Displace:
				n.contested = true
				w.ask(other, i, protocol.Yield{Early: true})
			}
		}
	}
}

func (w *world) ask(r *run, i int, yield protocol.Yield) {
	n := r.nodes[i]
	if n.yield == nil || n.yield.Early || yield.Now {
		n.yield = &yield
	}
	if n.phase == "" && precedence.GivesWay(n.stage, *n.yield) {
		w.end(r, i, api.PhaseSuperseded)
	}
}

func (w *world) end(r *run, i int, phase api.Phase) {
	if r.nodes[i].phase, r.nodes[i].left = phase, w.revisions[i]; w.holders[i] == r {
		w.holders[i] = nil
	}
}

func (w *world) advance(r *run, i int) {
	n, holder := r.nodes[i], w.holders[i]
	locked := holder != nil && holder.nodes[i].stage > precedence.Preparing
	switch {
	case n.stage == precedence.Queued && !n.contested && !locked && w.content[i] == r.wants && r.Operation == api.OperationDeploy:
		w.end(r, i, api.PhaseUnchanged)
	case n.stage == precedence.Queued && holder != nil:
		switch precedence.Meet(r.Rank(holder.Party, time.Now()), true) {
		case precedence.GiveUp:
			w.end(r, i, api.PhaseSuperseded)
		case precedence.Displace:
			w.ask(holder, i, protocol.Yield{Early: holder.wants == r.wants, Now: w.IntN(10) == 0})
		}
	case n.stage == precedence.Queued:
		w.holders[i], n.stage = r, precedence.Preparing
	case n.stage == precedence.Preparing && w.content[i] == r.wants:
		w.end(r, i, api.PhaseUnchanged)
	case n.stage == precedence.Concluding:
		w.content[i] = r.wants
		w.end(r, i, api.PhaseDeployed)
	default:
		if n.stage++; n.stage == precedence.Writing {
			w.content[i], w.revisions[i] = "half of "+r.wants, w.revisions[i]+1
		}
		if n.yield != nil {
			w.ask(r, i, *n.yield)
		}
	}
}

func (w *world) step() {
	r, i := w.runs[w.IntN(len(w.runs))], w.IntN(releases)
	switch n := r.nodes[i]; {
	case !r.announced && w.IntN(4) == 0:
		w.log = append(w.log, "announce "+r.ID)
		w.announce(r)
	case n == nil || n.phase != "":
	case w.IntN(100) == 0 && n.stage != precedence.Concluding:
		w.log = append(w.log, fmt.Sprint("cancel ", r.ID, "/", i))
		w.end(r, i, api.PhaseCancelled)
	case r.announced:
		w.advance(r, i)
		w.log = append(w.log, fmt.Sprintf("%s/%d is at %d %s", r.ID, i, n.stage, n.phase))
	}
}

func TestEachReleaseEndsAsTheNewestCommandThatSucceededHasAsked(t *testing.T) {
	checked := 0
	for seed := range uint64(20_000) {
		w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), content: [releases]string{"one", "one", "one"}}
		for range 2 + w.IntN(2) {
			w.command()
			for range w.IntN(40) {
				w.step()
			}
		}
		for slices.ContainsFunc(w.runs, (*run).open) {
			w.step()
		}
		for i := range releases {
			// If the newest command that wanted it has not succeeded, that one has said why.
			newest := slices.DeleteFunc(slices.Clone(w.commands), func(r *run) bool { return r.nodes[i] == nil })
			if len(newest) == 0 {
				continue
			}
			r := newest[len(newest)-1]
			if checked++; r.nodes[i].phase == api.PhaseSuperseded || r.nodes[i].phase.Succeeded() && w.content[i] != r.wants {
				t.Fatalf("seed %d: release %d is %q, and the newest command, which wants %q, has ended %s:\n%q", seed, i, w.content[i], r.wants, r.nodes[i].phase, w.log)
			}
		}
	}
	if checked == 0 {
		t.Fatal("nothing was checked")
	}
}
