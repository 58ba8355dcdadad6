package promotion

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// story is one release: as the checkout has it, as staging lists it, and what staging answers about it.
type story struct {
	release api.Release
	source  stackfile.Source
	listing protocol.Listing
	answer  protocol.Finding
	unread  error
	settled map[string]string

	readWith map[string]string
	asked    api.Stack
}

func newStory() *story {
	return &story{
		release: api.Release{
			Name: "db", Namespace: "shop", Chart: api.Chart{Ref: "corp/db", Version: "1.x"},
			Values: []api.Values{{Data: []byte("a: 1")}},
		},
		listing: protocol.Listing{
			Status: "deployed", Environment: "staging", Chart: "db", Version: "1.0.0",
			Made: protocol.Made{Content: "sha256:c", Complete: "sha256:c", Version: "1.0.0", Archive: "sha256:a"},
		},
		answer: protocol.Finding{Revision: 1},
	}
}

func (s *story) stack() *stackfile.Resolved {
	return &stackfile.Resolved{Name: "shop", Environment: "staging", Clusters: []stackfile.Cluster{{
		Name:    "eu",
		Stack:   api.Stack{Releases: []api.Release{s.release}, Repositories: []api.Repository{{Name: "corp"}}},
		Sources: map[string]stackfile.Source{"shop/db": s.source},
		Entries: map[string]string{"shop/db": "helmflow.yaml#1"},
	}}}
}

func (s *story) Read(_ context.Context, vars map[string]string) (*stackfile.Resolved, error) {
	s.readWith = vars
	return s.stack(), s.unread
}

func (s *story) Compare(_ context.Context, staged *stackfile.Resolved) ([][]protocol.Finding, error) {
	s.asked = staged.Clusters[0].Stack
	return [][]protocol.Finding{[]protocol.Finding{s.answer}[:len(s.asked.Releases)]}, nil
}

func (s *story) survey() (*Promotion, error) {
	listed := protocol.Finding{Name: "db", Namespace: "shop", Stack: "shop", Revision: 1, Listing: &s.listing}
	return Survey(s.stack(), [][]protocol.Finding{{listed}}, s.settled)
}

// promote returns the differences, and the chart that the other environment gets.
func (s *story) promote(t *testing.T) (string, api.Chart) {
	t.Helper()
	p, err := s.survey()
	require.NoError(t, err)
	require.NoError(t, p.Prove(t.Context(), s))
	to := s.stack()
	p.Apply(to)
	return p.Differences(), to.Clusters[0].Stack.Releases[0].Chart
}

type digests = map[string]string

func (s *story) sources(recorded, here digests) {
	s.listing.Made.Sources, s.release.Provenance.Sources = recorded, here
}

func TestWhatIsNotProvedTheSameIsADifference(t *testing.T) {
	for want, change := range map[string]func(*story){
		"other sources than staging runs on eu: a.yaml; gone.yaml; new.yaml": func(s *story) {
			s.sources(digests{"a.yaml": "1", "b.yaml": "1", "gone.yaml": "1"},
				digests{"a.yaml": "2", "b.yaml": "1", "new.yaml": "1"})
		},
		"other valuesFrom or SOPS files": func(s *story) { s.sources(nil, digests{"a.yaml": "1"}) },
		"cannot be compared without the key: deploy staging once": func(s *story) {
			s.sources(nil, digests{"a.yaml": "1"})
			s.listing.Made.Complete, s.source.Unknown = "", []string{"the key"}
		},
		"other values than staging runs on eu (from the commit abc): a.b": func(s *story) {
			s.listing.Origin.Commit = "abc"
			s.answer.Differs, s.answer.ChangedValues = protocol.DiffersInValues, []string{"a.b"}
		},
		"other patches, images":                 func(s *story) { s.answer.Differs = protocol.DiffersInRest },
		"has changed while it was compared":     func(s *story) { s.answer.Revision = 2 },
		"cannot be compared: no such Secret":    func(s *story) { s.answer.Error = "no such Secret" },
		"cannot be read for staging: no file":   func(s *story) { s.unread = errors.New("no file") },
		"has values from --set":                 func(s *story) { s.listing.Made.Overridden = true },
		"asks for 2.x, and shop/db on eu runs ": func(s *story) { s.release.Chart.Version = "2.x" },
	} {
		s := newStory()
		change(s)
		differences, _ := s.promote(t)
		require.Contains(t, differences, want)
	}
}

func TestRecordedSourcesAreComparedWithoutSendingValuesOrCredentials(t *testing.T) {
	s := newStory()
	s.sources(digests{"a.yaml": "1", "$HOST": "2"}, digests{"a.yaml": "1", "$HOST": stackfile.Unread})
	s.source.Unknown = []string{"the key"}
	differences, chart := s.promote(t)
	require.Empty(t, differences)
	require.Equal(t, api.Chart{Ref: "corp/db", Version: "1.0.0", Digest: "sha256:a"}, chart)
	require.Equal(t, []api.Values{{Format: protocol.FormatRecorded}}, s.asked.Releases[0].Values)
	require.Empty(t, s.asked.Repositories)
}

func TestARemoteChartWhoseArchiveIsNotOnRecordIsResolvedAtItsVersion(t *testing.T) {
	s := newStory()
	s.listing.Made.Version, s.listing.Made.Archive = "", ""
	s.answer.ChartVersion, s.answer.ChartDigest = "1.0.0", "sha256:found"
	differences, chart := s.promote(t)
	require.Empty(t, differences)
	require.Equal(t, "1.0.0", s.asked.Releases[0].Chart.Version)
	require.Equal(t, "sha256:found", chart.Digest)
}

func TestAReferenceThatNowLeadsToAnotherChartIsADifferenceAndIsNotPinned(t *testing.T) {
	s := newStory()
	s.release.Chart, s.answer.Differs = api.Chart{Ref: "https://example.com/db-1.1.0.tgz"}, protocol.DiffersInChart
	differences, chart := s.promote(t)
	require.Contains(t, differences, "shop/db has other files")
	require.Equal(t, s.release.Chart.Ref, s.asked.Releases[0].Chart.Ref)
	require.Equal(t, s.release.Chart, chart)
}

func TestTheCheckoutIsComparedWithStagingsValueOfAVariableThatAFlagSettles(t *testing.T) {
	s := newStory()
	s.listing.Made.Vars, s.listing.Made.Given = map[string]string{"tag": "1", "size": "2"}, []string{"size", "tag"}
	s.settled = map[string]string{"tag": "9", "canary": "5"}
	s.promote(t)
	require.Equal(t, map[string]string{"tag": "1", "size": "2", "canary": "5"}, s.readWith)
}

func TestAVariableThatIsNotAsStagedIsNamed(t *testing.T) {
	s := newStory()
	s.listing.Made.Vars = map[string]string{"tag": "1", "size": "2"}
	s.settled = map[string]string{"tag": "9", "size": "2", "canary": "5"}
	p, err := s.survey()
	require.NoError(t, err)
	require.Equal(t, []string{
		"--var canary=5 is not as staged: staging runs with no canary",
		"--var tag=9 is not as staged: staging runs with tag=1",
	}, p.Warnings())
}

func TestAnUnsettledReleaseIsRefusedBeforeAnyComparison(t *testing.T) {
	s := newStory()
	s.listing.Unsettled = "has tests that have not ended"
	_, err := s.survey()
	require.ErrorContains(t, err, "shop/db on eu has tests that have not ended")
}
