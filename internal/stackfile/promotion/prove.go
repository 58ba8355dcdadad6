package promotion

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// shownNames bounds the values and the files that one difference names.
const shownNames = 8

// Checkout is the stack as it is here, for the environment that is promoted.
type Checkout interface {
	// Read resolves it with those variables and stackfile.Options.WithoutSecrets, and packs its charts.
	Read(ctx context.Context, vars map[string]string) (*stackfile.Resolved, error)
	// Compare puts protocol.QuestionCompare to each of its clusters, and fails if one is out of reach.
	Compare(context.Context, *stackfile.Resolved) ([][]protocol.Finding, error)
}

// place is a release on a cluster.
type place struct{ cluster, id string }

// Prove notes where the checkout is not what the environment runs.
func (p *Promotion) Prove(ctx context.Context, checkout Checkout) error {
	// Releases can have different values only for a variable that a flag settles.
	groups := map[string][]*running{}
	for _, r := range p.all {
		key := fmt.Sprintf("%q", p.varsOf(r))
		groups[key] = append(groups[key], r)
	}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		if err := p.proveGroup(ctx, checkout, groups[key]); err != nil {
			return err
		}
	}
	return nil
}

// varsOf returns the given variables with which the checkout should come to what a release runs.
func (p *Promotion) varsOf(r *running) map[string]string {
	vars := maps.Clone(p.Vars)
	for name, value := range p.settled {
		vars[name] = value
		used, uses := r.Made.Vars[name]
		if uses {
			vars[name] = used
		}
	}
	return vars
}

func (p *Promotion) proveGroup(ctx context.Context, checkout Checkout, group []*running) error {
	staged, err := checkout.Read(ctx, p.varsOf(group[0]))
	if err != nil {
		p.Differs("the stack cannot be read for %s: %s", p.From, strings.ReplaceAll(err.Error(), "\n", "\n    "))
		return ctx.Err()
	}
	pending := map[place]*running{}
	for _, r := range group {
		pending[place{r.cluster, r.id}] = r
	}
	files := fileDigests{}
	asked := make([][]*running, len(staged.Clusters))
	for c := range staged.Clusters {
		cluster := &staged.Clusters[c]
		var questions []api.Release
		for _, release := range cluster.Stack.Releases {
			at := place{cluster.Name, release.ID()}
			r := pending[at]
			if r == nil || release.State == api.StateAbsent || release.State == api.StateIgnored {
				continue
			}
			delete(pending, at)
			question, open := p.compareHere(r, release, cluster.Sources[r.id], files)
			if open {
				questions, asked[c] = append(questions, question), append(asked[c], r)
			}
		}
		cluster.Stack.Releases, cluster.Stack.Soak = questions, nil
		if !slices.ContainsFunc(questions, hasChart) {
			cluster.Stack.Repositories = nil
		}
	}
	for _, r := range group {
		if pending[place{r.cluster, r.id}] != nil {
			p.Differs("%s is not in the stack with the variables that it was deployed with", r.where())
		}
	}
	answers, err := checkout.Compare(ctx, staged)
	if err != nil {
		return err
	}
	for c := range answers {
		for i, answer := range answers[c] {
			p.takeAnswer(asked[c][i], answer)
		}
	}
	return nil
}

func hasChart(r api.Release) bool { return r.Chart.Ref != "" || len(r.Chart.Archive) > 0 }

