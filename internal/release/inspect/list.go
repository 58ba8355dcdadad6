package inspect

import (
	"context"
	"errors"
	"slices"

	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// list says what the newest revision runs. A release that is not installed has no listing.
func (s *Inspection) list(ctx context.Context) (protocol.Finding, error) {
	finding := s.finding()
	history, err := s.Records.History(ctx)
	head := history.SinceUninstall().Newest()
	if err != nil || head.Revision == 0 {
		return finding, err
	}
	mark, claim := head.MarkOrEmpty(), history.Claim()
	listing := &protocol.Listing{
		Status: head.Status.String(), Updated: head.Written(), Run: mark.Owner.Run, Origin: mark.Origin,
		Environment: claim.Environment, TestsFailed: mark.Tests == record.TestsFailed, Made: mark.Made, Proof: mark.Proof,
	}
	if mark.Tests.Open() {
		listing.Unsettled = "has tests that have not ended"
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
	objects, _ := body.Objects() // A manifest that does not parse was never applied.
	for _, object := range objects {
		listing.Images = appendImages(listing.Images, object.Object)
	}
	// Another tool's record would have every value masked, and whoever may see its pods sees its images.
	if len(mark.SecretPaths) > 0 {
		masker, err := s.diffMasker(ctx, nil, record.History{head})
		if err != nil {
			return finding, err
		}
		for i, image := range listing.Images {
			listing.Images[i] = masker.Apply(image)
		}
	}
	listing.Images = slices.Compact(slices.Sorted(slices.Values(listing.Images)))
	return finding, nil
}

// appendImages finds the containers of a pod's spec wherever an object has one.
func appendImages(images []string, node any) []string {
	fields, _ := node.(map[string]any)
	for key, value := range fields {
		items, _ := value.([]any)
		for _, item := range items {
			container, _ := item.(map[string]any)
			if image, _ := container["image"].(string); image != "" && (key == "containers" || key == "initContainers") {
				images = append(images, image)
			}
			images = appendImages(images, item)
		}
		images = appendImages(images, value)
	}
	return images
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
