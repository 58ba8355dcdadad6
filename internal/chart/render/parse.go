package render

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"encoding/json"
	"slices"

	"helm.sh/helm/v3/pkg/release"

	"helm.sh/helm/v3/pkg/chart"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/helm"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/values"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// A Pool is the worker's pack.Parser: whatever comes from a chart or a repository is parsed by a child.
var _ pack.Parser = (*Pool)(nil)

// indexMemory lets the largest index be parsed, which takes fifteen times its size.
const indexMemory = 2 << 30

// Describe implements pack.Parser.
func (p *Pool) Describe(ctx context.Context, archive []byte) (pack.Summary, error) {
	return call[pack.Summary](ctx, p, &session{job: job{Task: taskDescribe, Request: Request{Archive: archive}}})
}

// Add implements pack.Parser.
func (p *Pool) Add(ctx context.Context, archive []byte, files []*pack.File) ([]byte, error) {
	return call[[]byte](ctx, p, &session{job: job{Task: taskAdd, Request: Request{Archive: archive}, Files: files}})
}

// Index implements pack.Parser.
func (p *Pool) Index(ctx context.Context, pieces [][]byte) (pack.Index, error) {
	return call[pack.Index](ctx, p, &session{job: job{Task: taskIndex}, pieces: pieces})
}

// CRDs returns the files under crds/ of the chart and of the subcharts that the request's values
// leave enabled, a chart's own before its subcharts'. Their names start with the chart's.
func (p *Pool) CRDs(ctx context.Context, request Request) ([]pack.File, error) {
	request.Lookup = nil
	return call[[]pack.File](ctx, p, &session{job: job{Task: taskCRDs, Request: request}})
}

// Parse checks the syntax of a chart's templates, and of those of the subcharts that it has and that the values leave enabled.
// It returns the JSON of a record that has only the chart.
func (p *Pool) Parse(ctx context.Context, request Request) ([]byte, error) {
	bare, err := call[[]byte](ctx, p, &session{job: job{Task: taskParse, Request: request}})
	if err != nil && request.HelmVersion != api.Helm4 {
		request.HelmVersion = api.Helm4
		if _, with4 := p.Parse(ctx, request); with4 == nil {
			return nil, redact.Errorf("%w; this needs Helm 4: set helmVersion: 4", err)
		}
	}
	return bare, err
}

// Mentioned returns those of the words that a template of the chart or of a subchart has.
func (p *Pool) Mentioned(ctx context.Context, archive []byte, words []string) ([]string, error) {
	return call[[]string](ctx, p, &session{job: job{Task: taskMentioned, Request: Request{Archive: archive}, Words: words}})
}

func call[T any](ctx context.Context, p *Pool, s *session) (result T, err error) {
	encoded, err := p.do(ctx, s)
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(encoded)).Decode(&result)
	}
	return result, err
}

// parse runs in the child.
func parse(j *job, pieces [][]byte) ([]byte, error) {
	ctx, archive := context.Background(), j.Request.Archive
	switch j.Task {
	case taskDescribe:
		return reply(pack.Here{}.Describe(ctx, archive))
	case taskAdd:
		return reply(pack.Here{}.Add(ctx, archive, j.Files))
	case taskIndex:
		return reply(pack.Here{}.Index(ctx, pieces))
	case taskCRDs:
		return reply(crds(j.Request))
	case taskParse:
		return reply(parseTemplates(j.Request))
	}
	contents, err := pack.Open(archive)
	if err != nil {
		return nil, fault.Permanentf("%w", err)
	}
	return reply(slices.DeleteFunc(j.Words, func(word string) bool { return !mentions(contents.Chart, word) }), nil)
}

func reply[T any](result T, err error) ([]byte, error) {
	if err != nil {
		return nil, fault.Permanentf("%s", shorten(err.Error()))
	}
	var encoded bytes.Buffer
	err = gob.NewEncoder(&encoded).Encode(result)
	return encoded.Bytes(), err
}

func mentions(c *chart.Chart, word string) bool {
	return slices.ContainsFunc(c.Templates, func(f *chart.File) bool { return bytes.Contains(f.Data, []byte(word)) }) ||
		slices.ContainsFunc(c.Dependencies(), func(d *chart.Chart) bool { return mentions(d, word) })
}

func parseTemplates(r Request) ([]byte, error) {
	loaded, err := helm.Load(r.HelmVersion, r.Archive)
	if err != nil {
		return nil, err
	}
	given, _ := values.Merge(r.HelmVersion, r.Values) // Faults of the values are told elsewhere.
	_ = loaded.Select(given)
	bare, err := json.Marshal(revision{Release: release.Release{Info: &release.Info{}}, Chart: loaded})
	return bare, cmp.Or(err, loaded.Parse())
}

func crds(r Request) ([]pack.File, error) {
	in, err := load(r)
	if err != nil {
		return nil, err
	}
	enabled := func(in *input) ([]pack.File, error) {
		_, err := in.given()
		return in.chart.CRDs(), err
	}
	files, err := unlessEntriesAreIgnored(r, in, enabled, crdContents)
	if err != nil {
		return nil, err
	}
	var budget yamlfile.Budget
	for _, file := range files {
		if err := budget.Spend(file.Data); err != nil {
			return nil, redact.Errorf("%s: %w", file.Name, err)
		}
	}
	return files, nil
}

// crdContents has each once, as aliases repeat them.
func crdContents(files []pack.File) (all []string) {
	for _, file := range files {
		all = append(all, string(file.Data))
	}
	return slices.Compact(slices.Sorted(slices.Values(all)))
}