// compareHere compares all that a revision's mark tells. If that is the same, the cluster is asked about the rest.
func (p *Promotion) compareHere(
	r *running, release api.Release, source stackfile.Source, files fileDigests,
) (question api.Release, open bool) {
	made, chart, sources := r.Made, release.Chart, release.Provenance.Sources
	question = api.Release{
		Name: release.Name, Namespace: release.Namespace, StorageNamespace: release.StorageNamespace,
		Values: release.Values, Patches: release.Patches, Images: release.Images, Policy: release.Policy,
	}
	// An older helmflow has recorded neither Complete nor Sources, and an unchanged deploy adds only the Sources.
	bySources := sources != nil && (made.Sources != nil || made.Complete != "")
	changed := changedSources(made.Sources, sources)
	sameFiles := true
	switch {
	case chart.Ref != "" && r.namedBy(chart.Ref), bySources && sources[stackfile.ManifestsSource] != "":
	case chart.Ref != "":
		question.Chart = chart
		question.Chart.Version, r.Made.Archive = cmp.Or(made.Version, r.Version), ""
	case len(chart.Dependencies) > 0 && len(made.Dependencies) == 0:
		question.Chart, r.archive = chart, pack.Digest(chart.Archive)
	case files.of(chart.Archive) == made.Content:
		r.archive = pack.Digest(chart.Archive)
	default:
		sameFiles = false
	}
	switch {
	case made.Overridden:
		p.Differs("%s has values from --set or --values, which cannot be carried: make them variables", r.where())
	case bySources && made.Sources == nil:
		p.other(r, "valuesFrom or SOPS files")
	case bySources && len(changed) > 0:
		p.other(r, "sources", changed...)
	case !bySources && len(source.Unknown) > 0:
		p.Differs("%s is from an older helmflow, and cannot be compared without %s: deploy %s once, which records "+
			"its sources with no new revision", r.where(), source.Unknown[0], p.From)
	case !sameFiles:
		p.other(r, "files")
	case bySources:
		question.Values = []api.Values{{Format: protocol.FormatRecorded}}
		return question, true
	default:
		return question, true
	}
	return question, false
}

// namedBy reports whether a reference plainly leads to the remote chart that is on record, and so needs no fetching.
func (r *running) namedBy(ref string) bool {
	names := []string{r.Chart, r.Chart + ":" + r.Made.Version, r.Chart + "-" + r.Made.Version + ".tgz"}
	return r.Made.Archive != "" && slices.Contains(names, path.Base(pack.Redact(ref)))
}

// changedSources names the sources that are not as they were recorded.
func changedSources(recorded, here map[string]string) (names []string) {
	for name, digest := range here {
		if digest != stackfile.Unread && digest != recorded[name] {
			names = append(names, name)
		}
	}
	for name := range recorded {
		_, still := here[name]
		if !still {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// takeAnswer notes what the cluster has found, and what it has resolved a chart to that it was sent.
func (p *Promotion) takeAnswer(r *running, answer protocol.Finding) {
	if answer.ChartDigest != "" {
		r.Made.Dependencies = answer.Dependencies
	}
	if answer.ChartDigest != "" && r.archive == "" {
		r.Made.Version, r.Made.Archive = answer.ChartVersion, answer.ChartDigest
	}
	switch {
	case answer.Failed():
		p.Differs("%s cannot be compared: %s", r.where(), answer.Error)
	case answer.Revision != r.revision:
		p.Differs("%s has changed while it was compared: run this again", r.where())
	case answer.Differs == protocol.DiffersInChart:
		p.other(r, "files")
	case answer.Differs == protocol.DiffersInValues:
		p.other(r, "values", answer.ChangedValues...)
	case answer.Differs != "" && len(answer.Dependencies) > 0:
		p.other(r, "dependencies, patches, images or helmVersion")
	case answer.Differs != "":
		p.other(r, "patches, images or helmVersion")
	}
}

// other notes that the checkout has other things of some kind than a release runs, and names them.
func (p *Promotion) other(r *running, kind string, names ...string) {
	text := fmt.Sprintf("%s has other %s than %s runs on %s", r.id, kind, p.From, r.cluster)
	if r.Origin.Commit != "" {
		text += fmt.Sprintf(" (from the commit %.12s)", r.Origin.Commit)
	}
	more := len(names) - shownNames
	if more > 0 {
		names = append(names[:shownNames:shownNames], fmt.Sprintf("and %d more", more))
	}
	if len(names) > 0 {
		text += ": " + strings.Join(names, "; ")
	}
	p.Differs("%s", text)
}

// fileDigests has the digest of a packed chart's files, by that of its archive.
type fileDigests map[string]string

// of returns "" for an archive that does not open, which nothing runs.
func (f fileDigests) of(archive []byte) string {
	key := pack.Digest(archive)
	if f[key] != "" {
		return f[key]
	}
	contents, err := pack.Open(archive)
	if err == nil {
		f[key] = contents.Digest
	}
	return f[key]
}
