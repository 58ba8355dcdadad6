package batch

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	pageReleases = 200
	// pageBytes leaves room for JSON's base64 within Temporal's 2 MiB.
	pageBytes = 1400 << 10
)

// Answer answers for a page of the bundle's releases, sealed to the asker.
func (b *Batch) Answer(ctx context.Context, in protocol.InspectInput) (page protocol.InspectPage, err error) {
	if in.Question.Patience() > 0 {
		b.GiveUp = time.Now().Add(in.Question.Patience())
	}
	loaded, err := b.bundle(ctx, in.Call)
	if err != nil {
		return page, err
	}
	releases := loaded.Stack.Releases
	if in.Question == protocol.QuestionCarry {
		page.Bundle, err = b.carry(ctx, in, loaded.Stack)
		return page, err
	}
	whole := func(findings []protocol.Finding, err error) (protocol.InspectPage, error) {
		if err == nil {
			page.Sealed, err = bundle.SealJSON(in.Recipient, findings)
		}
		return page, err
	}
	switch in.Question {
	case protocol.QuestionOwned:
		return whole(Persist(ctx, b, func() ([]protocol.Finding, error) {
			return inspect.Owned(ctx, b.Engine, in.Call, namespacesOf(releases), releases)
		}))
	case protocol.QuestionInstalled, protocol.QuestionKnown:
		return whole(Persist(ctx, b, func() ([]protocol.Finding, error) {
			return inspect.Known(ctx, b.Engine, in, namespacesOf(releases))
		}))
	case protocol.QuestionFind:
		return whole(b.find(ctx, in.Call, releases))
	case protocol.QuestionVet:
		return whole(Persist(ctx, b, func() ([]protocol.Finding, error) {
			found, err := b.Vet(ctx, in.Call)
			return []protocol.Finding{{Vetted: &found}}, err
		}))
	case protocol.QuestionAbandoned, protocol.QuestionPurge:
		findings, err := Persist(ctx, b, func() ([]protocol.Finding, error) {
			return b.abandoned(ctx, in.Call, releases, in.Question == protocol.QuestionPurge)
		})
		if in.Question == protocol.QuestionAbandoned && in.Call.Rules.Purges {
			b.showFreezes(ctx, in.Call, releases, in.Besides, findings)
		}
		return whole(findings, err)
	case protocol.QuestionOmit:
		return whole(nil, b.omit(ctx, in.Call, releases))
	case protocol.QuestionFreeze, protocol.QuestionUnfreeze:
		return whole(b.setFreeze(ctx, in, releases))
	}
	findings := b.ask(ctx, in.Call, releases[min(in.From, len(releases)):min(in.From+pageReleases, len(releases))], in.Question, in.Terms)
	if in.Question == protocol.QuestionPlan || in.Question == protocol.QuestionList || in.Question == protocol.QuestionStatus {
		b.showFreezes(ctx, in.Call, releases, in.Besides, findings)
	}
	if in.Question == protocol.QuestionHistory {
		if err := b.addFreezeHistory(ctx, in, releases[min(in.From, len(releases)):], findings); err != nil {
			return page, err
		}
	}
	if in.Call.Leave.Secret != "" {
		markClaims(findings)
	}
	for ctx.Err() == nil {
		if page.Sealed, err = bundle.SealJSON(in.Recipient, findings); err != nil || len(page.Sealed) <= pageBytes {
			break
		}
		if len(findings) > 1 {
			findings = findings[:len(findings)/2]
		} else {
			findings[0] = abridged(findings[0])
		}
	}
	if next := in.From + len(findings); next < len(releases) {
		page.Next = next
	}
	return page, err
}

func (b *Batch) bundle(ctx context.Context, call protocol.Call) (*bundle.Bundle, error) {
	return Persist(ctx, b, func() (*bundle.Bundle, error) { return b.Engine.Bundles.Load(ctx, call.Bundle) })
}

// find answers protocol.QuestionFind.
func (b *Batch) find(ctx context.Context, call protocol.Call, names []api.Release) ([]protocol.Finding, error) {
	releases := make([]api.Release, len(names))
	err := kube.Each(len(names), func(i int) (err error) {
		releases[i], err = Persist(ctx, b, func() (api.Release, error) { return inspect.Locate(ctx, b.Engine, call, names[i]) })
		return err
	})
	if err != nil {
		return nil, err
	}
	call.Bundle = "" // It has only the names.
	findings := b.ask(ctx, call, releases, protocol.QuestionHome, protocol.Terms{})
	for i := range findings {
		findings[i].StorageNamespace = releases[i].StorageNamespace
	}
	return findings, nil
}

// abridged leaves out first the diffs and then everything, so that a finding fits a payload.
func abridged(finding protocol.Finding) protocol.Finding {
	if !slices.ContainsFunc(finding.Objects, func(o protocol.ObjectChange) bool { return o.Diff != "" }) {
		return protocol.Finding{Name: finding.Name, Namespace: finding.Namespace, Error: fmt.Sprintf("the answer is larger than %d KiB", pageBytes>>10)}
	}
	for i := range finding.Objects {
		finding.Objects[i].Diff = ""
	}
	finding.Warnings = append(finding.Warnings, "the diffs are too large to show")
	return finding
}

func namespacesOf(releases []api.Release) (namespaces []string) {
	for _, release := range releases {
		namespaces = append(namespaces, release.RecordNamespace())
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}

// ask puts a question about each release. One that has no answer says why, and spoils no other's.
func (b *Batch) ask(ctx context.Context, call protocol.Call, releases []api.Release, question protocol.Question, terms protocol.Terms) []protocol.Finding {
	findings := make([]protocol.Finding, len(releases))
	_ = kube.Each(len(releases), func(i int) error { // Errors and panics go into the findings.
		call := call
		call.Release = releases[i]
		ask := func(release *inspect.Inspection) (protocol.Finding, error) {
			if question == protocol.QuestionCorrect {
				return b.correct(ctx, call, release)
			}
			return release.Ask(ctx, question, terms)
		}
		finding, err := persistFor(ctx, b, 0, question == protocol.QuestionResolve, func() (protocol.Finding, error) {
			return inspecting(ctx, b, call, ask)
		})
		if err != nil {
			finding = protocol.Finding{Revision: finding.Revision, Input: finding.Input}
			finding.Error, finding.Unreachable = err.Error(), fault.Classify(err).OfTheRoad()
			finding.Unrendered = fault.Classify(err).Cause == fault.CauseTemplateLacks
		}
		finding.Name, finding.Namespace = releases[i].Name, releases[i].Namespace
		findings[i] = finding
		return nil
	})
	return findings
}
