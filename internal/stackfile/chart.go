package stackfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

func (l *loader) chart(ctx context.Context, d *draft, chosen bool) api.Chart {
	if d.Chart.broken || d.Repo.broken || d.ChartContent.broken || d.Manifests.broken {
		return api.Chart{}
	}
	if d.Chart.value != "" {
		chart := l.locate(d)
		chart.Digest = string(d.Digest.value)
		if d.Digest.usable() && chart.Path != "" && !strings.HasSuffix(chart.Path, "gz") {
			l.fault(d.Digest.at, "digest pins an archive, and the chart of release %s is a directory: remove it", d.name)
		}
		if chart.Verify = d.Verify.value; chart.Verify && d.Keyring.usable() {
			chart.Keyring = l.contentOf("keyring", d.Keyring)
		}
		return chart
	}
	if !d.Manifests.isSet() && !d.ChartContent.isSet() {
		l.fault(d.at, "release %s has nothing to install: add chart or manifests", d.name)
		return api.Chart{}
	}
	if d.Repo.isSet() || d.Version.isSet() || d.Digest.isSet() || d.Verify.value {
		l.fault(cmp.Or(d.Repo.at, d.Version.at, d.Digest.at, d.Verify.at), "repo, version, digest and verify are for a chart, and release %s has manifests or chartContent: remove them", d.name)
	}
	if d.Manifests.isSet() {
		return api.Chart{Archive: l.manifestChart(ctx, d, chosen)}
	}
	return api.Chart{Archive: d.ChartContent.value}
}

func looksLocal(chart string) bool {
	return !strings.Contains(chart, "://") &&
		(strings.HasPrefix(chart, ".") || filepath.IsAbs(chart) || strings.HasSuffix(chart, ".tgz") || strings.HasSuffix(chart, ".tar.gz"))
}

func (l *loader) locate(d *draft) api.Chart {
	ref, at := d.Chart.value, d.Chart.at
	remote := api.Chart{Ref: ref, Repo: string(d.Repo.value), Version: string(d.Version.value)}
	repository, name, _ := strings.Cut(ref, "/")
	isURL := strings.Contains(ref, "://")
	switch {
	case d.Repo.isSet() && (isURL || looksLocal(ref)):
		l.fault(d.Repo.at, "repo goes with a chart's name, but release %s has a path or a URL: remove one or the other", d.name)
	case isURL:
		if problem := repositoryURL(ref).check(decoder{}); problem != nil {
			l.fault(at, "chart: %v", problem)
		}
	case d.Repo.isSet(), name != "" && slices.Contains(l.repositoryNames(), repository):
	case looksLocal(ref), l.localProblem(at.path(ref)) == nil:
		if problem := l.localProblem(at.path(ref)); problem != nil {
			l.fault(at, "chart: %s: %s", at.path(ref), problem)
		}
		return api.Chart{Path: absolute(at.path(ref))}
	case name == "":
		l.fault(at, "chart: %q does not say where it is: write REPOSITORY/NAME, ./DIRECTORY or an oci:// URL, or add repo: URL", ref)
	case l.KnownRepository == nil || !l.KnownRepository(repository):
		l.fault(at, "chart: there is no repository %q and no chart at %s: %s", repository, at.path(ref),
			l.suggest(repository, l.repositoryNames(), "add it under repositories, or with helm repo add"))
	}
	return remote
}

// localProblem says why there is no chart at path, if there is none.
func (l *loader) localProblem(path string) error {
	return l.localCharts.get(path, func() error {
		info, err := os.Stat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return errors.New(l.noSuchFile(path))
		case err != nil:
			return yamlfile.WithoutPath(err)
		case !info.IsDir():
			return unless(strings.HasSuffix(path, "gz"), "is not a packed chart: name a .tgz file or the directory that holds Chart.yaml")
		}
		if _, err := os.Stat(filepath.Join(path, "Chart.yaml")); err != nil {
			return fmt.Errorf("cannot read its Chart.yaml (%w): name a chart's directory, or use manifests for plain files", yamlfile.WithoutPath(err))
		}
		return nil
	})
}

// contentOf reads the file that a field names.
func (l *loader) contentOf(key string, path field[string]) []byte {
	if !path.usable() {
		return nil
	}
	f := l.readFile(path.at.path(path.value))
	if f.err != nil {
		l.fault(path.at, "%s: cannot read %s: %v", key, path.at.path(path.value), f.err)
	}
	return f.data
}
