package batch

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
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
	if namespace, narrowed := strings.CutSuffix(in.Selection, "/"+protocol.AnyRelease); narrowed {
		choice.Namespaces = []string{namespace}
	} else if in.Selection == protocol.WholeCluster {
		choice.Namespaces, err = Persist(ctx, b, func() ([]string, error) { return allNamespaces(ctx, cluster) })
		if err != nil {
			return nil, err
		}
		if choice.Namespaces == nil {
			choice.Namespaces = slices.Concat(namespacesOf(releases), in.Besides)
		}
	}
	choice.Besides = slices.Concat(choice.Besides, choice.Namespaces)
	find := func() (freeze.Set, error) { return freeze.Find(ctx, cluster, releases, choice.Besides) }
	before, err := Persist(ctx, b, find)
	if err != nil {
		return nil, err
	}
	lifts := in.Question == protocol.QuestionUnfreeze
	var named []api.Release
	if lifts {
		named = choice.Named(before)
		choice.Releases = including(releases, named)
	}
	after, err := Persist(ctx, b, func() (_ freeze.Set, err error) {
		if lifts {
			err = freeze.Lift(ctx, cluster, choice, before)
		} else {
			err = freeze.Impose(ctx, cluster, choice, *in.Freeze)
		}
		if err != nil {
			return nil, err
		}
		return find()
	})
	if err != nil {
		return nil, err
	}
	var warnings []string
	if !lifts && in.Selection == protocol.WholeCluster && !after.Anchored() {
		warnings = []string{"Leases in " + freeze.Anchor + " may not be written, so only the namespaces that are named here are covered"}
	}
	var findings []protocol.Finding
	findings, choice.Releases = standings(choice, named, before, after, lifts)
	_, err = Persist(ctx, b, func() (protocol.None, error) {
		return protocol.None{}, freeze.PutOnRecord(ctx, cluster, choice, *in.Freeze, lifts)
	})
	if err != nil {
		warnings = append(warnings, "the history will not show this: "+err.Error())
	}
	if len(findings) > 0 {
		findings[0].Warnings = warnings
	}
	return findings, nil
}

// allNamespaces returns nil if they may not be listed.
func allNamespaces(ctx context.Context, cluster *kube.Cluster) (names []string, _ error) {
	if allowed := cluster.AllowedNamespaces(); len(allowed) > 0 {
		return allowed, nil
	}
	list, err := cluster.Typed.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	if apierrors.IsForbidden(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, namespace := range list.Items {
		if namespace.Status.Phase != corev1.NamespaceTerminating {
			names = append(names, namespace.Name)
		}
	}
	return names, nil
}

func including(releases, more []api.Release) []api.Release {
	all, has := slices.Clone(releases), map[string]bool{}
	for i, release := range slices.Concat(releases, more) {
		if i >= len(releases) && !has[release.ID()] {
			all = append(all, release)
		}
		has[release.ID()] = true
	}
	return all
}

// standings says how the chosen releases stand, and which of them the command has changed. named are those that a lifted
// freeze has named. A namespace has a finding of its own only if no changed release speaks for it.
func standings(choice freeze.Choice, named []api.Release, before, after freeze.Set, lifts bool) (findings []protocol.Finding, changed []api.Release) {
	wasNamed, spokenFor := map[string]bool{}, map[string]bool{}
	for _, release := range named {
		wasNamed[release.ID()] = true
	}
	add := func(release api.Release) {
		before, after, namespace := before, after, release.RecordNamespace()
		if choice.Namespaces != nil { // No run heeds all of these namespaces.
			before, after = before.In(namespace), after.In(namespace)
		}
		finding := protocol.Finding{Name: release.Name, Namespace: release.Namespace, Answer: protocol.AnswerNothing}
		finding.Freeze = after.Longest(choice.Scope, release.ID())
		switch {
		case finding.Freeze != nil:
			finding.Answer = protocol.AnswerFrozen
		case !lifts && release.Name == protocol.AnyRelease:
			finding.Error = "the namespace does not exist, or its Leases may not be written"
		case wasNamed[release.ID()] || before.Longest(choice.Scope, release.ID()) != nil:
			finding.Answer = protocol.AnswerUnfrozen
		}
		findings = append(findings, finding)
		if !lifts && !finding.Failed() || finding.Answer == protocol.AnswerUnfrozen {
			changed, spokenFor[namespace] = append(changed, release), true
		}
	}
	for _, release := range choice.Releases {
		if release.Name != protocol.AnyRelease {
			add(release)
		}
	}
	for _, namespace := range choice.Namespaces {
		all := api.Release{Namespace: namespace, Name: protocol.AnyRelease}
		if !spokenFor[namespace] && (!lifts || wasNamed[all.ID()]) {
			add(all)
		}
	}
	return findings, changed
}

// addFreezeHistory adds to the history of each release the freezes that have covered it.
func (b *Batch) addFreezeHistory(ctx context.Context, in protocol.InspectInput, releases []api.Release, findings []protocol.Finding) error {
	cluster, err := b.Engine.Cluster(in.Call.Context)
	if err != nil {
		return err
	}
	byNamespace := map[string]map[string][]protocol.Past{}
	for i := range findings {
		if findings[i].Name == protocol.AnyRelease { // It is no release, and has only its namespace's freezes.
			findings[i] = protocol.Finding{Name: protocol.AnyRelease, Namespace: findings[i].Namespace}
		}
		finding, namespace := findings[i], releases[i].RecordNamespace()
		if byNamespace[namespace] == nil && !finding.Failed() {
			read := func() (map[string][]protocol.Past, error) { return freeze.History(ctx, cluster, namespace) }
			if byNamespace[namespace], err = Persist(ctx, b, read); err != nil {
				return err
			}
		}
		all := slices.Concat(finding.Past, byNamespace[namespace][finding.ID()])
		if len(all) == 0 && !finding.Failed() && finding.Name != protocol.AnyRelease {
			findings[i].Answer = protocol.AnswerUnrecorded
			continue
		}
		all = append(all, byNamespace[namespace][protocol.AnyRelease]...)
		findings[i].Past = slices.DeleteFunc(all, func(past protocol.Past) bool { return !in.Period.Has(past.At) })
	}
	return nil
}

// showFreezes adds to each finding about a stack's releases the freeze that holds it.
func (b *Batch) showFreezes(ctx context.Context, call protocol.Call, releases []api.Release, besides []string, findings []protocol.Finding) {
	found, err := b.freezes(ctx, call.Context, releases, besides)
	storage := map[string]string{}
	for _, release := range releases {
		storage[release.ID()] = release.StorageNamespace
	}
	for i, finding := range findings {
		release := api.Release{Name: finding.Name, Namespace: finding.Namespace, StorageNamespace: storage[finding.ID()]}
		findings[i].Freeze = found.Shown(freeze.ScopeOf(call), release)
		if err != nil && !findings[i].Failed() {
			findings[i].Warnings = append(findings[i].Warnings, "whether it is frozen is not known: "+err.Error())
		}
	}
}
