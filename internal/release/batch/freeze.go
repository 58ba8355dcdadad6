package batch

import (
	"context"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/freeze"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// setFreeze freezes a bundle's releases or frees them, and says how each then stands.
func (b *Batch) setFreeze(ctx context.Context, in protocol.InspectInput, releases []api.Release) ([]protocol.Finding, error) {
	cluster, err := b.Engine.Cluster(in.Call.Context)
	if err != nil {
		return nil, err
	}
	choice := freeze.Choice{Scope: freeze.ScopeOf(in.Call), Selection: in.Selection, Releases: releases, Besides: in.Besides}
	find := func() (freeze.Set, error) { return freeze.Find(ctx, cluster, releases, in.Besides) }
	before, err := Persist(ctx, b, find)
	if err != nil {
		return nil, err
	}
	after, err := Persist(ctx, b, func() (_ freeze.Set, err error) {
		if in.Question == protocol.QuestionFreeze {
			err = freeze.Impose(ctx, cluster, choice, *in.Freeze)
		} else {
			err = freeze.Lift(ctx, cluster, choice, before)
		}
		if err != nil {
			return nil, err
		}
		return find()
	})
	var freed []api.Release
	findings := make([]protocol.Finding, len(releases))
	for i, release := range releases {
		findings[i] = protocol.Finding{Name: release.Name, Namespace: release.Namespace, Answer: protocol.AnswerNothing, Freeze: after.Longest(choice.Scope, release.ID())}
		if findings[i].Freeze != nil {
			findings[i].Answer = protocol.AnswerFrozen
		} else if before.Longest(choice.Scope, release.ID()) != nil {
			findings[i].Answer, freed = protocol.AnswerUnfrozen, append(freed, release)
		}
	}
	if err != nil {
		return findings, err
	}
	lifts := in.Question == protocol.QuestionUnfreeze
	if lifts {
		choice.Releases = freed
	}
	_, err = Persist(ctx, b, func() (protocol.None, error) {
		return protocol.None{}, freeze.PutOnRecord(ctx, cluster, choice, *in.Freeze, lifts)
	})
	if err != nil && len(findings) > 0 {
		findings[0].Warnings = []string{"the history will not show this: " + err.Error()}
	}
	return findings, nil
}

// addFreezeHistory adds to the history of each release the freezes that have covered it.
func (b *Batch) addFreezeHistory(ctx context.Context, in protocol.InspectInput, releases []api.Release, findings []protocol.Finding) error {
	cluster, err := b.Engine.Cluster(in.Call.Context)
	if err != nil {
		return err
	}
	byNamespace := map[string]map[string][]protocol.Past{}
	for i, finding := range findings {
		namespace := releases[i].RecordNamespace()
		if byNamespace[namespace] == nil && !finding.Failed() {
			read := func() (map[string][]protocol.Past, error) { return freeze.History(ctx, cluster, namespace) }
			if byNamespace[namespace], err = Persist(ctx, b, read); err != nil {
				return err
			}
		}
		findings[i].Past = slices.DeleteFunc(append(finding.Past, byNamespace[namespace][finding.ID()]...), func(past protocol.Past) bool {
			return !in.Period.Has(past.At)
		})
	}
	return nil
}

// showFreezes adds to each finding about a stack's releases the freeze that holds it.
func (b *Batch) showFreezes(ctx context.Context, call protocol.Call, releases []api.Release, besides []string, findings []protocol.Finding) {
	found, err := b.freezes(ctx, call.Context, releases, besides)
	for i := range findings {
		findings[i].Freeze = found.Longest(freeze.ScopeOf(call), findings[i].ID())
		if err != nil && !findings[i].Failed() {
			findings[i].Warnings = append(findings[i].Warnings, "whether it is frozen is not known: "+err.Error())
		}
	}
}
