// Package pack packs local charts and finds out where remote ones lie and
// how to reach them. The starter uses it, so it links nothing of Helm's engine.
package pack

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"

	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// The limits of a chart. All but the first count its subcharts too.
const (
	MaxArchiveBytes  = 32 << 20
	maxUnpackedBytes = 100 << 20
	maxFileBytes     = 5 << 20
	maxEntries       = 20_000
	maxNesting       = 10
)

// ErrArchiveTooLarge is the error for an archive beyond MaxArchiveBytes.
var ErrArchiveTooLarge = redact.Errorf("the archive is larger than the limit of %d MiB", MaxArchiveBytes>>20)

var errUnpackedTooLarge = redact.Errorf("the chart unpacks to more than the limit of %d MiB", maxUnpackedBytes>>20)

// File is a file of a chart, named from the chart's root with slashes.
type File = loader.BufferedFile

// Contents is an archive that keeps the limits and that Helm can load.
type Contents struct {
	Files []*File
	Chart *chart.Chart
	// Digest covers the names and bytes of the files, and not how they were packed.
	Digest string
}

// Digest returns the "sha256:" digest of an archive.
func Digest(archive []byte) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(archive))
}

// Open checks an archive against the limits and then loads it.
func Open(archive []byte) (*Contents, error) {
	if len(archive) > MaxArchiveBytes {
		return nil, ErrArchiveTooLarge
	}
	// Helm gives each nested archive a budget of its own, so measure first.
	var found survey
	if err := found.archive(bytes.NewReader(archive), ""); err != nil {
		return nil, err
	}
	files, err := loader.LoadArchiveFiles(bytes.NewReader(archive))
	if err != nil {
		return nil, err
	}
	loaded, err := loader.LoadFiles(files)
	if err != nil {
		return nil, err
	}
	slices.Sort(found.sums)
	return &Contents{Files: files, Chart: loaded, Digest: Digest([]byte(strings.Join(found.sums, "\n")))}, nil
}

// Pack returns an archive whose bytes depend on the files and their order alone.
func Pack(chartName string, files []*File) ([]byte, error) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	out := tar.NewWriter(zipped)
	for _, file := range files {
		header := &tar.Header{Name: chartName + "/" + file.Name, Mode: 0o644, Size: int64(len(file.Data))}
		if err := out.WriteHeader(header); err != nil {
			return nil, redact.Errorf("pack %s: %w", file.Name, err)
		}
		if _, err := out.Write(file.Data); err != nil {
			return nil, redact.Errorf("pack %s: %w", file.Name, err)
		}
	}
	if err := errors.Join(out.Close(), zipped.Close()); err != nil {
		return nil, err
	}
	return archive.Bytes(), nil
}

// budget counts files against the limits.
type budget struct {
	entries int
	bytes   int64
}

func (b *budget) spend(name string, size int64) error {
	b.entries++
	b.bytes += size
	switch {
	case size > maxFileBytes:
		return redact.Errorf("%q is larger than the limit of %d MiB for one file of a chart", name, maxFileBytes>>20)
	case b.bytes > maxUnpackedBytes:
		return errUnpackedTooLarge
	case b.entries > maxEntries:
		return redact.Errorf("the chart has more than the limit of %d files and folders", maxEntries)
	case strings.Count("/"+name, "/charts/") > maxNesting:
		return redact.Errorf("subcharts are nested deeper than the limit of %d", maxNesting)
	}
	return nil
}

// survey streams through an archive and those nested in it, keeping no content.
type survey struct {
	budget
	parsed   yamlfile.Budget
	streamed int64
	sums     []string
}

func (s *survey) archive(packed io.Reader, prefix string) error {
	zipped, err := gzip.NewReader(packed)
	if err != nil {
		return redact.Errorf("not a chart archive: it is not gzipped")
	}
	entries := tar.NewReader(meter{zipped, &s.streamed})
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return redact.Errorf("read the archive: %w", err)
		}
		if err := s.entry(header, entries, prefix); err != nil {
			return err
		}
	}
}

func (s *survey) entry(header *tar.Header, content io.Reader, prefix string) error {
	_, name, _ := strings.Cut(strings.ReplaceAll(header.Name, `\`, "/"), "/")
	name = path.Clean(name)
	if err := s.spend(prefix+name, header.Size); err != nil {
		return err
	}
	if header.FileInfo().IsDir() || header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	if isSubchartArchive(name) {
		if err := s.archive(content, prefix+name+"/"); err != nil {
			return redact.Errorf("%q: %w", name, err)
		}
		return nil
	}
	data, err := io.ReadAll(content)
	if err != nil {
		return redact.Errorf("read %q: %w", name, err)
	}
	s.sums = append(s.sums, fmt.Sprintf("%q %x", prefix+name, sha256.Sum256(data)))
	return spendParsed(&s.parsed, name, data)
}

// spendParsed counts a file if it is one that Helm's loader parses.
func spendParsed(budget *yamlfile.Budget, name string, data []byte) error {
	if !slices.Contains([]string{"Chart.yaml", "Chart.lock", "values.yaml", "requirements.yaml", "requirements.lock"}, path.Base(name)) {
		return nil
	}
	if err := budget.Spend(data); err != nil {
		return redact.Errorf("%q: %w", name, err)
	}
	return nil
}

// isSubchartArchive reports whether Helm's loader unpacks the file.
func isSubchartArchive(name string) bool {
	for {
		inner, ok := strings.CutPrefix(name, "charts/")
		if !ok || strings.IndexAny(inner, "_.") == 0 {
			return false
		}
		var subchart string
		if subchart, name, ok = strings.Cut(inner, "/"); !ok {
			return path.Ext(subchart) == ".tgz"
		}
	}
}

// meter bounds the whole stream, for tar's own headers can be made endless too.
type meter struct {
	io.Reader
	total *int64
}

func (m meter) Read(p []byte) (int, error) {
	if *m.total > 2*maxUnpackedBytes {
		return 0, errUnpackedTooLarge
	}
	n, err := m.Reader.Read(p)
	*m.total += int64(n)
	return n, err
}
