package inspect

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/values"
)

// compare proves by the input's digest that the newest revision was made from the release, or says what differs.
func (s *Inspection) compare(ctx context.Context) (protocol.Finding, error) {
	finding := s.finding()
	history, err := s.Records.History(ctx)
	head := history.SinceUninstall().Newest()
	if err != nil || head.Revision == 0 {
		return finding, err
	}
	finding.Revision = head.Revision
	body, err := s.Body(ctx, head)
	if err != nil {
		return finding, err
	}
	mark, recorded := head.MarkOrEmpty(), values.FromRecord(body.Config())
	chartDigest := cmp.Or(mark.Made.Complete, mark.Made.Content)
	if s.Spec.Chart.Ref != "" || len(s.Spec.Chart.Archive) > 0 {
		fetched, err := s.Fetch(ctx, protocol.Chart{})
		if err != nil {
			return finding, err
		}
		// A chart that was carried in a bundle is on record with its dependencies' files among its own.
		if mark.Made.Content != fetched.FilesDigest && mark.Made.Content != fetched.ContentDigest {
			finding.Differs = protocol.DiffersInChart
			return finding, nil
		}
		chartDigest, finding.Dependencies = fetched.ContentDigest, fetched.Dependencies
		finding.ChartVersion, finding.ChartDigest = fetched.Version, fetched.Digest
	}
	wanted, shape, err := s.valuesWith(ctx, recorded)
	if err != nil {
		return finding, err
	}
	paths := changedPaths("", recorded, wanted)
	if len(paths) > 0 {
		finding.Differs, finding.ChangedValues = protocol.DiffersInValues, paths[:min(len(paths), listedPaths)]
		return finding, nil
	}
	digest, err := s.Digest(chartDigest, recorded)
	if !record.SameInput(record.WithShape(digest, shape), mark.Digest) {
		finding.Differs = protocol.DiffersInRest
	}
	return finding, err
}

// valuesWith returns the release's values as a record would hold them. Layers without content take it from recorded,
// and the values' shape is then unknown.
func (s *Inspection) valuesWith(ctx context.Context, recorded map[string]any) (_ map[string]any, shape string, _ error) {
	layers, err := s.Layers(ctx)
	if err != nil {
		return nil, "", err
	}
	borrows := false
	for i, layer := range layers {
		switch {
		case layer.Format != protocol.FormatRecorded:
		case layer.TargetPath == "":
			return recorded, "", nil
		default:
			layers[i], borrows = api.Values{TargetPath: layer.TargetPath, Data: []byte(values.Text(recorded, layer.TargetPath))}, true
		}
	}
	merged, err := values.Merge(s.Spec.HelmVersion, layers)
	if err != nil {
		return nil, "", err
	}
	if !borrows {
		shape = values.Shape(s.Spec.HelmVersion, layers, merged)
	}
	encoded, err := json.Marshal(merged)
	return values.FromRecord(encoded), shape, err
}
