package inspect

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"helm.sh/helm/v3/pkg/release"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// list says what the newest revision runs. A release that is not installed has no listing, and has a Reason while
// its uninstall is not final.
func (s *Inspection) list(ctx context.Context) (protocol.Finding, error) {
	finding := s.finding()
	_, history, _, err := s.survey(ctx)
	if err != nil {
		return finding, err
	}
	books, err := s.Ledger(ctx, history)
	if err != nil {
		return finding, err
	}
	finding.LastGiven = books.LastGiven(s.Run, history)
	head := history.SinceUninstall().Newest()
	if head.Revision == 0 {
		if len(history) > 0 {
			finding.Reason = books.Unsettled()
		}
		finding.Removed = books.Removed(s.Run)
		if books.Stamp == 0 && len(history) == 0 {
			_, err := s.Cluster.Typed.CoreV1().Namespaces().Get(ctx, s.Spec.RecordNamespace(), metav1.GetOptions{})
			finding.NoNamespace = fault.Absent(err) // Whoever may not read it could not create it either.
		}
		return finding, nil
	}
	mark, claim := head.MarkOrEmpty(), history.Claim()
	listing := &protocol.Listing{
		Status: head.Status.String(), Updated: head.Written(time.Now()), Run: mark.Owner.Run, Origin: mark.Origin,
		Environment: claim.Environment, TestsFailed: mark.Tests == record.TestsFailed, Made: mark.Made, Proof: books.Of(head).Proof,
		Unsettled: books.Unsettled(), Running: books.Running(history),
	}
	switch {
	case mark.Tests.Open():
		listing.Unsettled = "has tests that have not ended"
	case s.Spec.Test && mark.Tests != record.TestsPassed:
		listing.Unsettled = "has not passed its tests"
	}
	finding.Revision, finding.Stack, finding.Listing = head.Revision, claim.Stack, listing
	body, err := s.Body(ctx, head)
	if errors.Is(err, record.ErrCorrupt) {
		return finding, nil
	} else if err != nil {
		return finding, err
	}
	chart := body.ChartMetadata()
	listing.Chart, listing.Version, listing.AppVersion, listing.Updated = chart.Name, chart.Version, chart.AppVersion, body.Info.LastDeployed.Time
	listing.Images, err = s.images(ctx, head, books.Entries)
	if err != nil || head.Status != release.StatusFailed {
		return finding, err
	}
	tried := listing.Images
	deployed, _ := history.Deployed()
	listing.Images, err = s.images(ctx, deployed, books.Entries)
	listing.FailedImages = slices.DeleteFunc(tried, func(image string) bool { return slices.Contains(listing.Images, image) })
	return finding, err
}

// images returns a revision's, masked. It has none for revision 0, or for a corrupt record.
func (s *Inspection) images(ctx context.Context, head record.Head, entries []ledger.Entry) ([]string, error) {
	if head.Revision == 0 {
		return nil, nil
	}
	body, err := s.Body(ctx, head)
	if errors.Is(err, record.ErrCorrupt) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	images := body.Images()
	// Another tool's record, or a copy of one, has every value masked. That is worth it only where images have held a secret.
	mark := head.MarkOrEmpty()
	if len(mark.SecretPaths) > 0 || mark.Digest == "" && slices.ContainsFunc(entries, hasMaskedImage) {
		masker, err := s.diffMasker(ctx, nil, record.History{head})
		if err != nil {
			return nil, err
		}
		for i, image := range images {
			images[i] = masker.Apply(image)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(images))), nil
}

func hasMaskedImage(e ledger.Entry) bool {
	return slices.ContainsFunc(e.Images, func(image string) bool { return strings.Contains(image, redact.Mask) })
}

func (s *Inspection) versions(ctx context.Context) (protocol.Finding, error) {
	finding, err := s.list(ctx)
	if err != nil {
		return finding, err
	}
	newest, err := s.Newest(ctx)
	finding.Versions = new(protocol.Versions(newest))
	return finding, err
}
