package pack

import (
	"bytes"
	"context"
	"encoding/json"

	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v3/pkg/chart"

	"github.com/helmflow/helmflow/internal/redact"
)

// Parser reads what charts and repositories hold. A worker's does so in another process.
type Parser interface {
	Describe(ctx context.Context, archive []byte) (Summary, error)
	// Add returns the archive with more files.
	Add(ctx context.Context, archive []byte, files []*File) ([]byte, error)
	// Index reads a repository's index.yaml, which comes in pieces.
	Index(ctx context.Context, pieces [][]byte) (Index, error)
}

// Summary is what a worker needs to know of an archive before it is rendered.
type Summary struct {
	Name, Version, AppVersion string
	// ContentDigest changes exactly when the files do.
	ContentDigest string
	// HasCRDs is whether the chart or any subchart, enabled or not, has crds/.
	HasCRDs bool
	// SubchartDefaults has the JSON of each subchart's values, if Chart.yaml lists no dependency. Otherwise Helm merges
	// them into the chart's own, which a record holds.
	SubchartDefaults []string
	// Locked and Newest are the dependencies that it lacks, by Chart.lock and by the ranges in Chart.yaml.
	Locked, Newest Lacks
}

// Lacks is what Contents.Missing returns.
type Lacks struct {
	Dependencies []Dependency
	Unknown      bool
	// Why says why they are Unknown.
	Why string
}

// Index is the little of an index.yaml that is needed, by chart name.
type Index map[string][]IndexEntry

// IndexEntry is one version of a chart.
type IndexEntry struct {
	Version string   `json:"version" yaml:"version"`
	URLs    []string `json:"urls" yaml:"urls"`
	Digest  string   `json:"digest" yaml:"digest"`
}

// maxIndexKept bounds an Index in memory. Aliases can make one far larger than its file.
const maxIndexKept = 64 << 20

// Size estimates the memory that the index holds.
func (i Index) Size() (size int) {
	const entryBytes, stringBytes = 64, 16
	for name, entries := range i {
		size += entryBytes + len(name)
		for _, entry := range entries {
			size += entryBytes + len(entry.Version) + len(entry.Digest)
			for _, url := range entry.URLs {
				size += stringBytes + len(url)
			}
		}
	}
	return size
}

// Here is the Parser that works in this process.
type Here struct{}

// Describe implements Parser.
func (Here) Describe(_ context.Context, archive []byte) (Summary, error) {
	contents, err := Open(archive)
	if err != nil {
		return Summary{}, err
	}
	lacks := func(update bool) Lacks {
		missing, err := contents.Missing(update)
		if err == nil && len(missing) > MaxDependencies {
			err = redact.Errorf("it has more than the limit of %d dependencies to fetch", MaxDependencies)
		}
		if err != nil {
			return Lacks{Unknown: true, Why: err.Error()}
		}
		return Lacks{Dependencies: missing}
	}
	metadata := contents.Chart.Metadata
	var defaults []string
	if len(metadata.Dependencies) == 0 {
		defaults = subchartDefaults(contents.Chart)
	}
	return Summary{
		Name: metadata.Name, Version: metadata.Version, AppVersion: metadata.AppVersion, ContentDigest: contents.Digest,
		HasCRDs: len(contents.Chart.CRDObjects()) > 0, Locked: lacks(false), Newest: lacks(true), SubchartDefaults: defaults,
	}, nil
}

func subchartDefaults(c *chart.Chart) (all []string) {
	for _, subchart := range c.Dependencies() {
		values, _ := json.Marshal(subchart.Values) // They were read through JSON.
		all = append(append(all, string(values)), subchartDefaults(subchart)...)
	}
	return all
}

// Add implements Parser.
func (Here) Add(_ context.Context, archive []byte, files []*File) ([]byte, error) {
	contents, err := Open(archive)
	if err != nil {
		return nil, err
	}
	if archive, err = Pack(contents.Chart.Name(), append(contents.Files, files...)); len(archive) > MaxArchiveBytes {
		return nil, ErrArchiveTooLarge
	}
	return archive, err
}

// Index implements Parser.
func (Here) Index(_ context.Context, pieces [][]byte) (Index, error) {
	var file struct {
		APIVersion string `json:"apiVersion" yaml:"apiVersion"`
		Entries    Index  `json:"entries" yaml:"entries"`
	}
	data := bytes.Join(pieces, nil)
	if json.Unmarshal(data, &file) != nil && yaml.Unmarshal(data, &file) != nil || file.APIVersion == "" {
		return nil, redact.Errorf("it is not the index of a chart repository: check the repository's URL")
	}
	if file.Entries.Size() > maxIndexKept {
		return nil, redact.Errorf("its versions and URLs take more than the limit of %d MiB", maxIndexKept>>20)
	}
	return file.Entries, nil
}
