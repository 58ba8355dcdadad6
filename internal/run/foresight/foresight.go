// Package foresight makes one plan of those of a stack's releases, each of which has seen only the cluster as it is now.
package foresight

import (
	"cmp"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/dag"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Together judges the findings of a stack's releases as one plan, and returns their order. waits has, for each,
// the positions of those that go before it. It changes the findings.
func Together(releases []api.Release, findings []protocol.Finding, waits [][]int) (order []int) {
	// unborn marks the releases that are not there yet, and moving those that change. Each also marks those that need one.
	unborn, moving := make([]bool, len(findings)), make([]bool, len(findings))
	made := map[object]string{}
	moved, newNamespaces := changed(findings)
	order = dag.Order(waits)
	for _, i := range order {
		f := &findings[i]
		early := slices.ContainsFunc(waits[i], func(j int) bool { return unborn[j] })
		awaits := slices.ContainsFunc(waits[i], func(j int) bool { return moving[j] })
		guest := slices.ContainsFunc(f.Objects, func(o protocol.ObjectChange) bool {
			maker := newNamespaces[o.Namespace]
			return maker != "" && maker != f.ID()
		})
		settle(f, early, awaits, guest)
		for _, j := range waits[i] {
			if before := findings[j]; Fails(before) {
				f.BlockedBy = cmp.Or(f.BlockedBy, before.ID())
			} else {
				f.BlockedBy = cmp.Or(f.BlockedBy, before.BlockedBy)
			}
		}
		share(f, releases[i], made, moved)
		moving[i] = awaits || f.Answer != protocol.AnswerNothing
		unborn[i] = early || f.Answer == protocol.AnswerInstall || f.Answer == protocol.AnswerUnverified
	}
	return order
}

// changed returns the objects that go from one release to another, and for each new namespace a release that creates it.
func changed(findings []protocol.Finding) (moved map[object]bool, newNamespaces map[string]string) {
	moved, newNamespaces = map[object]bool{}, map[string]string{}
	for _, f := range findings {
		for _, o := range f.Objects {
			if o.Change == protocol.ChangeMove {
				moved[object{o.Kind, o.Namespace, o.Name, false}] = true
			} else if o.Change == protocol.ChangeCreate && o.Kind == "Namespace" {
				newNamespaces[o.Name] = f.ID()
			}
		}
	}
	return moved, newNamespaces
}

// Fails reports whether a deploy is foretold to fail on a release.
func Fails(f protocol.Finding) bool { return len(f.Fails) > 0 || f.Failed() && !f.Unreachable }

// settle decides what depends on whether the releases before it bring something. guest says that it has an object in a
// namespace which another release creates.
func settle(f *protocol.Finding, early, awaits, guest bool) {
	// A template may insist on what a dependency brings, by lookup or by Capabilities.
	if early && f.Unrendered {
		f.Answer, f.Reason, f.Error = protocol.AnswerUnverified, "it does not render before its dependencies are deployed: "+f.Error, ""
	}
	if f.Answer == protocol.AnswerUnverified && !awaits {
		f.Fails = append(f.Fails, "none of the releases that it needs changes, so none brings what it lacks")
	}
	for _, doubt := range f.Doubts {
		switch {
		case awaits:
			f.MayFail = append(f.MayFail, "unless the changes of what it needs allow it: "+doubt)
		case guest:
			f.MayFail = append(f.MayFail, "unless another release creates the namespace in time: "+doubt)
		default:
			f.Fails = append(f.Fails, doubt)
		}
	}
	f.Doubts = nil
}

type object struct {
	kind, namespace, name string
	unowned               bool
}

// share finds the objects that a release before has made or taken over already, as each was planned without the others.
func share(f *protocol.Finding, release api.Release, made map[object]string, moved map[object]bool) {
	goesAhead := !Fails(*f) && f.BlockedBy == ""
	var fresh []object
	f.Objects = slices.DeleteFunc(f.Objects, func(o protocol.ObjectChange) bool {
		key := object{o.Kind, o.Namespace, o.Name, o.Unowned}
		maker, again := made[key]
		takes := moved[key] && (o.Change == protocol.ChangeUpdate || o.Change == protocol.ChangeRecreate)
		switch {
		case o.Change != protocol.ChangeCreate && !takes:
		case !again:
			fresh = append(fresh, key)
		case o.Unowned:
			return true
		case !release.TakeOwnership:
			f.Fails = append(f.Fails, o.Kind+"/"+o.Name+" is also in the release "+maker+"; leave it out of one of the two")
		}
		return false
	})
	for i := 0; goesAhead && !Fails(*f) && i < len(fresh); i++ {
		made[fresh[i]] = f.ID()
	}
}

// AddAbandoned adds to the plan of a destroy what that leaves, or purges.
func AddAbandoned(plan, abandoned []protocol.Finding) {
	for _, left := range abandoned {
		i := slices.IndexFunc(plan, func(f protocol.Finding) bool { return f.ID() == left.ID() })
		if i < 0 {
			continue
		}
		plan[i].Objects = append(plan[i].Objects, left.Objects...)
		deletes := slices.ContainsFunc(left.Objects, func(o protocol.ObjectChange) bool { return o.Destructive })
		if deletes && plan[i].Answer == protocol.AnswerNothing {
			plan[i].Answer, plan[i].Reason = protocol.AnswerUninstall, "it has left something"
		}
	}
}
